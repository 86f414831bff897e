#!/bin/sh
# Runs in a node. Usage: STOP|CONT|KILL. Sends the signal to the node's controller manager. After KILL it starts again.
manifest=/etc/kubernetes/manifests/kube-controller-manager.yaml
if [ "$1" = KILL ] && [ -e $manifest ]; then
    # A changed manifest is a new pod, which has no back-off.
    sed -E "s/\"labels\":\{(\"started\":\"[0-9]+\",)?/\"labels\":{\"started\":\"$(date +%s%N)\",/" $manifest >/kind/hubspoke/restarted
    mv /kind/hubspoke/restarted $manifest
fi
for pid in $(pgrep -x kube-controller); do
    # A pod may run a controller manager of its own, in its own network.
    [ "$(readlink "/proc/$pid/ns/net")" != "$(readlink /proc/self/ns/net)" ] || kill "-$1" "$pid"
done
