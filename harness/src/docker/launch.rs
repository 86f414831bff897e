//! Creates the two kinds of container that hubspoke uses: a node, and a builder that works on a node image.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, DeviceMapping, EndpointIpamConfig, EndpointSettings, HostConfig, HostConfigCgroupnsModeEnum,
    HostConfigLogConfig, Mount, MountType, MountVolumeOptions, NetworkingConfig, PortBinding,
};

use super::archive::ImageArchive;
use super::{Container, ContainerFile, EngineResult, Image, Network, Sandbox};
use crate::error::Result;
use crate::host;

const API_PORT: &str = "6443/tcp";
const UNCONFINED: [&str; 3] = ["seccomp=unconfined", "apparmor=unconfined", "label=disable"];
const MODULES: &str = "/lib/modules";

/// A container that follows kind's node-image contract.
pub struct NodeSpec<'a> {
    pub sandbox: &'a Sandbox,
    pub network: &'a Network,
    pub image: &'a Image,
    /// The cluster's name in `kind get clusters`.
    pub kind_name: &'a str,
    pub hostname: &'a str,
    pub address: Ipv4Addr,
    /// The port on 127.0.0.1 at which the API server is published. A worker has none.
    pub port: Option<u16>,
    /// The images that will be loaded into the node. The node mounts the volumes that hold their layers.
    pub shared_images: &'a [ImageArchive],
}

#[derive(Clone, Copy, PartialEq)]
enum Privileges {
    /// Docker's `--privileged`.
    All,
    /// Individual capabilities and devices, for an engine that refuses `--privileged`.
    Individual,
}

impl Container {
    /// Creates and starts a node. It is privileged, like kind's nodes, unless this engine is known to refuse that.
    pub async fn launch_node(&self, spec: &NodeSpec<'_>, files: &[ContainerFile]) -> Result<()> {
        for image in spec.shared_images {
            self.engine.create_image_volume(image).await?;
        }
        let engine = host::sha256(&self.engine.info.id);
        let refused = host::cache("engines")?.join(format!("{}-unprivileged", &engine[..12]));
        if !refused.exists() {
            match self.launch(spec, Privileges::All, files).await {
                // Docker 20.10 asks for every capability, also those that the host itself lacks.
                Err(error) if error.is_missing_capability() => host::write_private(&refused, b"")?,
                launched => return Ok(launched?),
            }
            self.remove().await?;
        }
        Ok(self.launch(spec, Privileges::Individual, files).await?)
    }

    async fn launch(&self, spec: &NodeSpec<'_>, privileges: Privileges, files: &[ContainerFile]) -> EngineResult<()> {
        self.create(self.node_config(spec, privileges)).await?;
        self.upload(files).await?;
        self.start().await
    }

    fn node_config(&self, spec: &NodeSpec, privileges: Privileges) -> ContainerCreateBody {
        let NodeSpec { sandbox, network, image, kind_name, hostname, address, port, shared_images } = *spec;
        // overlayfs cannot be stacked on the container's own root.
        let mut mounts = vec![labelled_volume(sandbox, "/var")];
        mounts.extend(shared_images.iter().map(image_volume));
        let mut labels = sandbox.labels();
        labels.insert("io.x-k8s.kind.cluster".into(), kind_name.into());
        labels.insert("io.x-k8s.kind.role".into(), if port.is_some() { "control-plane" } else { "worker" }.into());
        let publish = |port: u16| PortBinding { host_ip: Some("127.0.0.1".into()), host_port: Some(port.to_string()) };
        let mut host_config = HostConfig {
            privileged: Some(privileges == Privileges::All),
            security_opt: Some(UNCONFINED.map(Into::into).into()),
            cgroupns_mode: Some(HostConfigCgroupnsModeEnum::PRIVATE),
            // systemd has to be process 1, whatever the engine's default.
            init: Some(false),
            // The boot reads the console, which not every default driver keeps. Podman takes this name for `k8s-file`.
            log_config: Some(HostConfigLogConfig { typ: Some("json-file".into()), config: None }),
            tmpfs: Some(HashMap::from([("/tmp".into(), String::new()), ("/run".into(), String::new())])),
            mounts: Some(mounts),
            binds: Some(self.kernel_modules().into_iter().collect()),
            // An engine that remaps users allows privileges only in the host's user namespace.
            userns_mode: self.engine.info.remaps_users.then(|| "host".into()),
            network_mode: Some(network.name.clone()),
            // Docker would pass unknown names on to the host's resolver; this address has no listener.
            dns: network.is_closed().then(|| vec!["127.0.0.1".into()]),
            port_bindings: port.map(|port| HashMap::from([(API_PORT.into(), Some(vec![publish(port)]))])),
            // Podman's default of 2,048 counts threads, and a node with a few pods has more.
            pids_limit: Some(-1),
            ..Default::default()
        };
        let mut entrypoint = image.entrypoint.clone();
        if privileges == Privileges::Individual {
            grant_individual_privileges(&mut host_config, &mut entrypoint);
        }
        let fixed = EndpointIpamConfig { ipv4_address: Some(address.to_string()), ..Default::default() };
        let endpoint = EndpointSettings { ipam_config: Some(fixed), ..Default::default() };
        ContainerCreateBody {
            image: Some(image.id.clone()),
            hostname: Some(hostname.into()),
            entrypoint: Some(entrypoint),
            // kind's entrypoint would pick a snapshotter by the root's file system, though the images are on /var.
            env: Some(vec!["container=docker".into(), "KIND_EXPERIMENTAL_CONTAINERD_SNAPSHOTTER=overlayfs".into()]),
            // systemd reports only to a terminal.
            tty: Some(true),
            stop_signal: Some("SIGRTMIN+3".into()),
            exposed_ports: Some(vec![API_PORT.into()]),
            labels: Some(labels),
            host_config: Some(host_config),
            networking_config: Some(NetworkingConfig {
                endpoints_config: Some([(network.name.clone(), endpoint)].into()),
            }),
            ..Default::default()
        }
    }

    /// The bind mount of the kernel modules. iptables loads modules that the host has not needed so far, such as the
    /// legacy tables on a host that uses nftables.
    fn kernel_modules(&self) -> Option<String> {
        let is_missing = self.engine.info.shares_our_kernel && !Path::new(MODULES).exists();
        (!is_missing).then(|| format!("{MODULES}:{MODULES}:ro"))
    }

    /// Creates an idle container without a network, in which containerd can store images under `volume`.
    pub async fn create_builder(&self, sandbox: &Sandbox, image: &str, volume: &str) -> EngineResult<()> {
        let host_config = HostConfig {
            network_mode: Some("none".into()),
            // containerd mounts each layer that it unpacks.
            cap_add: Some(vec!["SYS_ADMIN".into()]),
            security_opt: Some(UNCONFINED.map(Into::into).into()),
            mounts: Some(vec![labelled_volume(sandbox, volume)]),
            ..Default::default()
        };
        let config = ContainerCreateBody {
            image: Some(image.into()),
            entrypoint: Some(vec!["sleep".into()]),
            cmd: Some(vec!["3600".into()]),
            labels: Some(sandbox.labels()),
            host_config: Some(host_config),
            ..Default::default()
        };
        self.create(config).await
    }
}

fn labelled_volume(sandbox: &Sandbox, target: &str) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        target: Some(target.into()),
        volume_options: Some(MountVolumeOptions { labels: Some(sandbox.labels()), ..Default::default() }),
        ..Default::default()
    }
}

fn image_volume(image: &ImageArchive) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(image.volume()),
        target: Some(image.mount_point()),
        ..Default::default()
    }
}

/// Grants what `--privileged` does, except for `CAP_SYS_RESOURCE` and the host's devices.
fn grant_individual_privileges(host_config: &mut HostConfig, entrypoint: &mut Vec<String>) {
    let capabilities = "AUDIT_CONTROL AUDIT_READ BLOCK_SUSPEND DAC_READ_SEARCH IPC_LOCK IPC_OWNER LEASE LINUX_IMMUTABLE \
        MAC_ADMIN MAC_OVERRIDE NET_ADMIN NET_BROADCAST SYS_ADMIN SYS_BOOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE \
        SYS_RAWIO SYS_TIME SYS_TTY_CONFIG SYSLOG WAKE_ALARM";
    host_config.cap_add = Some(capabilities.split_whitespace().map(Into::into).collect());
    host_config.masked_paths = Some(Vec::new());
    host_config.readonly_paths = Some(Vec::new());
    // The kubelet reads OOM kills from /dev/kmsg.
    host_config.devices = Some(vec![DeviceMapping {
        path_on_host: Some("/dev/kmsg".into()),
        path_in_container: Some("/dev/kmsg".into()),
        cgroup_permissions: Some("rwm".into()),
    }]);
    // A privileged pod asks for every device of the node, and its cgroup cannot allow more than the node's.
    host_config.device_cgroup_rules = Some(vec!["a *:* rwm".into()]);
    // kind's containerd lowers the OOM score of each pod, which needs `CAP_SYS_RESOURCE`.
    let prepare = r#"for path in $(findmnt -rn -o TARGET -R /sys/fs/cgroup); do mount -o remount,bind,rw "$path"; done
        mount -o remount,rw /sys/fs/cgroup
        sed -i 's/restrict_oom_score_adj = false/restrict_oom_score_adj = true/' /etc/containerd/config.toml
        exec "$@""#;
    entrypoint.splice(0..0, ["sh", "-c", prepare, "sh"].map(String::from));
}
