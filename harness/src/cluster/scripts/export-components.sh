#!/bin/sh
# Runs in an idle container of a node image. Usage: DIR COMPONENT...
# Fills DIR with the Kubernetes binaries and an archive of each component's image, and prints the names of those images.
kit=$1
shift
work=/var/hubspoke-work
mkdir -p "$kit" "$work"
cp /usr/bin/kubelet /usr/bin/kubeadm /usr/bin/kubectl /kind/version "$kit"

containerd >"$work/containerd.log" 2>&1 &
for _ in $(seq 1200); do [ -S /run/containerd/containerd.sock ] && break; sleep 0.05; done
images() { ctr --connect-timeout 60s --namespace k8s.io images "$@"; }
case $(uname -m) in aarch64) architecture=arm64 ;; *) architecture=amd64 ;; esac

# The offline node image has no layer blobs, so `ctr images export` does not work.
for part; do
    name=$(images list --quiet | grep -m 1 -E "/$part(-$architecture)?:")
    root=$(sh /mount-image.sh "$name")
    tar -C "$root" -cf "$work/layer.tar" .
    printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=%s"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
        "$architecture" /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
        "$(sha256sum "$work/layer.tar" | cut -d' ' -f1)" >"$work/config.json"
    printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$name" >"$work/manifest.json"
    tar -C "$work" -cf "$kit/$part.tar" manifest.json config.json layer.tar
    echo "$name"
done
