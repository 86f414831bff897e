#!/bin/sh
# Runs in a node, after rules.sh. Usage: add|remove. Makes the API server unreachable except at 127.0.0.1.
# A pod in the node's own network also uses the loopback interface, but with another address.
"$1" OUTPUT ! -s 127.0.0.1 -p tcp --sport 6443 ! --tcp-flags RST RST -j DROP
"$1" INPUT ! -d 127.0.0.1 -p tcp --dport 6443 -j REJECT --reject-with tcp-reset
if [ "$1" = add ]; then
    # Not every kernel can reset connections. The rules stop their data anyway.
    ss -tK state established '( sport = :6443 and not dst 127.0.0.1 and not dst [::1] )' >/dev/null 2>&1 || true
fi
