#!/bin/sh
# Runs in a node that has unpacked an image. Usage: VOLUME CHAIN_ID... Copies its layers into VOLUME, for other nodes.
cd "$1" || exit
shift
exec 9<.
flock 9
[ ! -d layers ] || exit 0

snapshots() { ctr --namespace k8s.io snapshots "$@"; }
rm -rf partial
mkdir partial
for layer; do
    mounts=$(snapshots view --target /unused "share-$$" "$layer")
    snapshots remove "share-$$"
    own=$(echo "$mounts" | grep -o '/var/lib/containerd/[^ ,:]*/fs' | head -n 1)
    # Extended attributes mark overlayfs's opaque directories, so failing to copy one must be an error.
    cp --archive --preserve=xattr "${own:?}/." "partial/${layer#*:}"
done
# A directory named `layers` must be complete, even after a crash of the host.
find partial -type f -exec sync {} +
mv partial layers
