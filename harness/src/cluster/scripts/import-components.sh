#!/bin/sh
# Runs in a node. Usage: DIR. Standard input is an archive of the DIR that export-components.sh has filled.
images() { ctr --namespace k8s.io images "$@"; }
# The addons keep their images. A checkpoint saves this list, and tag-addon-images.sh reads it in the new node image.
mkdir -p /var/lib/hubspoke
images list --quiet | grep -E '/(coredns|local-path-[a-z]+):' >>/var/lib/hubspoke/former-addon-images || true

tar -x -C "$(dirname "$1")"
for archive in "$1"/*.tar; do
    images import "$archive"
    rm "$archive"
done
