//! Checks that the machine has the resources and programs that a run needs. `doctor` prints every check, and a run does
//! not start if one fails.

use std::fs::read_to_string;

use rustix::process::{Resource, getrlimit};

use super::node_image::build_tools;
use crate::docker::{Engine, reaper};
use crate::error::{Error, Result};
use crate::host;

const NODE_MEMORY_MIB: u64 = 600;
const NODE_DISK_MIB: u64 = 500;
/// Each node of a published image copies the preloaded images, and unpacks them.
const PUBLISHED_NODE_DISK_MIB: u64 = 1300;
const IMAGE_DISK_MIB: u64 = 4000;
/// These are used by systemd, containerd, the kubelet and the control plane, and all count against the host's root
/// user.
const NODE_INOTIFY_INSTANCES: u64 = 24;
const NODE_INOTIFY_WATCHES: u64 = 2000;
const BASE_DESCRIPTORS: u64 = 1024;

#[derive(Clone, Debug, Default)]
pub struct ResourceDemand {
    pub nodes: u64,
    /// These nodes share the inotify limits. Their memory and disk use is already excluded from the free amounts.
    pub nodes_of_other_runs: u64,
    /// False if the nodes boot the image that is built offline.
    pub has_published_image: bool,
    pub fleet_memory_kib: u64,
    pub fleet_descriptors: u64,
    pub programs: Vec<&'static str>,
    pub node_images_to_build: u64,
}

/// What the machine offers. An amount is `None` if it cannot be read, as with an engine in a virtual machine.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    api_version: (usize, usize),
    engine: String,
    /// The engine's address, if it is on another machine.
    remote: Option<String>,
    linux: bool,
    /// Whether the memory, cpu and pids cgroup controllers are available.
    controllers: bool,
    memory_mib: Option<u64>,
    disk_mib: Option<u64>,
    inotify_instances: Option<u64>,
    inotify_watches: Option<u64>,
    descriptors: Option<u64>,
}

impl Machine {
    pub fn inspect(engine: &Engine) -> Self {
        let info = &engine.info;
        let mut machine = Self {
            api_version: info.api_version,
            engine: info.description.clone(),
            remote: info.is_remote.then(|| info.host.clone()),
            linux: info.runs_linux,
            controllers: info.has_controllers,
            memory_mib: info.memory_bytes.map(|bytes| bytes >> 20),
            ..Self::default()
        };
        if info.shares_our_kernel {
            machine.memory_mib = available_memory_mib().or(machine.memory_mib);
            machine.disk_mib = info.root_dir.as_deref().and_then(free_disk_mib);
            machine.inotify_instances = number_in("/proc/sys/fs/inotify/max_user_instances");
            machine.inotify_watches = number_in("/proc/sys/fs/inotify/max_user_watches");
            machine.descriptors = getrlimit(Resource::Nofile).maximum;
        }
        machine
    }

    /// Like [`Self::inspect`], but counts all memory as free. Use it before the run has its slots, because other runs
    /// will have released their memory by then.
    pub fn when_idle(engine: &Engine) -> Self {
        Self { memory_mib: engine.info.memory_bytes.map(|bytes| bytes >> 20), ..Self::inspect(engine) }
    }

    pub fn checks(&self, demand: &ResourceDemand) -> Vec<PreflightCheck> {
        let mut checks = vec![
            PreflightCheck {
                topic: "engine",
                seen: self.engine.clone(),
                ok: self.linux && self.api_version >= (1, 41),
                fix: "use Docker 20.10 or later, with Linux containers",
            },
            PreflightCheck {
                topic: "cgroups",
                seen: "memory, cpu and pids controllers".into(),
                ok: self.controllers,
                fix: "enable them, or for a rootless engine delegate them",
            },
        ];
        if let Some(host) = self.remote.as_ref().filter(|_| demand.nodes > 0) {
            checks.push(PreflightCheck {
                topic: "engine",
                seen: format!("{host} is on another machine, so the API servers would be unreachable"),
                ok: false,
                fix: "run hubspoke there, or in the engine's own network",
            });
        }
        checks.extend(self.amounts(demand).map(PreflightCheck::of_amount));
        checks.push(PreflightCheck::of_program(
            reaper::cli(),
            "install Docker's CLI or Podman's: it cleans up after a killed run",
        ));
        if demand.node_images_to_build > 0 {
            let fix = "install it (newuidmap is in `uidmap`) to build the node image, or pass --node-image";
            checks.extend(build_tools().into_iter().map(|tool| PreflightCheck::of_program(tool, fix)));
        }
        checks.extend(demand.programs.iter().map(|program| PreflightCheck::of_program(program, "install it")));
        checks
    }

    fn amounts(&self, demand: &ResourceDemand) -> [ResourceAmount; 5] {
        let node_disk_mib = if demand.has_published_image { PUBLISHED_NODE_DISK_MIB } else { NODE_DISK_MIB };
        let all_nodes = demand.nodes + demand.nodes_of_other_runs;
        [
            ResourceAmount {
                topic: "memory",
                unit: " MiB",
                available: self.memory_mib,
                needed: demand.nodes * NODE_MEMORY_MIB + (demand.fleet_memory_kib >> 10),
                fix: "free memory, or use fewer clusters",
            },
            ResourceAmount {
                topic: "disk",
                unit: " MiB",
                available: self.disk_mib,
                needed: demand.nodes * node_disk_mib + demand.node_images_to_build * IMAGE_DISK_MIB,
                fix: "free space under Docker's root directory; try `hubspoke clean`",
            },
            ResourceAmount {
                topic: "inotify instances",
                unit: "",
                available: self.inotify_instances,
                needed: all_nodes * NODE_INOTIFY_INSTANCES,
                fix: "run `sudo sysctl fs.inotify.max_user_instances=1024`",
            },
            ResourceAmount {
                topic: "inotify watches",
                unit: "",
                available: self.inotify_watches,
                needed: all_nodes * NODE_INOTIFY_WATCHES,
                fix: "run `sudo sysctl fs.inotify.max_user_watches=524288`",
            },
            ResourceAmount {
                topic: "descriptors",
                unit: "",
                available: self.descriptors,
                needed: BASE_DESCRIPTORS.saturating_add(demand.fleet_descriptors),
                fix: "raise the hard limit on open files (`ulimit -Hn`) for Docker and this shell, or use fewer clusters",
            },
        ]
    }

    pub fn require(&self, demand: &ResourceDemand) -> Result<()> {
        let problems: Vec<String> =
            self.checks(demand).iter().filter(|check| !check.ok).map(ToString::to_string).collect();
        if problems.is_empty() {
            return Ok(());
        }
        Err(Error::environment(format!("this machine cannot hold the run:\n  {}", problems.join("\n  "))))
    }
}

fn number_in(path: &str) -> Option<u64> {
    read_to_string(path).ok()?.trim().parse().ok()
}

fn available_memory_mib() -> Option<u64> {
    let memory = read_to_string("/proc/meminfo").ok()?;
    let line = memory.lines().find(|line| line.starts_with("MemAvailable:"))?;
    let kib: u64 = line.split_whitespace().nth(1)?.parse().ok()?;
    Some(kib >> 10)
}

fn free_disk_mib(dir: &str) -> Option<u64> {
    let disk = rustix::fs::statvfs(dir).ok()?;
    Some((disk.f_bavail * disk.f_frsize) >> 20)
}

struct ResourceAmount {
    topic: &'static str,
    unit: &'static str,
    available: Option<u64>,
    needed: u64,
    fix: &'static str,
}

/// The result of one check.
#[derive(Debug)]
pub struct PreflightCheck {
    pub ok: bool,
    topic: &'static str,
    seen: String,
    fix: &'static str,
}

impl PreflightCheck {
    fn of_amount(ResourceAmount { topic, unit, available, needed, fix }: ResourceAmount) -> Self {
        let seen = match available {
            Some(available) => format!("{available}{unit} available, {needed}{unit} needed"),
            None => "cannot be read from here".into(),
        };
        Self { ok: available.is_none_or(|available| available >= needed), topic, seen, fix }
    }

    fn of_program(name: &'static str, fix: &'static str) -> Self {
        let path = host::find_program(name);
        let seen = path.as_ref().map_or("not on PATH".into(), |path| path.display().to_string());
        Self { ok: path.is_some(), topic: name, seen, fix }
    }
}

impl std::fmt::Display for PreflightCheck {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}: {}", self.topic, self.seen)?;
        if self.ok { Ok(()) } else { write!(out, "; {}", self.fix) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case(|machine: &mut Machine| machine.api_version = (1, 40), "20.10 or later")]
    #[case(|machine: &mut Machine| machine.remote = Some("tcp://docker:2375".into()), "another machine")]
    #[case(|machine: &mut Machine| machine.controllers = false, "cgroups")]
    #[case(|machine: &mut Machine| machine.memory_mib = Some(900), "memory: 900 MiB available, 1200 MiB needed")]
    #[case(|machine: &mut Machine| machine.disk_mib = Some(1), "disk")]
    #[case(|machine: &mut Machine| machine.inotify_instances = Some(8), "max_user_instances")]
    #[case::enough_for_this_run_alone(|machine: &mut Machine| machine.inotify_instances = Some(2 * NODE_INOTIFY_INSTANCES), "max_user_instances")]
    #[case(|machine: &mut Machine| machine.inotify_watches = Some(8), "max_user_watches")]
    #[case(|machine: &mut Machine| machine.descriptors = Some(256), "ulimit -Hn")]
    fn each_shortage_is_refused_with_its_fix(#[case] degrade: fn(&mut Machine), #[case] expected: &str) {
        let mut machine = Machine { api_version: (1, 41), linux: true, controllers: true, ..Default::default() };
        let demand = ResourceDemand { nodes: 2, nodes_of_other_runs: 3, ..Default::default() };
        assert_eq!(machine.require(&demand), Ok(()));
        degrade(&mut machine);
        let refusal = machine.require(&demand).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}
