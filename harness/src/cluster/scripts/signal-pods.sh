#!/bin/sh
# Runs in a node. Usage: SIGNAL POD_UID... Sends the signal to every process of those pods.
signal=$1
shift
# shellcheck disable=SC2062 # The patterns come from standard input, and the glob names the files.
for uid; do echo "pod$uid" | tr - _; done | grep -lsFf - /proc/[0-9]*/cgroup | cut -d/ -f3 |
    xargs --no-run-if-empty kill "-$signal" 2>/dev/null || true
