#!/bin/sh
# Runs in a node. Prints a number that grows while the node starts up, and stays constant in a crash loop: the number of
# containers that were started, plus the number of distinct source lines that the components have logged from.
{
    find /var/log/pods -mindepth 2 -maxdepth 2 2>/dev/null || true
    { journalctl -u kubelet -o cat --no-pager; cat /var/log/pods/kube-system_*/*/*.log; } 2>/dev/null |
        grep -aoE '[a-z_]+\.go:[0-9]+' || true
} | sort -u | wc -l
