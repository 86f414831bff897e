//! Whether a node is still the one that was booted. If not, nothing seen in its cluster says anything about a bug.
//!
//! It goes by the identity and the state of processes, never by how fast they answer, so load raises no alarm.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::proxy::PROXY;
use super::{Node, Power};
use crate::error::{Error, Result, with_causes};
use crate::host::lock;
use crate::time_limits::Limit;

const MIN_FREE_KIB: u64 = 32 << 10;
const INSPECTION_PERIOD: Duration = Duration::from_secs(10);
const INSPECTION_TIMEOUT: Limit = Limit::seconds(60);
const INSPECTION_TRIES: u32 = 3;
/// The container runtime freezes a cgroup for a moment to change its limits.
const BRIEF_FREEZE: Duration = Duration::from_secs(1);
/// A part that starts before the one that it needs gives up within this time, and is started again.
const SETTLING: Limit = Limit::seconds(60);
const LONGEST_ABSENCE: Limit = Limit::seconds(180);

/// How closely a node is looked at. Its container always is; a look inside takes a command in the node.
#[derive(Clone, Copy, PartialEq)]
pub enum HealthCheckDepth {
    InsideIfDue,
    Inside,
}

/// A process that a cluster cannot do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(super) enum Part {
    // Each comes before those that need it, so that the first one in trouble is the cause.
    Containerd,
    Kubelet,
    Etcd,
    ApiServer,
    Proxy,
    ControllerManager,
    Scheduler,
}

impl Part {
    const ALL: [Self; 7] = [
        Self::Containerd,
        Self::Kubelet,
        Self::Etcd,
        Self::ApiServer,
        Self::Proxy,
        Self::ControllerManager,
        Self::Scheduler,
    ];

    fn program(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::Kubelet => "kubelet",
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::Proxy => PROXY,
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    /// The kernel keeps 15 bytes of a program's name.
    fn process_name(self) -> &'static str {
        self.program().get(..15).unwrap_or(self.program())
    }

    /// The part that runs in a pod. The kubelet names a static pod after its manifest and its node.
    pub(super) fn of_pod(namespace: &str, pod: &str, node: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|part| namespace == "kube-system" && pod == format!("{}-{node}", part.program()))
    }
}

/// A pid can be used again, but not with the same start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ProcessId {
    start_tick: u64,
    pid: u32,
}

struct Process {
    part: Part,
    id: ProcessId,
    frozen: bool,
}

/// What health.sh saw.
#[derive(Default)]
struct Inspection {
    processes: Vec<Process>,
    free_kib: Vec<u64>,
}

impl Inspection {
    fn parse(output: &str) -> Self {
        let mut inspection = Self::default();
        for line in output.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                // Z and X: it has ended, and its parent has not yet been told.
                ["process", _, "Z" | "X", ..] => {}
                ["process", name, state, pid, start_tick] => {
                    let part = Part::ALL.into_iter().find(|part| part.process_name() == name);
                    if let (Some(part), Ok(pid), Ok(start_tick)) = (part, pid.parse(), start_tick.parse()) {
                        let id = ProcessId { start_tick, pid };
                        inspection.processes.push(Process { part, id, frozen: state == "T" });
                    }
                }
                ["free", kib] => inspection.free_kib.extend(kib.parse::<u64>()),
                _ => {}
            }
        }
        inspection
    }

    /// The oldest, because a child has its parent's name until it runs its own program.
    fn process(&self, part: Part) -> Option<&Process> {
        self.processes.iter().filter(|process| process.part == part).min_by_key(|process| process.id)
    }
}

#[derive(Clone, Copy, Debug)]
enum Expected {
    /// This very process goes on running.
    Steady(ProcessId),
    /// A fault of the scenario's has ended it, and it may take several starts to come back.
    Returning { last_seen: Option<ProcessId>, since: Instant },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trouble {
    Died(Part),
    Restarted(Part),
    Frozen(Part),
    NotBack(Part),
}

/// What a node's parts have to be.
#[derive(Default)]
pub(super) struct Health {
    expected: BTreeMap<Part, Expected>,
    /// Counts the boots, so that what was seen during one is not held against the next.
    boots: u32,
    inspected: Option<Instant>,
}

impl Health {
    fn booted(&mut self, parts: &[Part], inspection: &Inspection, now: Instant) {
        for &part in parts {
            match inspection.process(part) {
                Some(process) => {
                    self.expected.insert(part, Expected::Steady(process.id));
                }
                None => self.excuse(part, now),
            }
        }
        self.boots += 1;
        self.inspected = Some(now);
    }

    pub(super) fn excuse(&mut self, part: Part, now: Instant) {
        self.expected.insert(part, Expected::Returning { last_seen: None, since: now });
    }

    /// The parts that may still restart because of a fault in the scenario.
    pub(super) fn unsettled(&self) -> Vec<Part> {
        let returning = self.expected.iter().filter(|(_, expected)| matches!(expected, Expected::Returning { .. }));
        returning.map(|(part, _)| *part).collect()
    }

    /// Takes over from another process. Fails if a part is missing that the other process expected to run.
    fn resume(&mut self, parts: &[Part], unsettled: &[Part], seen: &Inspection, now: Instant) -> Result<(), Trouble> {
        if let Some(missing) = parts.iter().find(|part| seen.process(**part).is_none() && !unsettled.contains(part)) {
            return Err(Trouble::Died(*missing));
        }
        self.booted(parts, seen, now);
        unsettled.iter().for_each(|part| self.excuse(*part, now));
        Ok(())
    }

    /// While an upgrade replaces them, any part but the container runtime may come and go.
    pub(super) fn suspend(&mut self) {
        self.expected.retain(|part, _| *part == Part::Containerd);
    }

    fn review(&mut self, inspection: &Inspection, now: Instant) -> Option<Trouble> {
        self.inspected = Some(now);
        for (&part, expected) in &mut self.expected {
            let process = inspection.process(part);
            if process.is_some_and(|process| process.frozen) {
                return Some(Trouble::Frozen(part));
            }
            match (*expected, process.map(|process| process.id)) {
                (Expected::Steady(_), None) => return Some(Trouble::Died(part)),
                (Expected::Steady(booted), Some(seen)) if seen != booted => return Some(Trouble::Restarted(part)),
                (Expected::Returning { last_seen, .. }, seen) if seen != last_seen => {
                    *expected = Expected::Returning { last_seen: seen, since: now };
                }
                (Expected::Returning { since, .. }, Some(seen)) if now - since >= SETTLING.get() => {
                    *expected = Expected::Steady(seen);
                }
                (Expected::Returning { since, .. }, None) if now - since >= LONGEST_ABSENCE.get() => {
                    return Some(Trouble::NotBack(part));
                }
                (Expected::Steady(_) | Expected::Returning { .. }, _) => {}
            }
        }
        None
    }
}

impl Node {
    fn parts(&self) -> Vec<Part> {
        Part::ALL.into_iter().filter(|part| *part != Part::Proxy || self.proxy.is_some()).collect()
    }

    /// Ends a boot: from here on, the node has to keep the processes that it has now, but for those `unsettled`.
    pub(super) async fn mark_running(&self, unsettled: &[Part]) -> Result<()> {
        let inspection = self.inspect().await?;
        let (mut health, now) = (lock(&self.health), Instant::now());
        health.booted(&self.parts(), &inspection, now);
        for part in self.parts().into_iter().filter(|part| unsettled.contains(part)) {
            health.excuse(part, now);
        }
        *lock(&self.power) = Power::Running;
        Ok(())
    }

    /// Begins to watch a node that another process has booted. Every part but those `unsettled` has to be there.
    pub(super) async fn resume_watching(&self, unsettled: &[Part]) -> Result<()> {
        self.check_container().await?;
        let inspection = self.inspect().await?;
        let resumed = lock(&self.health).resume(&self.parts(), unsettled, &inspection, Instant::now());
        resumed.map_err(|trouble| self.explain(trouble))?;
        *lock(&self.power) = Power::Running;
        Ok(())
    }

    /// Fails if the container is down, and after a look inside also on a part in trouble or a full disk.
    pub async fn check_health(&self, depth: HealthCheckDepth) -> Result<()> {
        let Some(boot) = self.current_boot() else { return Ok(()) };
        let due = lock(&self.health).inspected.is_none_or(|last| last.elapsed() >= INSPECTION_PERIOD);
        let mut result = self.check_container().await;
        if result.is_ok() && (depth == HealthCheckDepth::Inside || due) {
            result = self.check_inside(boot).await;
        }
        // The scenario may have stopped or destroyed the node meanwhile.
        if self.current_boot() == Some(boot) { result } else { Ok(()) }
    }

    fn current_boot(&self) -> Option<u32> {
        let boots = lock(&self.health).boots;
        (self.power() == Power::Running).then_some(boots)
    }

    async fn check_container(&self) -> Result<()> {
        match self.container.trouble().await? {
            Some(trouble) => Err(Error::environment(format!("node {} {trouble} during the run", self.container.name))),
            None => Ok(()),
        }
    }

    async fn check_inside(&self, boot: u32) -> Result<()> {
        let mut inspection = self.inspect().await?;
        if inspection.processes.iter().any(|process| process.frozen) {
            tokio::time::sleep(BRIEF_FREEZE).await;
            inspection = self.inspect().await?;
        }
        // First, because a full disk is what ends etcd.
        if let Some(kib) = inspection.free_kib.iter().find(|kib| **kib < MIN_FREE_KIB) {
            return Err(Error::environment(format!(
                "the disk of node {} is full ({kib} KiB free). Free space where Docker keeps its volumes",
                self.container.name
            )));
        }
        if self.current_boot() != Some(boot) {
            return Ok(());
        }
        let trouble = lock(&self.health).review(&inspection, Instant::now());
        trouble.map_or(Ok(()), |trouble| Err(self.explain(trouble)))
    }

    /// Runs `script` with `argument` as its `$1`. No inspection falls into that time.
    pub(super) async fn with_etcd_frozen(&self, script: &str, argument: &str) -> Result<()> {
        let inspection = self.inspect().await?;
        let etcd = inspection.process(Part::Etcd).ok_or_else(|| self.explain(Trouble::Died(Part::Etcd)))?;
        let script = format!("trap 'kill -CONT {0}' EXIT; kill -STOP {0}\n{script}", etcd.id.pid);
        let _turn = self.inspecting.lock().await;
        self.container.shell(&script, &[argument]).await?;
        Ok(())
    }

    /// Tries again, because a busy engine can fail a command in a node that is well.
    async fn inspect(&self) -> Result<Inspection> {
        let _turn = self.inspecting.lock().await;
        let names = Part::ALL.map(Part::process_name);
        let mut cause = String::new();
        for _ in 0..INSPECTION_TRIES {
            let command = self.container.shell(include_str!("scripts/health.sh"), &names);
            cause = match tokio::time::timeout(INSPECTION_TIMEOUT.get(), command).await {
                Ok(Ok(output)) => return Ok(Inspection::parse(&output)),
                Ok(Err(error)) => with_causes(&error),
                Err(_) => format!("no answer within {INSPECTION_TIMEOUT}"),
            };
            self.check_container().await?;
        }
        Err(Error::environment(format!(
            "cannot tell whether node {} is well: {cause}. Check the machine with `hubspoke doctor`",
            self.container.name
        )))
    }

    fn explain(&self, trouble: Trouble) -> Error {
        let (part, what) = match trouble {
            Trouble::Died(part) => (part, "died during the run"),
            Trouble::Restarted(part) => (part, "was restarted during the run"),
            Trouble::Frozen(part) => (part, "is frozen"),
            Trouble::NotBack(part) => (part, "did not come back after a `kill`, a `start` or an `upgrade`"),
        };
        let (program, node) = (part.program(), &self.container.name);
        let log = match part {
            Part::Containerd | Part::Kubelet => {
                format!("run with --keep, then `docker exec NODE journalctl -u {program}`")
            }
            _ => "look under `logs` in the evidence".into(),
        };
        Error::environment(format!(
            "{program} on node {node} {what}, so the cluster can give no verdict. \
             Check the machine with `hubspoke doctor`, and run again. For its log, {log}"
        ))
    }
}

#[cfg(test)]
#[path = "health_tests.rs"]
mod tests;
