#!/bin/sh
# Runs in a node. Usage: AUDIT_LOG FILE OFFSET LIMIT. Prints the time, the API server's age in seconds and the audit log's
# first line, each on a line, and then up to LIMIT bytes of FILE from OFFSET.
date -u +%Y-%m-%dT%H:%M:%S.%NZ
age=
for pid in $(pgrep -x kube-apiserver); do
    # A pod may run an API server of its own, in its own network.
    [ "$(readlink "/proc/$pid/ns/net")" != "$(readlink /proc/self/ns/net)" ] || age=${age:-$(ps -o etimes= -p "$pid")}
done
echo "$age"
head -n 1 "$1"
[ ! -e "$2" ] || tail -c "+$(($3 + 1))" "$2" | head -c "$4"
