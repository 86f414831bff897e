#!/bin/sh
# Runs in a node. Freezes every process of every pod, including etcd, until standard input is closed. The file $1 exists
# for as long as they are frozen.
pids=$(grep -lsE 'kubepods|hubspoke-component@' /proc/[0-9]*/cgroup | cut -d/ -f3)
# Some of the processes may have exited by now.
signal() { echo "$pids" | xargs kill "$1" 2>/dev/null || true; }
trap 'rm -f "$1"; signal -CONT' EXIT
signal -STOP
: >"$1"
cat
