#!/bin/sh
# Runs in a node. Prints a number that grows as the node starts up, and that stands still in a loop: how many containers
# it has begun, and from how many places in their source its programs have logged.
{
    find /var/log/pods -mindepth 2 -maxdepth 2 2>/dev/null || true
    { journalctl -u kubelet -o cat --no-pager; cat /var/log/pods/kube-system_*/*/*.log; } 2>/dev/null |
        grep -aoE '[a-z_]+\.go:[0-9]+' || true
} | sort -u | wc -l
