#!/bin/sh
# Functions that make a firewall rule present or absent. Ours go first, ahead of kube-proxy's ACCEPT rules.
add() { iptables -w -C "$@" 2>/dev/null || iptables -w -I "$@"; }
remove() { while iptables -w -D "$@" 2>/dev/null; do :; done; }
