#!/bin/sh
# Idempotent functions to add and remove a firewall rule. A rule is inserted first, ahead of kube-proxy's ACCEPT rules.
add() { iptables -w -C "$@" 2>/dev/null || iptables -w -I "$@"; }
remove() { while iptables -w -D "$@" 2>/dev/null; do :; done; }
