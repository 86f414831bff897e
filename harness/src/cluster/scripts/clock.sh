#!/bin/sh
# Runs in a node, and manages the clock shifts of its pods. Usage:
#   start ID IMAGE FILTER SECONDS   shifts the pods whose sandboxes match FILTER, and prints the number of processes
#   verify ID                       fails if a process of those pods was missed
#   stop ID                         gives them the real time again
#   serve ID, wait ID               are the commands of the systemd unit
#   runc RUNC ARGUMENT...           runs the real runc, traced if its container belongs to a shifted pod
set -eu
shifts=/kind/hubspoke/clocks
sockets=/run/hubspoke-clock

containers() { ctr --namespace k8s.io containers "$@"; }
tracer() {
    root=$(sh /kind/hubspoke/mount-image.sh "$(cat "$shifts/$id/image")")
    command=$1
    shift
    chroot "$root" /hubspoke-clock "$command" "$sockets/$id" "$@"
}

# Prints the processes in the pods' containers. The pause process of a sandbox reads no clock.
processes() {
    sandboxes=$(containers list --quiet "$(cat "$shifts/$id/filter")")
    cgroups=$(for sandbox in $sandboxes; do
        # The sandbox may have been removed since it was listed.
        uid=$(containers info "$sandbox" 2>/dev/null | sed -n 's/.*"io.kubernetes.pod.uid": "\(.*\)".*/\1/p' | tr - _)
        [ -z "$uid" ] || grep -s "pod$uid" /proc/[0-9]*/cgroup || true
    done)
    # A pod may have got another sandbox meanwhile.
    newer=$(containers list --quiet "$(cat "$shifts/$id/filter")")
    echo "$cgroups" | grep -vF -e "${sandboxes:-none}" -e "${newer:-none}" | cut -d/ -f3 | sort -u
}

on_processes() {
    pids=$(processes)
    # shellcheck disable=SC2086  # Each process is one argument.
    tracer "$1" $pids
}

# The shim starts every process of a container through runc, so the wrapper sees restarts, probes and `kubectl exec`.
wrap_runc() {
    runc=$(command -v runc)
    [ ! -e "$runc.real" ] || return 0
    ln "$runc" "$runc.real"
    printf '#!/bin/sh\nexec sh %s runc %s "$@"\n' "$0" "$runc.real" >"$runc.new"
    chmod 755 "$runc.new"
    mv "$runc.new" "$runc"
}

trace_if_shifted() {
    for container; do :; done
    spec=/run/containerd/io.containerd.runtime.v2.task/k8s.io/$container/config.json
    sandbox=$(grep -so '"io.kubernetes.cri.sandbox-id":"[0-9a-f]*"' "$spec" | cut -d'"' -f4)
    [ -n "$sandbox" ] && [ "$sandbox" != "$container" ] || return 0
    for filter in "$shifts"/*/filter; do
        [ -e "$filter" ] || continue
        id=$(basename "${filter%/filter}")
        selected=$(containers list --quiet "$(cat "$filter"),id==$sandbox")
        # If the shift is still active and tracing fails, the container does not start.
        [ -z "$selected" ] || tracer shift $$ || [ ! -e "$filter" ]
    done
}

action=$1
id=$2
shift 2
case $action in
    runc)
        runc=$id
        case " $* " in *" create "* | *" exec "*) trace_if_shifted "$@" </dev/null >&2 ;; esac
        exec "$runc" "$@"
        ;;
    serve)
        exec sh /kind/hubspoke/run-image.sh "hubspoke-clock-$id" "$(cat "$shifts/$id/image")" $sockets \
            /hubspoke-clock serve "$sockets/$id" "$(cat "$shifts/$id/seconds")"
        ;;
    wait)
        until [ -S "$sockets/$id" ]; do
            kill -0 "$MAINPID"
            sleep 0.02
        done
        ;;
    start)
        mkdir -p "$shifts/$id"
        echo "$1" >"$shifts/$id/image"
        echo "$3" >"$shifts/$id/seconds"
        systemctl enable --no-reload --quiet "hubspoke-clock@$id"
        systemctl start "hubspoke-clock@$id"
        (flock 9 && wrap_runc) 9</kind/hubspoke
        echo "$2" >"$shifts/$id/filter.new"
        mv "$shifts/$id/filter.new" "$shifts/$id/filter"
        # A runc that started before the filter was written may still add a process.
        for runc in $(pgrep -f '^(\S*/)?runc(.real)? .* (create|exec) '); do
            timeout 10 tail --pid "$runc" --sleep-interval 0.05 --follow /dev/null || true
        done
        # A process may fork before it is shifted.
        for _ in $(seq 20); do
            on_processes shift
            ! on_processes check >/dev/null 2>&1 || break
        done
        on_processes check
        : >"$shifts/$id/started"
        ;;
    verify)
        # The shift may be starting or stopping at this moment.
        [ ! -e "$shifts/$id/started" ] || on_processes check >/dev/null || [ ! -e "$shifts/$id/started" ]
        ;;
    stop)
        rm -f "$shifts/$id/started" "$shifts/$id/filter"
        tracer stop
        systemctl disable --no-reload --quiet --now "hubspoke-clock@$id"
        rm -rf "${shifts:?}/$id" "${sockets:?}/$id"
        ;;
esac
