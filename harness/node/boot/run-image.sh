#!/bin/sh
# Runs in a node. Usage: NAME IMAGE 'DIRECTORY...' COMMAND...
# Runs a command from an image, without a container. It shares the node's network, processes and the given directories.
set -eu
name=$1
root=$(sh /kind/hubspoke/mount-image.sh "$2")
for path in /proc /dev /tmp $3; do
  mkdir -p "$path" "$root$path"
  mountpoint -q "$root$path" || mount --bind "$path" "$root$path"
done
shift 3

# The log is where the kubelet would put it, so that the evidence has it.
logs=/var/log/pods/kube-system_${name}_unit/$name
mkdir -p "$logs"
log=$logs/$(find "$logs" -type f | wc -l).log
exec chroot "$root" "$@" >>"$log" 2>&1
