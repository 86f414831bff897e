#!/bin/sh
# Runs in a node. Usage: IMAGE. Mounts a writable copy of the image's files, and prints the directory.
# `ctr images mount` would do the same, but it fails in containerd 2.2.0 and 2.2.1.
set -eu
id=hubspoke-$(echo "$1" | sha256sum | cut -c1-16)
root=/run/hubspoke/$id
ctr() { command ctr --connect-timeout 60s --namespace k8s.io "$@"; }
if ! mountpoint -q "$root"; then
  # Creating a container unpacks the image if necessary, and keeps its snapshot from being collected.
  ctr snapshots info "$id" >/dev/null 2>&1 || ctr containers create "$1" "$id" unused >&2
  mkdir -p "$root"
  mount_command=$(ctr snapshots mounts "$root" "$id")
  sh -ec "$mount_command"
fi
echo "$root"
