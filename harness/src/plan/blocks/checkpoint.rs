//! `checkpoint` marks a point from which a later run can start. Planning it checks that every earlier step can be
//! skipped.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Block;
use crate::actions::{Changes, Effects, Role, Skip};
use crate::cluster::faults::Faults;
use crate::error::{Error, Result};
use crate::plan::builder::StepBuilder;
use crate::plan::{PlannedCheckpoint, StepKind};
use crate::spec::{KubernetesComponent, Topology, check_name};

/// Twice as long as a checkpoint is stored.
const SAFE_LIFETIME: SignedDuration = SignedDuration::from_hours(48);
const LIFETIME_FLAGS: [(KubernetesComponent, &str); 2] = [
    (KubernetesComponent::ControllerManager, "cluster-signing-duration"),
    (KubernetesComponent::ApiServer, "service-account-max-token-expiration"),
];

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Checkpoint(String);

impl Block for Checkpoint {
    fn subject(&self) -> String {
        self.0.clone()
    }

    fn effects(&self) -> Effects {
        Effects::new(Role::Support, Changes::Nothing, Skip::Allowed)
    }

    fn build(&self, step: &mut StepBuilder) -> Result<StepKind> {
        let (name, body) = (&self.0, &step.body);
        check_name(name, "checkpoint", body)?;
        if !step.id.is_top() {
            return Err(body.error("a checkpoint is one of the scenario's own steps, and not inside another"));
        }
        let Some(state) = step.tree.state.as_mut().filter(|_| step.runtime_values.is_empty()) else {
            return Err(body.error("a checkpoint cannot depend on a value that only the run will know"));
        };
        if let Some(message) = &state.checkpoint_error {
            return Err(Error::input(format!("{message} (checkpoint `{name}`, {})", body.place())));
        }
        if let Some(path) = state.paths.iter().find(|path| !path.exists()) {
            return Err(body.error(format!("a step before it reads {}, which does not exist", path.display())));
        }
        if state.clusters.faults != Faults::default() {
            return Err(body.error("a fault is active here; lift it first, or move the checkpoint before it"));
        }
        if let Some((cluster, flag)) = flag_for_short_lifetimes(&step.tree.inputs.topology) {
            return Err(body.error(format!(
                "the credentials that {cluster} issues could expire while the checkpoint is stored; remove the checkpoint, \
                 or set {flag} to 48h or more"
            )));
        }
        let checkpoints = &mut step.tree.needs.checkpoints;
        if checkpoints.iter().any(|earlier| earlier.name == *name) {
            return Err(body.error(format!("another checkpoint is already named `{name}`")));
        }
        checkpoints.push(PlannedCheckpoint { name: name.clone(), step: step.id.clone() });

        // A log check can no longer count from an earlier step.
        let own_name = step.scope.named.iter().find(|(_, id)| **id == step.id).map(|(name, _)| name);
        let earlier = std::mem::replace(&mut state.steps.visible, own_name.into_iter().collect());
        state.before_checkpoint.extend(earlier.into_iter().filter(|name| Some(name) != own_name));
        Ok(StepKind::Checkpoint)
    }
}

/// A cluster that issues short-lived certificates or tokens, with the flag that makes it do so.
fn flag_for_short_lifetimes(topology: &Topology) -> Option<(&String, &'static str)> {
    let is_short = |lifetime: &str| !lifetime.parse().is_ok_and(|time: SignedDuration| time >= SAFE_LIFETIME);
    topology.iter().find_map(|(cluster, provider)| {
        let settings = provider.settings()?;
        let (_, flag) = LIFETIME_FLAGS
            .into_iter()
            .find(|(component, flag)| settings.flag(*component, flag).is_some_and(is_short))?;
        Some((cluster, flag))
    })
}
