#!/bin/sh
# Runs in a node. Usage: SUBNET GATEWAY. Resets the connections that other nodes have to the API server.
open="( sport = :6443 and dst $1 and not dst $2 )"
peers() { ss -tnH state established "$open" | awk '{print $NF}' | tr -d '[]' | sed 's/^::ffff://'; }

before=$(peers)
ss -tK state established "$open" >/dev/null 2>&1 || true
# Some kernels, such as Docker Desktop's, cannot destroy a socket. There, reject the peer's next packet with a reset.
for peer in $(peers); do
    if echo "$before" | grep -qxF "$peer"; then
        iptables -w -I INPUT -p tcp -s "${peer%:*}" --sport "${peer##*:}" --dport 6443 -j REJECT --reject-with tcp-reset
    fi
done
