//! Reads the version, platform and resources of the container engine.

use bollard::Docker;
use bollard::errors::Error;

use super::address;

#[derive(Clone, Debug, Default)]
pub struct EngineInfo {
    pub id: String,
    /// The engine's address, in the format of `DOCKER_HOST`.
    pub host: String,
    /// The engine's version, storage driver and cgroup version.
    pub description: String,
    pub api_version: (usize, usize),
    pub runs_linux: bool,
    /// The architecture as images name it: `amd64` or `arm64`.
    pub architecture: String,
    /// Whether the memory, cpu and pids cgroup controllers are available.
    pub has_controllers: bool,
    /// Whether `userns-remap` is enabled.
    pub remaps_users: bool,
    pub is_remote: bool,
    /// False for an engine in a virtual machine.
    pub shares_our_kernel: bool,
    pub memory_bytes: Option<u64>,
    pub root_dir: Option<String>,
}

impl EngineInfo {
    pub(super) async fn query(api: &Docker, host: &str) -> Result<Self, Error> {
        let (info, version) = tokio::try_join!(api.info(), api.version())?;
        let is_podman = version.components.iter().flatten().any(|component| component.name == "Podman Engine");
        // On cgroup v2, Podman always reports that CPU shares are unsupported.
        let cpu = if is_podman { None } else { info.cpu_shares };
        let own_kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease");
        let client = api.client_version();
        Ok(Self {
            id: info.id.unwrap_or_default(),
            host: host.into(),
            description: format!(
                "{} {}, {} storage, cgroup v{}",
                if is_podman { "Podman" } else { "Docker" },
                info.server_version.as_deref().unwrap_or("?"),
                info.driver.as_deref().unwrap_or("?"),
                info.cgroup_version.map(|version| version.to_string()).unwrap_or_default()
            ),
            api_version: (client.major_version, client.minor_version),
            runs_linux: info.os_type.as_deref() == Some("linux"),
            architecture: version.arch.unwrap_or_default(),
            has_controllers: ![info.memory_limit, cpu, info.pids_limit].contains(&Some(false)),
            remaps_users: info.security_options.iter().flatten().any(|option| option == "name=userns"),
            is_remote: !address::is_on_this_machine(host),
            shares_our_kernel: own_kernel.is_ok_and(|own| Some(own.trim()) == info.kernel_version.as_deref()),
            memory_bytes: info.mem_total.map(i64::unsigned_abs),
            root_dir: info.docker_root_dir,
        })
    }
}
