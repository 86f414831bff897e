#!/bin/sh
# Runs in a node. Usage: VOLUME CHAIN_ID... Standard input is the image's archive without its layers.
# Imports the image into containerd, with symlinks to the layers in VOLUME. Prints `linked`, `empty` or `unmounted`.
volume=$1
shift
[ -d "$volume" ] || { echo unmounted; exit; }
[ -d "$volume/layers" ] || { echo empty; exit; }

snapshots() { ctr --namespace k8s.io snapshots "$@"; }
known=$(snapshots list)
parent=
for layer; do
    if ! echo "$known" | grep -q "^$layer "; then
        mounts=$(snapshots prepare --target /unused "link-$$" "$parent")
        own=$(echo "$mounts" | grep -o '/var/lib/containerd/[^ ,:]*/fs' | head -n 1)
        rmdir "$own"
        ln -s "$volume/layers/${layer#*:}" "$own"
        snapshots commit "$layer" "link-$$"
    fi
    parent=$layer
done
ctr --namespace k8s.io images import - >/dev/null
echo linked
