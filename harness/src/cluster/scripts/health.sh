#!/bin/sh
# Runs in a node. Prints `process NAME STATE PID START` for each of the node's processes whose name is an argument, and
# `free KIB` for each disk. It reads only /proc and /sys, so a hung process cannot block it.

is_frozen() {
    while IFS=: read -r _ controllers path; do
        case $controllers in
            freezer) grep -qsx FROZEN "/sys/fs/cgroup/freezer$path/freezer.state" && return ;;
            '') grep -qsx 'frozen 1' "/sys/fs/cgroup$path/cgroup.events" "/sys/fs/cgroup/unified$path/cgroup.events" && return ;;
        esac
    done <"$1/cgroup"
    return 1
}

# The process may exit at any point in this function.
describe() {
    read -r name <"$1/comm" || return
    case " $wanted " in *" $name "*) ;; *) return ;; esac
    # A pod may run an etcd or an API server of its own, in its own network.
    [ "$(readlink "$1/ns/net")" = "$node_network" ] || return
    read -r pid _ state _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ start _ <"$1/stat" || return
    if is_frozen "$1"; then state=T; fi
    echo "process $name $state $pid $start"
}

wanted=$*
node_network=$(readlink /proc/self/ns/net)
for process in /proc/[0-9]*; do
    describe "$process" 2>/dev/null || true
done
df -k --output=avail /var /var/lib/etcd 2>/dev/null | sed '1d; s/^/free /'
