#!/bin/sh
# Runs in a node, after rules.sh. Usage: add|remove PEER. Blocks traffic to PEER.
# Only TCP resets still pass, so that both ends of an open connection learn at once that it is closed.
for chain in OUTPUT FORWARD; do
    "$1" $chain -d "$2" ! -p tcp -j REJECT
    "$1" $chain -d "$2" -p tcp ! --tcp-flags RST RST -j REJECT --reject-with tcp-reset
done
if [ "$1" = add ]; then
    ss -tK state established dst "$2" >/dev/null 2>&1 || true
fi
