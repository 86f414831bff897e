#!/bin/sh
# Runs in a node. Usage: SUBNET GATEWAY. Resets the connections that other nodes have to the API server.
open="( sport = :6443 and dst $1 and not dst $2 )"
before=$(ss -tnH state established "$open")
cut=$(ss -tnHK state established "$open" 2>/dev/null || true)
if [ -n "$before" ] && [ -z "$cut" ] && [ -n "$(ss -tnH state established "$open")" ]; then
    echo "open connections cannot be cut: use a kernel with CONFIG_INET_DIAG_DESTROY" >&2
    exit 1
fi
