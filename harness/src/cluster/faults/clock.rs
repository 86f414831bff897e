//! Shifts the wall clock that the processes of some pods see. The clocks of the node and of the host never change.
//!
//! The program `hubspoke-clock` does the shifting in each node. `scripts/clock.sh` gives it the pods' processes.

use async_trait::async_trait;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::{Fault, FaultEffect, Faults};
use crate::cluster::{Environment, Node, Power};
use crate::docker::ContainerFile;
use crate::error::{Context, Error, Result};
use crate::host::{lock, sha256};
use crate::spec::LabelSelector;

pub const CLOCK_PROGRAM: &str = "hubspoke-clock";
const SCRIPT: &str = "/kind/hubspoke/clock.sh";

/// The pods of a namespace that have the given labels, now or later.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct SelectedPods {
    pub cluster: String,
    pub namespace: String,
    pub selector: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ClockShift {
    pub pods: SelectedPods,
    pub seconds: i64,
}

/// Shifts are compared only by their pods, because the step that lifts one does not repeat the offset.
impl Ord for ClockShift {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.pods.cmp(&other.pods)
    }
}

impl PartialOrd for ClockShift {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ClockShift {
    fn eq(&self, other: &Self) -> bool {
        self.pods == other.pods
    }
}

impl Eq for ClockShift {}

impl std::fmt::Display for SelectedPods {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "the pods `{}` in {} on {}", self.selector, self.namespace, self.cluster)
    }
}

impl SelectedPods {
    /// The filter that selects the pods' sandboxes in containerd. A node can evaluate it without its API server.
    pub fn containerd_filter(&self) -> Result<String> {
        let selector = LabelSelector::parse(&self.selector).map_err(Error::input)?;
        let unsupported = || Error::input("the `selector` of a clock shift takes only terms of the form `key=value`");
        let mut labels = selector.equalities().ok_or_else(unsupported)?;
        labels
            .extend([("io.kubernetes.pod.namespace", self.namespace.as_str()), ("io.cri-containerd.kind", "sandbox")]);
        Ok(Vec::from_iter(labels.iter().map(|(key, value)| format!("labels.{key:?}=={value:?}"))).join(","))
    }
}

impl ClockShift {
    /// Runs a command of `scripts/clock.sh` for this shift.
    async fn command(&self, node: &Node, command: &str, arguments: &[&str]) -> Result<String> {
        let id = sha256(self.pods.to_string());
        let arguments = [&[SCRIPT, command, &id[..12]], arguments].concat();
        match node.container.shell(r#"[ ! -e "$1" ] || sh "$@""#, &arguments).await {
            Ok(printed) => Ok(printed),
            // The scenario has stopped the node meanwhile.
            Err(_) if node.power() != Power::Running => Ok(String::new()),
            Err(error) => Err(error).inconclusive(format!("the clock of {} is not known to be shifted", self.pods)),
        }
    }

    /// Returns the number of processes that it has shifted on the node.
    async fn start_on(&self, env: &Environment, node: &Node) -> Result<usize> {
        let image = lock(&env.clock_image).clone();
        let image = image.ok_or_else(|| Error::environment(format!("the run has no image of {CLOCK_PROGRAM}")))?;
        node.load(std::slice::from_ref(&image)).await?;
        let unit =
            ContainerFile::new("/etc/systemd/system/hubspoke-clock@.service", include_str!("../scripts/clock.service"));
        node.container.upload(&[unit, ContainerFile::new(SCRIPT, include_str!("../scripts/clock.sh"))]).await?;
        let arguments = [&image.tag, &self.pods.containerd_filter()?, &self.seconds.to_string()];
        let printed = self.command(node, "start", &arguments.map(String::as_str)).await?;
        printed.trim().parse().environment("cannot read the number of shifted processes")
    }

    fn needs_all_nodes(&self, active: &Faults) -> Option<String> {
        let cluster = &self.pods.cluster;
        active.has_node_down(cluster).then(|| format!("at this point, a node of cluster {cluster} is not running"))
    }
}

#[async_trait]
impl FaultEffect for ClockShift {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.pods.cluster]
    }

    fn conflict(&self, active: &Faults) -> Option<String> {
        let is_shifted = || format!("the clock of {} is already shifted; `resetClock` it first", self.pods);
        active.has(self.clone()).then(is_shifted).or_else(|| self.needs_all_nodes(active))
    }

    fn inactive_message(&self) -> String {
        format!(
            "at this point, the clock of {} is not shifted; use the same namespace and selector as in `clock`",
            self.pods
        )
    }

    fn lift_conflict(&self, active: &Faults) -> Option<String> {
        self.needs_all_nodes(active)
    }

    /// A stopped node starts the shift again by itself, before its kubelet.
    fn outlives(&self, shutdown: &Fault) -> bool {
        shutdown.effect().power() == Power::Stopped
    }

    async fn inject(&self, env: &Environment) -> Result<()> {
        let architecture = &env.sandbox.engine.info.architecture;
        if architecture != "amd64" {
            return Err(Error::environment(format!("`clock` needs an amd64 engine, and this one runs {architecture}")));
        }
        let starts: Vec<_> =
            env.cluster(&self.pods.cluster)?.nodes().iter().map(|node| self.start_on(env, node)).collect();
        if try_join_all(starts).await?.iter().sum::<usize>() == 0 {
            return Err(Error::inconclusive(format!("none of {} is running, so no clock was shifted", self.pods)));
        }
        Ok(())
    }

    async fn lift(&self, env: &Environment) -> Result<()> {
        self.verify(env).await?;
        for node in env.cluster(&self.pods.cluster)?.nodes() {
            self.command(node, "stop", &[]).await?;
        }
        Ok(())
    }

    async fn verify(&self, env: &Environment) -> Result<()> {
        for node in env.cluster(&self.pods.cluster)?.running_nodes() {
            self.command(node, "verify", &[]).await?;
        }
        Ok(())
    }
}
