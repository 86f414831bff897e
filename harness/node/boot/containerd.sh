#!/bin/sh
# Runs before every start of containerd, and adapts the configuration of kind's published images.
set -eu
config=/etc/containerd/config.toml

# Lowering a pod's OOM score needs CAP_SYS_RESOURCE, which is bit 24. Without it, no pod would start.
capabilities=$(sed -n 's/^CapEff:\s*//p' /proc/self/status)
if [ $((0x$capabilities >> 24 & 1)) = 0 ]; then
  sed -i 's/restrict_oom_score_adj = false/restrict_oom_score_adj = true/' $config
fi

# Before 2.2, containerd does not look for the node's own registry mirror by default.
if grep -q '^version = 2' $config && ! grep -q '\.registry' $config; then
  printf '\n[plugins."io.containerd.grpc.v1.cri".registry]\nconfig_path = "/etc/containerd/certs.d"\n' >>$config
fi
