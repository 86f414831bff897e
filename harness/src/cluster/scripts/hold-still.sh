#!/bin/sh
# Runs in a node. Stops every process of every pod, etcd's too, until its input ends. Meanwhile the file $1 exists.
pids=$(grep -ls kubepods /proc/[0-9]*/cgroup | cut -d/ -f3)
# Some will have ended by now.
signal() { echo "$pids" | xargs kill "$1" 2>/dev/null || true; }
trap 'rm -f "$1"; signal -CONT' EXIT
signal -STOP
: >"$1"
cat
