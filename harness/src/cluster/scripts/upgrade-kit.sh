#!/bin/sh
# Runs in an idle container of a node image. Usage: DIR PART... Fills DIR with the image's programs and an archive of
# each part's image, and prints the names of those images.
kit=$1
shift
work=/var/hubspoke-work
mkdir -p "$kit" "$work"
cp /usr/bin/kubelet /usr/bin/kubeadm /usr/bin/kubectl /kind/version "$kit"

containerd >"$work/containerd.log" 2>&1 &
for _ in $(seq 1200); do [ -S /run/containerd/containerd.sock ] && break; sleep 0.05; done
images() { ctr --connect-timeout 60s --namespace k8s.io images "$@"; }
case $(uname -m) in aarch64) architecture=arm64 ;; *) architecture=amd64 ;; esac

# A node image keeps its images unpacked and drops their layers, so `ctr images export` has nothing to give.
for part; do
    name=$(images list --quiet | grep -m 1 -E "/$part(-$architecture)?:")
    # containerd names the snapshot after its mount point, and would mount the last part's again at the same one.
    root=$work/$part
    mkdir "$root"
    images mount "$name" "$root" >/dev/null
    tar -C "$root" -cf "$work/layer.tar" .
    images unmount "$root" >/dev/null
    printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=%s"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
        "$architecture" /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
        "$(sha256sum "$work/layer.tar" | cut -d' ' -f1)" >"$work/config.json"
    printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$name" >"$work/manifest.json"
    tar -C "$work" -cf "$kit/$part.tar" manifest.json config.json layer.tar
    echo "$name"
done
