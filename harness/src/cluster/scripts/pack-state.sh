#!/bin/sh
# Runs in a node whose pods are frozen. Writes to $1/data.tar the files that a new node needs to replace this one.
mkdir -p "$1"
cd /
written_since_boot() {
    for path in dev etc kind proc run sys usr opt/snapshots 'opt/hubspoke-*' 'var/hubspoke-*' var/log \
        var/lib/cni var/lib/containerd var/lib/etcd var/lib/kubelet var/lib/systemd; do
        set -- "$@" -path "./$path" -prune -o
    done
    find . ./var ./tmp -xdev "$@" -newercc /kind/hubspoke/firewall.sh -print0
}
{
    written_since_boot
    find ./etc/kubernetes/pki -print0
    [ ! -d var/lib/kubelet/pods ] || find ./var/lib/kubelet/pods -xdev -path '*/volumes/kubernetes.io~empty-dir/*' -print0
} | tar --null --no-recursion --files-from=- --sparse --numeric-owner -cf "$1/data.tar"

staged=$(mktemp -d /var/hubspoke-XXXXXX)
mkdir -p "$staged/var/lib/etcd" "$staged/var/log/pods"
# etcd has reserved 128 MB of zeros, which tar skips only once they are holes.
[ ! -d var/lib/etcd ] || cp --archive --sparse=always var/lib/etcd "$staged/var/lib"
# A kubelet that finds no container derives its restart count from the log files. Empty files preserve the count.
for log in var/log/pods/*/*/[1-9]*.log; do
    [ -e "$log" ] || continue
    mkdir -p "$staged/${log%/*}"
    : >"$staged/${log%/*}/$(($(basename "$log" .log) - 1)).log"
done
tar -C "$staged" --sparse -rf "$1/data.tar" var/lib/etcd var/log/pods
rm -r "$staged"
