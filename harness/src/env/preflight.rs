//! What the machine must offer. `doctor` shows all of it; a run stops at the first thing that would break it.

use std::fs::read_to_string;

use rustix::process::{Resource, getrlimit};

use super::{BUILD_TOOLS, NodeImage};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::host;
use crate::plan::Plan;

const NODE_MEMORY_MIB: u64 = 600;
const NODE_DISK_MIB: u64 = 500;
const IMAGE_DISK_MIB: u64 = 4000;
/// systemd, containerd, the kubelet and the control plane, all as the host's root.
const NODE_INOTIFY_INSTANCES: u64 = 24;
const NODE_INOTIFY_WATCHES: u64 = 2000;
const BASE_DESCRIPTORS: u64 = 1024;

#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub nodes: u64,
    pub fleet_memory_kib: u64,
    pub fleet_descriptors: u64,
    pub programs: Vec<&'static str>,
    pub builds_node_image: bool,
}

impl Demand {
    pub fn of(plan: &Plan) -> Self {
        Self {
            nodes: plan.clusters.values().filter(|kubeconfig| kubeconfig.is_none()).count() as u64,
            fleet_memory_kib: plan.needs.memory_kib,
            fleet_descriptors: plan.needs.descriptors,
            programs: plan.needs.programs.iter().copied().collect(),
            builds_node_image: false,
        }
    }
}

/// `None` where it cannot be read from here, as with an engine in a virtual machine.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    api_version: (usize, usize),
    engine: String,
    linux: bool,
    /// Memory, CPU and process limits.
    controllers: bool,
    memory_mib: Option<u64>,
    disk_mib: Option<u64>,
    inotify_instances: Option<u64>,
    inotify_watches: Option<u64>,
    descriptors: Option<u64>,
    has_node_image: bool,
}

impl Machine {
    pub async fn inspect(engine: &Engine) -> Result<Self> {
        let info = &engine.info;
        let number = |path: &str| read_to_string(path).ok()?.trim().parse::<u64>().ok();
        let local = read_to_string("/proc/sys/kernel/osrelease")
            .is_ok_and(|own| Some(own.trim()) == info.kernel_version.as_deref());
        let available = || {
            let line = read_to_string("/proc/meminfo")
                .ok()?
                .lines()
                .find(|line| line.starts_with("MemAvailable:"))?
                .to_owned();
            Some(line.split_whitespace().nth(1)?.parse::<u64>().ok()? >> 10)
        };
        let disk = || {
            rustix::fs::statvfs(info.docker_root_dir.as_deref()?).ok().map(|disk| (disk.f_bavail * disk.f_frsize) >> 20)
        };
        let version = engine.api.client_version();
        Ok(Self {
            api_version: (version.major_version, version.minor_version),
            engine: format!(
                "Docker {}, {} storage, cgroup v{}",
                info.server_version.as_deref().unwrap_or("?"),
                info.driver.as_deref().unwrap_or("?"),
                info.cgroup_version.map(|version| version.to_string()).unwrap_or_default()
            ),
            linux: info.os_type.as_deref() == Some("linux"),
            controllers: [info.memory_limit, info.cpu_shares, info.pids_limit].iter().all(|on| *on != Some(false)),
            memory_mib: local.then(available).flatten().or(info.mem_total.map(|bytes| bytes.unsigned_abs() >> 20)),
            disk_mib: local.then(disk).flatten(),
            inotify_instances: number("/proc/sys/fs/inotify/max_user_instances").filter(|_| local),
            inotify_watches: number("/proc/sys/fs/inotify/max_user_watches").filter(|_| local),
            descriptors: getrlimit(Resource::Nofile).maximum.filter(|_| local),
            has_node_image: NodeImage::present(engine).await?.is_some(),
        })
    }

    pub fn findings(&self, demand: &Demand) -> Vec<Finding> {
        let mut findings = vec![
            Finding::new(
                "engine",
                self.engine.clone(),
                self.linux && self.api_version >= (1, 41),
                "use Docker 20.10 or later, with Linux containers",
            ),
            Finding::new(
                "cgroups",
                "memory, cpu and pids controllers".into(),
                self.controllers,
                "enable them, or for rootless Docker delegate them",
            ),
        ];
        let building = demand.builds_node_image && !self.has_node_image;
        let amounts = [
            (
                "memory",
                " MiB",
                self.memory_mib,
                demand.nodes * NODE_MEMORY_MIB + (demand.fleet_memory_kib >> 10),
                "free memory, or use fewer clusters",
            ),
            (
                "disk",
                " MiB",
                self.disk_mib,
                demand.nodes * NODE_DISK_MIB + u64::from(building) * IMAGE_DISK_MIB,
                "free space under Docker's root directory; try `hubspoke clean`",
            ),
            (
                "inotify instances",
                "",
                self.inotify_instances,
                demand.nodes * NODE_INOTIFY_INSTANCES,
                "run `sudo sysctl fs.inotify.max_user_instances=1024`",
            ),
            (
                "inotify watches",
                "",
                self.inotify_watches,
                demand.nodes * NODE_INOTIFY_WATCHES,
                "run `sudo sysctl fs.inotify.max_user_watches=524288`",
            ),
            (
                "descriptors",
                "",
                self.descriptors,
                BASE_DESCRIPTORS.saturating_add(demand.fleet_descriptors),
                "raise the hard limit on open files (`ulimit -Hn`) for Docker and this shell, or use fewer clusters",
            ),
        ];
        for (topic, unit, have, need, remedy) in amounts {
            let seen = have.map_or("cannot be read from here".into(), |have| {
                format!("{have}{unit} available, {need}{unit} needed")
            });
            findings.push(Finding::new(topic, seen, have.is_none_or(|have| have >= need), remedy));
        }
        let builders = BUILD_TOOLS
            .iter()
            .filter(|_| building)
            .map(|tool| (*tool, "install it to build the node image, or pass --node-image"));
        let always = [
            ("docker", "install the Docker CLI: it cleans up after a killed run"),
            ("ldd", "install it: it finds a binary's libraries"),
        ];
        for (program, remedy) in
            always.into_iter().chain(builders).chain(demand.programs.iter().map(|program| (*program, "install it")))
        {
            let path = host::find_program(program);
            let seen = path.as_ref().map_or("not on PATH".into(), |path| path.display().to_string());
            findings.push(Finding::new(program, seen, path.is_some(), remedy));
        }
        findings
    }

    pub fn admit(&self, demand: &Demand) -> Result<()> {
        let problems: Vec<String> =
            self.findings(demand).iter().filter(|finding| !finding.ok).map(ToString::to_string).collect();
        match problems.is_empty() {
            true => Ok(()),
            false => Err(Error::Environment(format!("this machine cannot hold the run:\n  {}", problems.join("\n  ")))),
        }
    }
}

#[derive(Debug)]
pub struct Finding {
    pub ok: bool,
    topic: &'static str,
    seen: String,
    remedy: &'static str,
}

impl Finding {
    fn new(topic: &'static str, seen: String, ok: bool, remedy: &'static str) -> Self {
        Self { ok, topic, seen, remedy }
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}: {}", self.topic, self.seen)?;
        if self.ok { Ok(()) } else { write!(out, "; {}", self.remedy) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case(|machine: &mut Machine| machine.api_version = (1, 40), "20.10 or later")]
    #[case(|machine: &mut Machine| machine.controllers = false, "cgroups")]
    #[case(|machine: &mut Machine| machine.memory_mib = Some(900), "memory: 900 MiB available, 1200 MiB needed")]
    #[case(|machine: &mut Machine| machine.disk_mib = Some(1), "disk")]
    #[case(|machine: &mut Machine| machine.inotify_instances = Some(8), "max_user_instances")]
    #[case(|machine: &mut Machine| machine.inotify_watches = Some(8), "max_user_watches")]
    #[case(|machine: &mut Machine| machine.descriptors = Some(256), "ulimit -Hn")]
    fn each_shortage_is_refused_with_its_remedy(#[case] spoil: fn(&mut Machine), #[case] expected: &str) {
        let mut machine = Machine { api_version: (1, 41), linux: true, controllers: true, ..Default::default() };
        let demand = Demand { nodes: 2, ..Default::default() };
        assert_eq!(machine.admit(&demand), Ok(()));
        spoil(&mut machine);
        let refusal = machine.admit(&demand).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}
