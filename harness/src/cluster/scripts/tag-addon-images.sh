#!/bin/sh
# Runs in a node. Gives each preloaded addon image the names that it had in the node images before an upgrade.
[ -e /var/lib/hubspoke/former-addon-images ] || exit 0
images() { ctr --namespace k8s.io images "$@"; }
present=$(images list --quiet)
sort -u /var/lib/hubspoke/former-addon-images | while read -r former; do
    current=$(echo "$present" | grep -m 1 "^${former%:*}:") || continue
    echo "$present" | grep -qxF "$former" || images tag "$current" "$former"
done
