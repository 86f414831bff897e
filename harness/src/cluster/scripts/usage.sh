#!/bin/sh
# Runs in a node. Prints the time in nanoseconds, the disk space of etcd's database, and then `FILE:LINE` for the lines
# about memory and CPU in the cgroups of all containers, and of an API-only cluster's components. Each cgroup version has
# its own files. Before those lines come the kubelet's links to the containers' logs, which have the name for each ID.
date +%s%N
# The file is sparse, and a worker has none.
du --block-size=1 /var/lib/etcd/member/snap/db 2>/dev/null || echo
printf '%s\n' /var/log/containers/*
cd /sys/fs/cgroup || exit
# With cgroup v1, systemd may count the CPU time of its units only in the `unified` hierarchy.
if [ -e cgroup.controllers ]; then set -- .; else set -- memory/ cpuacct/ unified/; fi
# A container may exit meanwhile.
find "$@" \( -path '*containerd-*' -o -path '*/hubspoke-component@*' \) \
    \( -name memory.current -o -name memory.usage_in_bytes -o -name memory.stat -o -name cpu.stat -o -name cpuacct.usage \) \
    -exec grep -HE '^([0-9]|(total_)?inactive_file |usage_usec )' {} + 2>/dev/null || true
