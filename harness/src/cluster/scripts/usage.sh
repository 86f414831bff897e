#!/bin/sh
# Runs in a node. Prints the time in nanoseconds, and then `FILE:LINE` for the lines about memory and CPU in the cgroups
# of all containers. Each cgroup version has its own files.
date +%s%N
cd /sys/fs/cgroup || exit
if [ -e cgroup.controllers ]; then set -- .; else set -- memory/ cpuacct/; fi
# A container may exit meanwhile.
find "$@" -path '*containerd-*' \( -name memory.current -o -name memory.usage_in_bytes -o -name memory.stat \
    -o -name cpu.stat -o -name cpuacct.usage \) \
    -exec grep -HE '^([0-9]|(total_)?inactive_file |usage_usec )' {} + 2>/dev/null || true
