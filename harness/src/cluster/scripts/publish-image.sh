#!/bin/sh
# Runs in a node. Usage: TAG
# Makes the node's local registry serve a loaded image under each of its names, and configures it as their mirror.
images=$(ctr --namespace k8s.io images list)
digest=$(echo "$images" | awk -v tag="$1" '$1 == tag { print $3 }')
echo "$images" | awk -v digest="$digest" '$3 == digest && $1 ~ /\// { print $1, $2, $3 }' | while read -r name rest; do
  echo "$name $rest" >>/kind/hubspoke/loaded-images
  hosts=/etc/containerd/certs.d/${name%%/*}/hosts.toml
  mkdir -p "${hosts%/*}"
  grep -qs 127.0.0.1:5995 "$hosts" || printf '\n[host."http://127.0.0.1:5995"]\ncapabilities = ["pull", "resolve"]\n' >>"$hosts"
done
