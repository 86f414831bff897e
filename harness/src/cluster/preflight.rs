//! What the machine must offer. `doctor` shows all of it; a run stops at the first thing that would break it.

use std::fs::read_to_string;

use rustix::process::{Resource, getrlimit};

use super::node_image::build_tools;
use crate::docker::{Engine, reaper};
use crate::error::{Error, Result};
use crate::host;

const NODE_MEMORY_MIB: u64 = 600;
const NODE_DISK_MIB: u64 = 500;
const IMAGE_DISK_MIB: u64 = 4000;
/// systemd, containerd, the kubelet and the control plane, all as the host's root.
const NODE_INOTIFY_INSTANCES: u64 = 24;
const NODE_INOTIFY_WATCHES: u64 = 2000;
const BASE_DESCRIPTORS: u64 = 1024;

#[derive(Clone, Debug, Default)]
pub struct ResourceDemand {
    pub nodes: u64,
    /// They share the limits on inotify. Their memory and disk are already missing from what is free.
    pub nodes_of_other_runs: u64,
    pub fleet_memory_kib: u64,
    pub fleet_descriptors: u64,
    pub programs: Vec<&'static str>,
    pub node_images_to_build: u64,
}

/// `None` where it cannot be read from here, as with an engine in a virtual machine.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    api_version: (usize, usize),
    engine: String,
    /// Its address, if it is on another machine.
    remote: Option<String>,
    linux: bool,
    /// Memory, CPU and process limits.
    controllers: bool,
    memory_mib: Option<u64>,
    disk_mib: Option<u64>,
    inotify_instances: Option<u64>,
    inotify_watches: Option<u64>,
    descriptors: Option<u64>,
}

impl Machine {
    pub fn inspect(engine: &Engine) -> Self {
        let facts = &engine.facts;
        let mut machine = Self {
            api_version: facts.api_version,
            engine: facts.description.clone(),
            remote: facts.is_remote.then(|| facts.host.clone()),
            linux: facts.runs_linux,
            controllers: facts.has_controllers,
            memory_mib: facts.memory_bytes.map(|bytes| bytes >> 20),
            ..Self::default()
        };
        if facts.shares_our_kernel {
            machine.memory_mib = available_memory_mib().or(machine.memory_mib);
            machine.disk_mib = facts.root_dir.as_deref().and_then(free_disk_mib);
            machine.inotify_instances = number_in("/proc/sys/fs/inotify/max_user_instances");
            machine.inotify_watches = number_in("/proc/sys/fs/inotify/max_user_watches");
            machine.descriptors = getrlimit(Resource::Nofile).maximum;
        }
        machine
    }

    /// Before a run's turn has come, the memory that other runs use says nothing.
    pub fn when_idle(engine: &Engine) -> Self {
        Self { memory_mib: engine.facts.memory_bytes.map(|bytes| bytes >> 20), ..Self::inspect(engine) }
    }

    pub fn findings(&self, demand: &ResourceDemand) -> Vec<Finding> {
        let mut findings = vec![
            Finding {
                topic: "engine",
                seen: self.engine.clone(),
                ok: self.linux && self.api_version >= (1, 41),
                remedy: "use Docker 20.10 or later, with Linux containers",
            },
            Finding {
                topic: "cgroups",
                seen: "memory, cpu and pids controllers".into(),
                ok: self.controllers,
                remedy: "enable them, or for a rootless engine delegate them",
            },
        ];
        if let Some(host) = self.remote.as_ref().filter(|_| demand.nodes > 0) {
            findings.push(Finding {
                topic: "engine",
                seen: format!("{host} is on another machine, whose loopback would have the API servers"),
                ok: false,
                remedy: "run hubspoke there, or in the engine's own network",
            });
        }
        findings.extend(self.amounts(demand).map(Finding::of_amount));
        findings.push(Finding::of_program(
            reaper::cli(),
            "install Docker's CLI or Podman's: it cleans up after a killed run",
        ));
        if demand.node_images_to_build > 0 {
            let remedy = "install it (newuidmap is in `uidmap`) to build the node image, or pass --node-image";
            findings.extend(build_tools().into_iter().map(|tool| Finding::of_program(tool, remedy)));
        }
        findings.extend(demand.programs.iter().map(|program| Finding::of_program(program, "install it")));
        findings
    }

    fn amounts(&self, demand: &ResourceDemand) -> [Amount; 5] {
        let all_nodes = demand.nodes + demand.nodes_of_other_runs;
        [
            Amount {
                topic: "memory",
                unit: " MiB",
                available: self.memory_mib,
                needed: demand.nodes * NODE_MEMORY_MIB + (demand.fleet_memory_kib >> 10),
                remedy: "free memory, or use fewer clusters",
            },
            Amount {
                topic: "disk",
                unit: " MiB",
                available: self.disk_mib,
                needed: demand.nodes * NODE_DISK_MIB + demand.node_images_to_build * IMAGE_DISK_MIB,
                remedy: "free space under Docker's root directory; try `hubspoke clean`",
            },
            Amount {
                topic: "inotify instances",
                unit: "",
                available: self.inotify_instances,
                needed: all_nodes * NODE_INOTIFY_INSTANCES,
                remedy: "run `sudo sysctl fs.inotify.max_user_instances=1024`",
            },
            Amount {
                topic: "inotify watches",
                unit: "",
                available: self.inotify_watches,
                needed: all_nodes * NODE_INOTIFY_WATCHES,
                remedy: "run `sudo sysctl fs.inotify.max_user_watches=524288`",
            },
            Amount {
                topic: "descriptors",
                unit: "",
                available: self.descriptors,
                needed: BASE_DESCRIPTORS.saturating_add(demand.fleet_descriptors),
                remedy: "raise the hard limit on open files (`ulimit -Hn`) for Docker and this shell, or use fewer clusters",
            },
        ]
    }

    pub fn admit(&self, demand: &ResourceDemand) -> Result<()> {
        let problems: Vec<String> =
            self.findings(demand).iter().filter(|finding| !finding.ok).map(ToString::to_string).collect();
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

struct Amount {
    topic: &'static str,
    unit: &'static str,
    available: Option<u64>,
    needed: u64,
    remedy: &'static str,
}

#[derive(Debug)]
pub struct Finding {
    pub ok: bool,
    topic: &'static str,
    seen: String,
    remedy: &'static str,
}

impl Finding {
    fn of_amount(Amount { topic, unit, available, needed, remedy }: Amount) -> Self {
        let seen = match available {
            Some(available) => format!("{available}{unit} available, {needed}{unit} needed"),
            None => "cannot be read from here".into(),
        };
        Self { ok: available.is_none_or(|available| available >= needed), topic, seen, remedy }
    }

    fn of_program(name: &'static str, remedy: &'static str) -> Self {
        let path = host::find_program(name);
        let seen = path.as_ref().map_or("not on PATH".into(), |path| path.display().to_string());
        Self { ok: path.is_some(), topic: name, seen, remedy }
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
    #[case(|machine: &mut Machine| machine.remote = Some("tcp://docker:2375".into()), "another machine")]
    #[case(|machine: &mut Machine| machine.controllers = false, "cgroups")]
    #[case(|machine: &mut Machine| machine.memory_mib = Some(900), "memory: 900 MiB available, 1200 MiB needed")]
    #[case(|machine: &mut Machine| machine.disk_mib = Some(1), "disk")]
    #[case(|machine: &mut Machine| machine.inotify_instances = Some(8), "max_user_instances")]
    #[case::enough_for_this_run_alone(|machine: &mut Machine| machine.inotify_instances = Some(2 * NODE_INOTIFY_INSTANCES), "max_user_instances")]
    #[case(|machine: &mut Machine| machine.inotify_watches = Some(8), "max_user_watches")]
    #[case(|machine: &mut Machine| machine.descriptors = Some(256), "ulimit -Hn")]
    fn each_shortage_is_refused_with_its_remedy(#[case] spoil: fn(&mut Machine), #[case] expected: &str) {
        let mut machine = Machine { api_version: (1, 41), linux: true, controllers: true, ..Default::default() };
        let demand = ResourceDemand { nodes: 2, nodes_of_other_runs: 3, ..Default::default() };
        assert_eq!(machine.admit(&demand), Ok(()));
        spoil(&mut machine);
        let refusal = machine.admit(&demand).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}
