#!/bin/sh
# Runs in a node. Usage: PROGRAM. Prints the error with which that component last exited, if it did.
# An error about a connection is left out, because it shows only that another component is down.
if [ "$1" = kubelet ]; then
    [ "$(systemctl show kubelet --property NRestarts --value)" = 0 ] || journalctl -u kubelet -o cat --no-pager -n 200
else
    newest=$(find /var/log/pods -path "*/kube-system_$1*/$1/*.log" -size +0 -printf '%T@ %p\n' | sort -n | tail -n 1)
    # The container runtime puts a time and a stream before each line.
    [ -z "$newest" ] || sed -E 's/^[^ ]+ std(err|out) [FP] //' "${newest#* }"
fi 2>/dev/null |
    grep -aE '^(Error: |error: |panic: |F[0-9]{4} )|"command failed"' |
    grep -avE 'connection refused|deadline exceeded' | tail -n 1 | cut -c1-600
