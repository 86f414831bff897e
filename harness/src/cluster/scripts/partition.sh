#!/bin/sh
# Runs in a node, after rules.sh. Usage: add|remove ID PEER... Blocks traffic to each PEER, an address or a subnet.
# Only TCP resets still pass, so that both ends of an open connection learn at once that it is closed.
change=$1
id=$2
shift 2
for peer; do
    for chain in OUTPUT FORWARD; do
        "$change" $chain -d "$peer" -m comment --comment "$id" ! -p tcp -j REJECT
        "$change" $chain -d "$peer" -m comment --comment "$id" -p tcp ! --tcp-flags RST RST -j REJECT --reject-with tcp-reset
    done
    # A kube-proxy that starts later puts its ACCEPT rules before those above, so the guarantee is in another table.
    "$change" POSTROUTING -t mangle -d "$peer" -m comment --comment "$id" ! -p tcp -j DROP
    "$change" POSTROUTING -t mangle -d "$peer" -m comment --comment "$id" -p tcp ! --tcp-flags RST RST -j DROP
    if [ "$change" = add ]; then
        ss -tK state established dst "$peer" >/dev/null 2>&1 || true
    fi
done
