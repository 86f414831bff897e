//! The container of a kind node.

use std::collections::{BTreeSet, HashMap};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};

use bollard::models::{
    ContainerCreateBody, DeviceMapping, EndpointIpamConfig, EndpointSettings, HostConfig, HostConfigCgroupnsModeEnum,
    Mount, MountType, MountVolumeOptions, NetworkingConfig, PortBinding,
};

use super::NodeImage;
use super::health::Health;
use super::pki::Authority;
use crate::engine::archive::Archive;
use crate::engine::{Container, Files, Network, Sandbox};
use crate::error::{Context, Error, Result};
use crate::host::{self, Lock, lock};

/// Below the kernel's ephemeral ports, so that no outgoing connection takes one while its node is down.
const API_PORTS: std::ops::Range<u16> = 20000..32000;

/// What the nodes of one run have in common.
pub struct Site {
    pub sandbox: Arc<Sandbox>,
    pub network: Network,
    pub image: NodeImage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Absent,
    Stopped,
    Running,
}

pub struct Node {
    pub site: Arc<Site>,
    /// What `kind get clusters` calls it.
    pub kind_name: String,
    pub container: Container,
    pub address: Ipv4Addr,
    pub port: u16,
    _port_claim: Lock,
    /// What the scenario has asked for. A container that differs from it has died.
    pub(super) power: Mutex<Power>,
    pub(super) health: Mutex<Health>,
    pub(super) root: Mutex<Option<Arc<Authority>>>,
    /// Firewall rules do not survive a restart or a rebuild, so partitions are remembered here.
    pub(super) cut_off_from: Mutex<BTreeSet<Ipv4Addr>>,
}

pub(super) fn labelled_volume(sandbox: &Sandbox, target: &str) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        target: Some(target.into()),
        volume_options: Some(MountVolumeOptions { labels: Some(sandbox.labels()), ..Default::default() }),
        ..Default::default()
    }
}

fn claim_port() -> Result<(u16, Lock)> {
    for port in (0..500).map(|_| rand::random_range(API_PORTS)) {
        if let Some(claim) = Lock::try_named(&format!("port-{port}"))?
            && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
        {
            return Ok((port, claim));
        }
    }
    Err(Error::Environment(format!("no free port on 127.0.0.1 in {API_PORTS:?}")))
}

impl Node {
    pub(super) fn new(cluster: &str, site: Arc<Site>, index: u8) -> Result<Self> {
        let kind_name = format!("hubspoke-{}-{cluster}", site.sandbox.id);
        let (port, _port_claim) = claim_port()?;
        Ok(Self {
            container: Container { engine: site.sandbox.engine.clone(), name: format!("{kind_name}-control-plane") },
            address: site.network.node_address(index),
            power: Mutex::new(Power::Absent),
            health: Mutex::default(),
            root: Mutex::default(),
            cut_off_from: Mutex::default(),
            site,
            kind_name,
            port,
            _port_claim,
        })
    }

    /// The API server's address for other nodes.
    pub fn server(&self) -> String {
        format!("https://{}:6443", self.address)
    }

    pub(super) fn host_server(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn power(&self) -> Power {
        *lock(&self.power)
    }

    /// Creates and starts the container, privileged as kind's are unless this engine is known to refuse that.
    pub(super) async fn launch(&self, files: &Files) -> Result<()> {
        let engine = host::sha256(self.container.engine.info.id.as_deref().unwrap_or_default());
        let refused = host::cache("engines")?.join(format!("{}-unprivileged", &engine[..12]));
        let launch = async |privileged: bool| {
            self.container.create(self.description(privileged)).await?;
            self.container.upload(files).await?;
            self.container.start().await
        };
        if !refused.exists() {
            match launch(true).await {
                // Docker 20.10 asks for every capability, also those that the host itself lacks.
                Err(error) if error.to_string().contains("unable to apply caps") => host::write_private(&refused, b"")?,
                other => return other,
            }
            self.container.remove().await?;
        }
        launch(false).await
    }

    fn description(&self, privileged: bool) -> ContainerCreateBody {
        let Site { sandbox, network, image } = &*self.site;
        let mut labels = sandbox.labels();
        labels.insert("io.x-k8s.kind.cluster".into(), self.kind_name.clone());
        labels.insert("io.x-k8s.kind.role".into(), "control-plane".into());
        let published = PortBinding { host_ip: Some("127.0.0.1".into()), host_port: Some(self.port.to_string()) };
        let mut host_config = HostConfig {
            privileged: Some(privileged),
            security_opt: Some(vec!["seccomp=unconfined".into(), "apparmor=unconfined".into()]),
            cgroupns_mode: Some(HostConfigCgroupnsModeEnum::PRIVATE),
            // systemd has to be process 1, whatever the engine's default.
            init: Some(false),
            tmpfs: Some(HashMap::from([("/tmp".into(), String::new()), ("/run".into(), String::new())])),
            // overlayfs cannot be stacked on the container's own root.
            mounts: Some(vec![labelled_volume(sandbox, "/var")]),
            network_mode: Some(network.name.clone()),
            // Docker would pass unknown names on to the host's resolver; this address has no listener.
            dns: Some(vec!["127.0.0.1".into()]),
            port_bindings: Some(HashMap::from([("6443/tcp".into(), Some(vec![published]))])),
            ..Default::default()
        };
        let mut entrypoint = image.entrypoint.clone();
        if !privileged {
            stand_in_for_privileges(&mut host_config, &mut entrypoint);
        }
        let fixed = EndpointIpamConfig { ipv4_address: Some(self.address.to_string()), ..Default::default() };
        let endpoint = EndpointSettings { ipam_config: Some(fixed), ..Default::default() };
        ContainerCreateBody {
            image: Some(image.id.clone()),
            hostname: Some(self.container.name.clone()),
            entrypoint: Some(entrypoint),
            // kind's entrypoint would pick a snapshotter by the root's file system, though the images are on /var.
            env: Some(vec!["container=docker".into(), "KIND_EXPERIMENTAL_CONTAINERD_SNAPSHOTTER=overlayfs".into()]),
            // systemd reports only to a terminal.
            tty: Some(true),
            stop_signal: Some("SIGRTMIN+3".into()),
            exposed_ports: Some(vec!["6443/tcp".into()]),
            labels: Some(labels),
            host_config: Some(host_config),
            networking_config: Some(NetworkingConfig {
                endpoints_config: Some([(network.name.clone(), endpoint)].into()),
            }),
            ..Default::default()
        }
    }

    pub(super) async fn load(&self, image: &Archive) -> Result<()> {
        let archive = tokio::fs::File::open(&image.path).await.environment(image.path.display())?;
        let import = self.container.shell_with_input("ctr --namespace k8s.io images import -", &[], Some(archive));
        import.await.map(drop).map_err(|error| error.within(format!("cannot load image {}", image.tag)))
    }

    /// The lines that explain a failed boot.
    pub(super) async fn boot_log(&self) -> String {
        let script = r#"
            for unit in containerd kubelet; do
                echo "--- $unit"
                journalctl -u $unit -o cat --no-pager | grep -Ei '^[EF][0-9]{4}|error|fatal|fail' |
                    grep -v '6443: connect' | tail -n 6 | cut -c1-400
            done
            for log in /var/log/pods/kube-system_*/*/*.log; do
                [ -e "$log" ] && echo "--- $log" && tail -n 3 "$log" | cut -c1-400
            done; true"#;
        match self.container.shell(script, &[]).await {
            Ok(log) => log,
            Err(_) => format!("--- console\n{}", self.container.console().await),
        }
    }
}

/// What `privileged` gives, less `CAP_SYS_RESOURCE` and the host's devices.
fn stand_in_for_privileges(host_config: &mut HostConfig, entrypoint: &mut Vec<String>) {
    let capabilities = "AUDIT_CONTROL AUDIT_READ BLOCK_SUSPEND DAC_READ_SEARCH IPC_LOCK IPC_OWNER LEASE LINUX_IMMUTABLE \
        MAC_ADMIN MAC_OVERRIDE NET_ADMIN NET_BROADCAST SYS_ADMIN SYS_BOOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE \
        SYS_RAWIO SYS_TIME SYS_TTY_CONFIG SYSLOG WAKE_ALARM";
    host_config.cap_add = Some(capabilities.split_whitespace().map(Into::into).collect());
    host_config.masked_paths = Some(Vec::new());
    host_config.readonly_paths = Some(Vec::new());
    // The kubelet reads OOM kills from it.
    host_config.devices = Some(vec![DeviceMapping {
        path_on_host: Some("/dev/kmsg".into()),
        path_in_container: Some("/dev/kmsg".into()),
        cgroup_permissions: Some("rwm".into()),
    }]);
    // A privileged pod asks for every device of the node, and its cgroup cannot allow more than the node's.
    host_config.device_cgroup_rules = Some(vec!["a *:* rwm".into()]);
    let writable_cgroups = r#"for path in $(findmnt -rn -o TARGET -R /sys/fs/cgroup); do mount -o remount,bind,rw "$path"; done
        mount -o remount,rw /sys/fs/cgroup; exec "$@""#;
    entrypoint.splice(0..0, ["sh", "-c", writable_cgroups, "sh"].map(String::from));
}
