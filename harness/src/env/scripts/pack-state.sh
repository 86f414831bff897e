#!/bin/sh
# Runs in a node whose pods are held still. Packs into $1/data.tar what a new node needs to go on in its place.
mkdir -p "$1"
cd /
written_since_boot() {
    for path in dev etc kind proc run sys usr opt/snapshots 'opt/hubspoke-*' 'var/hubspoke-*' var/log \
        var/lib/cni var/lib/containerd var/lib/kubelet var/lib/systemd; do
        set -- "$@" -path "./$path" -prune -o
    done
    find . ./var ./tmp -xdev "$@" -newercc /kind/hubspoke/firewall.sh -print0
}
{
    written_since_boot
    find ./etc/kubernetes/pki -print0
    find ./var/lib/kubelet/pods -xdev -path '*/volumes/kubernetes.io~empty-dir/*' -print0
} | tar --null --no-recursion --files-from=- --sparse --numeric-owner -cf "$1/data.tar"

# A kubelet that finds no container counts its restarts by the logs that there are. Empty ones keep the count.
blanks=$(mktemp -d)
for log in var/log/pods/*/*/[1-9]*.log; do
    [ -e "$log" ] || continue
    mkdir -p "$blanks/${log%/*}"
    : >"$blanks/${log%/*}/$(($(basename "$log" .log) - 1)).log"
done
[ ! -d "$blanks/var" ] || tar -C "$blanks" -rf "$1/data.tar" var/log/pods
rm -r "$blanks"
