#!/bin/sh
# Runs in a node. Usage: ADDRESS PORT, the source of a connection as an API server sees it.
# Kills the process that owns the connection, and prints its hostname, which is its pod's name.

# The node may have translated the address and the port (SNAT).
source=$(conntrack -L -p tcp --reply-dst "$1" --reply-port-dst "$2" --reply-port-src 6443 |
    sed -n 's/^[^=]* src=\([^ ]*\) dst=[^ ]* sport=\([0-9]*\) .*/\1:\2/p' | head -n 1)
[ -n "$source" ] || exit 0
for network in /proc/self/ns/net /run/netns/*; do
    nsenter --net="$network" ss -Htnp state established "( src $source and ( dport = :443 or dport = :6443 ) )" || true
done | grep -o 'pid=[0-9]*' | cut -d= -f2 | sort -u | while read -r pid; do
    host=$(nsenter --target "$pid" --uts uname -n) || continue
    if kill -KILL "$pid"; then echo "$host"; fi
done
