#!/bin/sh
# Runs in a node. Prints the log lines that help to explain a failed boot.
for unit in containerd kubelet; do
    echo "--- $unit"
    journalctl -u $unit -o cat --no-pager | grep -Ei '^[EF][0-9]{4}|error|fatal|fail' |
        grep -v '6443: connect' | tail -n 6 | cut -c1-400
done
for log in /var/log/pods/kube-system_*/*/*.log; do
    [ -e "$log" ] && echo "--- $log" && tail -n 3 "$log" | cut -c1-400
done
true
