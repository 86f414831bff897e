//! Checks that a node still runs the processes that it booted with. If it does not, nothing that is observed in its
//! cluster is evidence of a bug.
//!
//! The check looks at the identity and state of processes and never at their response times, so high load cannot fail
//! it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::proxy::PROXY;
use super::{Node, NodeRole, Power};
use crate::error::{Error, Result, with_causes};
use crate::host::lock;
use crate::time_limits::Limit;

const MIN_FREE_KIB: u64 = 32 << 10;
const INSPECTION_PERIOD: Duration = Duration::from_secs(10);
const INSPECTION_TIMEOUT: Limit = Limit::seconds(60);
const INSPECTION_TRIES: u32 = 3;
/// The container runtime freezes a cgroup for a moment to change its limits.
const BRIEF_FREEZE: Duration = Duration::from_secs(1);
/// A component that starts before its dependency exits within this time, and is restarted.
const SETTLE_TIME: Limit = Limit::seconds(60);
const RESTART_TIMEOUT: Limit = Limit::seconds(180);

/// Whether a health check inspects the processes and disks inside a node, which needs an exec. The state of the node's
/// container is always checked.
#[derive(Clone, Copy, PartialEq)]
pub enum HealthCheckDepth {
    /// Inspect the node only if the last inspection was at least [`INSPECTION_PERIOD`] ago.
    InsideIfDue,
    Inside,
}

/// A process that a cluster needs in order to work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(super) enum NodeComponent {
    // Each component comes before those that depend on it, so that the first unhealthy one is the root cause.
    Containerd,
    Kubelet,
    Etcd,
    ApiServer,
    Proxy,
    ControllerManager,
    Scheduler,
}

impl NodeComponent {
    pub(super) const ALL: [Self; 7] = [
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

    /// The component that runs in a pod, if any. The kubelet names a static pod after its manifest and its node.
    pub(super) fn of_pod(namespace: &str, pod: &str, node: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|component| namespace == "kube-system" && pod == format!("{}-{node}", component.program()))
    }
}

/// Identifies a process. A PID can be reused, but not with the same start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ProcessId {
    start_tick: u64,
    pid: u32,
}

struct NodeProcess {
    component: NodeComponent,
    id: ProcessId,
    frozen: bool,
}

/// The parsed output of `health.sh`.
#[derive(Default)]
struct NodeInspection {
    processes: Vec<NodeProcess>,
    free_kib: Vec<u64>,
}

impl NodeInspection {
    fn parse(output: &str) -> Self {
        let mut inspection = Self::default();
        for line in output.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                // States Z and X mean that the process has exited, and its parent has not reaped it yet.
                ["process", _, "Z" | "X", ..] => {}
                ["process", name, state, pid, start_tick] => {
                    let component = NodeComponent::ALL.into_iter().find(|component| component.process_name() == name);
                    if let (Some(component), Ok(pid), Ok(start_tick)) = (component, pid.parse(), start_tick.parse()) {
                        let id = ProcessId { start_tick, pid };
                        inspection.processes.push(NodeProcess { component, id, frozen: state == "T" });
                    }
                }
                ["free", kib] => inspection.free_kib.extend(kib.parse::<u64>()),
                _ => {}
            }
        }
        inspection
    }

    /// The oldest process with the component's name, because a forked child has its parent's name until it calls exec.
    fn process(&self, component: NodeComponent) -> Option<&NodeProcess> {
        self.processes.iter().filter(|process| process.component == component).min_by_key(|process| process.id)
    }
}

#[derive(Clone, Copy, Debug)]
enum ExpectedProcess {
    /// This exact process must keep running.
    Steady(ProcessId),
    /// The scenario has killed the process, which may need several restarts to recover.
    Restarting { last_seen: Option<ProcessId>, since: Instant },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum HealthProblem {
    Died(NodeComponent),
    Restarted(NodeComponent),
    Frozen(NodeComponent),
    NotRecovered(NodeComponent),
}

/// The expected state of each component of a node.
#[derive(Default)]
pub(super) struct NodeHealth {
    expected: BTreeMap<NodeComponent, ExpectedProcess>,
    /// Counts the boots, so that an inspection from one boot is not compared with the next boot's processes.
    boots: u32,
    inspected: Option<Instant>,
}

impl NodeHealth {
    fn booted(&mut self, components: &[NodeComponent], inspection: &NodeInspection, now: Instant) {
        for &component in components {
            match inspection.process(component) {
                Some(process) => {
                    self.expected.insert(component, ExpectedProcess::Steady(process.id));
                }
                None => self.allow_restart(component, now),
            }
        }
        self.boots += 1;
        self.inspected = Some(now);
    }

    pub(super) fn allow_restart(&mut self, component: NodeComponent, now: Instant) {
        self.expected.insert(component, ExpectedProcess::Restarting { last_seen: None, since: now });
    }

    /// The components that may still restart because of a fault in the scenario.
    pub(super) fn unsettled(&self) -> Vec<NodeComponent> {
        let restarting =
            self.expected.iter().filter(|(_, expected)| matches!(expected, ExpectedProcess::Restarting { .. }));
        restarting.map(|(component, _)| *component).collect()
    }

    /// Takes over from another hubspoke process. Fails if a component is missing that the other process expected to be
    /// running.
    fn resume(
        &mut self,
        components: &[NodeComponent],
        unsettled: &[NodeComponent],
        seen: &NodeInspection,
        now: Instant,
    ) -> Result<(), HealthProblem> {
        if let Some(missing) =
            components.iter().find(|component| seen.process(**component).is_none() && !unsettled.contains(component))
        {
            return Err(HealthProblem::Died(*missing));
        }
        self.booted(components, seen, now);
        unsettled.iter().for_each(|component| self.allow_restart(*component, now));
        Ok(())
    }

    /// Stops checking every component except the container runtime, while an upgrade replaces them.
    pub(super) fn suspend(&mut self) {
        self.expected.retain(|component, _| *component == NodeComponent::Containerd);
    }

    fn find_problem(&mut self, inspection: &NodeInspection, now: Instant) -> Option<HealthProblem> {
        self.inspected = Some(now);
        for (&component, expected) in &mut self.expected {
            let process = inspection.process(component);
            if process.is_some_and(|process| process.frozen) {
                return Some(HealthProblem::Frozen(component));
            }
            match (*expected, process.map(|process| process.id)) {
                (ExpectedProcess::Steady(_), None) => return Some(HealthProblem::Died(component)),
                (ExpectedProcess::Steady(booted), Some(seen)) if seen != booted => {
                    return Some(HealthProblem::Restarted(component));
                }
                (ExpectedProcess::Restarting { last_seen, .. }, seen) if seen != last_seen => {
                    *expected = ExpectedProcess::Restarting { last_seen: seen, since: now };
                }
                (ExpectedProcess::Restarting { since, .. }, Some(seen)) if now - since >= SETTLE_TIME.get() => {
                    *expected = ExpectedProcess::Steady(seen);
                }
                (ExpectedProcess::Restarting { since, .. }, None) if now - since >= RESTART_TIMEOUT.get() => {
                    return Some(HealthProblem::NotRecovered(component));
                }
                (ExpectedProcess::Steady(_) | ExpectedProcess::Restarting { .. }, _) => {}
            }
        }
        None
    }
}

impl Node {
    fn components(&self) -> Vec<NodeComponent> {
        use NodeComponent::*;
        let mut components = match self.role {
            NodeRole::ControlPlane => vec![Containerd, Kubelet, Etcd, ApiServer, ControllerManager, Scheduler],
            NodeRole::ApiOnly => vec![Containerd, Etcd, ApiServer, ControllerManager],
            NodeRole::Worker(_) => vec![Containerd, Kubelet],
        };
        components.extend(self.proxy.is_some().then_some(Proxy));
        components.sort();
        components
    }

    /// Completes a boot. From now on, every component except those in `unsettled` must keep its current process.
    pub(super) async fn mark_running(&self, unsettled: &[NodeComponent]) -> Result<()> {
        let inspection = self.inspect().await?;
        let (mut health, now) = (lock(&self.health), Instant::now());
        health.booted(&self.components(), &inspection, now);
        for component in self.components().into_iter().filter(|component| unsettled.contains(component)) {
            health.allow_restart(component, now);
        }
        *lock(&self.power) = Power::Running;
        Ok(())
    }

    /// Starts to monitor a node that another hubspoke process booted. Every component except those in `unsettled` must
    /// be running.
    pub(super) async fn resume_health_checks(&self, unsettled: &[NodeComponent]) -> Result<()> {
        self.check_container().await?;
        let inspection = self.inspect().await?;
        let resumed = lock(&self.health).resume(&self.components(), unsettled, &inspection, Instant::now());
        resumed.map_err(|problem| self.problem_error(problem))?;
        *lock(&self.power) = Power::Running;
        Ok(())
    }

    /// Fails if the container is down. If the node is inspected, it also fails for an unhealthy component or a full
    /// disk.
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
        match self.container.down_reason().await? {
            Some(reason) => Err(Error::environment(format!("node {} {reason} during the run", self.container.name))),
            None => Ok(()),
        }
    }

    async fn check_inside(&self, boot: u32) -> Result<()> {
        let mut inspection = self.inspect().await?;
        if inspection.processes.iter().any(|process| process.frozen) {
            tokio::time::sleep(BRIEF_FREEZE).await;
            inspection = self.inspect().await?;
        }
        // The disk is checked first, because a full disk makes etcd exit.
        if let Some(kib) = inspection.free_kib.iter().find(|kib| **kib < MIN_FREE_KIB) {
            return Err(Error::environment(format!(
                "the disk of node {} is full ({kib} KiB free). Free space where Docker keeps its volumes",
                self.container.name
            )));
        }
        if self.current_boot() != Some(boot) {
            return Ok(());
        }
        let problem = lock(&self.health).find_problem(&inspection, Instant::now());
        problem.map_or(Ok(()), |problem| Err(self.problem_error(problem)))
    }

    /// Runs `script`, with `argument` as `$1`, while etcd is stopped by SIGSTOP. Health inspections wait until it ends.
    pub(super) async fn with_etcd_frozen(&self, script: &str, argument: &str) -> Result<()> {
        let inspection = self.inspect().await?;
        let etcd = inspection
            .process(NodeComponent::Etcd)
            .ok_or_else(|| self.problem_error(HealthProblem::Died(NodeComponent::Etcd)))?;
        let script = format!("trap 'kill -CONT {0}' EXIT; kill -STOP {0}\n{script}", etcd.id.pid);
        let _guard = self.inspecting.lock().await;
        self.container.shell(&script, &[argument]).await?;
        Ok(())
    }

    /// Retries, because a busy engine can fail an exec in a healthy node.
    async fn inspect(&self) -> Result<NodeInspection> {
        let _guard = self.inspecting.lock().await;
        let names = NodeComponent::ALL.map(NodeComponent::process_name);
        let mut cause = String::new();
        for _ in 0..INSPECTION_TRIES {
            let command = self.container.shell(include_str!("scripts/health.sh"), &names);
            cause = match tokio::time::timeout(INSPECTION_TIMEOUT.get(), command).await {
                Ok(Ok(output)) => return Ok(NodeInspection::parse(&output)),
                Ok(Err(error)) => with_causes(&error),
                Err(_) => format!("no response within {INSPECTION_TIMEOUT}"),
            };
            self.check_container().await?;
        }
        Err(Error::environment(format!(
            "cannot tell whether node {} is healthy: {cause}. Check the machine with `hubspoke doctor`",
            self.container.name
        )))
    }

    fn problem_error(&self, problem: HealthProblem) -> Error {
        let (component, what) = match problem {
            HealthProblem::Died(component) => (component, "died during the run"),
            HealthProblem::Restarted(component) => (component, "was restarted during the run"),
            HealthProblem::Frozen(component) => (component, "is frozen"),
            HealthProblem::NotRecovered(component) => {
                (component, "did not come back after a `kill`, a `start` or an `upgrade`")
            }
        };
        let (program, node) = (component.program(), &self.container.name);
        let log = match component {
            NodeComponent::Containerd | NodeComponent::Kubelet => {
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
