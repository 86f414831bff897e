//! The verbs that contain no other steps. Each has one line in [`ACTIONS`]. Related verbs share a file.
//!
//! An action knows nothing of the plan or the executor. It reads files through a [`PrepareContext`], describes itself
//! as [`Effects`], and reaches the clusters through a [`StepContext`]. The doc comments on its fields become the
//! descriptions in the JSON Schema.

mod apply;
mod approve;
mod backup;
mod certificate;
mod clock;
mod commit;
mod delete;
mod directory;
mod drain;
mod effects;
mod faults;
mod helm;
mod image_map;
mod inject;
mod judge;
mod kill;
mod kubeconfig;
mod load;
mod measure;
mod output;
mod patch;
mod prepare;
mod revision;
mod rotate;
mod run;
mod save;
mod settle;
mod upgrade;
mod upload;
mod verb;
mod wait;
mod writes;

use std::any::Any;

use async_trait::async_trait;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use apply::{ManifestObjects, source as manifest_source};
pub use certificate::client_configs;
pub use effects::{Changes, ClusterChange, Effects, Role, Skip, Waits, WatchName};
pub use helm::{RemoteChart, RequiredCharts};
pub use image_map::ImageMap;
pub use output::{Judgment, Output};
pub use prepare::{ManifestCache, PrepareContext, PrepareNotes};
pub use verb::{Verb, decode};
pub use wait::{UnmetCheck, wait_for};
#[cfg(test)]
pub use {apply::Apply, helm::Helm, run::RunCommand};

use crate::cluster::faults::{Destroyed, Outage, Partition, Stopped};
use crate::error::Result;
use crate::params::{Expander, Validator};
use crate::runtime::StepContext;
use crate::spec::{Judge, Located, Rule};
use faults::{Inject, Lift};

pub const ACTIONS: &[Verb<dyn Action>] = &[
    action::<apply::Apply>("apply", "Creates or updates objects, by server-side apply."),
    action::<patch::Patch>("patch", "Patches one object."),
    action::<delete::Delete>("delete", "Deletes objects."),
    action::<run::RunCommand>("run", "Runs a command on the host, in this file's directory, with KUBECONFIG set."),
    action::<Inject<Destroyed>>("destroy", "Removes a cluster with its data."),
    action::<backup::Create>(
        "create",
        "Boots a destroyed cluster at the same address: either empty and with new CAs, or from a backup.",
    ),
    action::<backup::BackupAction>("backup", "Copies a cluster's data and CAs."),
    action::<Inject<Stopped>>("stop", "Cuts the power of a cluster, or of one node."),
    action::<Lift<Stopped>>("start", "Starts a stopped cluster or node, with the same address and data."),
    action::<Inject<Partition>>("partition", "Cuts all traffic between two clusters or nodes."),
    action::<Lift<Partition>>("heal", "Ends a partition."),
    action::<drain::Drain>("drain", "Cordons a node and evicts its pods."),
    action::<drain::Uncordon>("uncordon", "Lets a drained node take pods again."),
    action::<clock::ShiftClock>("clock", "Shifts the wall clock of some pods, across their restarts."),
    action::<clock::ResetClock>("resetClock", "Ends a clock shift."),
    action::<Inject<Outage>>("outage", "Makes the API server unreachable while pods keep running."),
    action::<Lift<Outage>>("restore", "Ends an outage."),
    action::<upgrade::Upgrade>("upgrade", "Upgrades Kubernetes in place, with the API outage that this causes."),
    action::<rotate::Rotate>("rotate", "Replaces a cluster's serving CA or client CA."),
    action::<kill::Kill>("kill", "Kills the processes of pods. The Pod objects stay."),
    action::<Rule>("inject", "Fails or delays some requests of a client, or holds its watches."),
    action::<inject::LiftRule>("lift", "Removes a rule of `inject`. A rule that never fired fails the run."),
    action::<save::Save>("save", "Computes a value, or reads it from an object, for later steps."),
    action::<wait::EventuallyAction>("eventually", "Waits until the check is true."),
    action::<wait::Holds>("holds", "Asserts that the check is true for the whole period."),
    action::<wait::Never>("never", "Asserts that the check is false for the whole period."),
    action::<settle::Settle>("settle", "Waits until no object changes. Continues anyway after `atMost`."),
    action::<wait::WatchAction>("watch", "Records in the background each time the check turns true."),
    action::<Judge>("judge", "Decides whether the bug is reproduced."),
    action::<measure::Measure>(
        "measure",
        "Times objects through stages, and counts requests, from here to the end of the run.",
    ),
    action::<load::Load>("load", "Loads images into a cluster, if no other step on that cluster names them."),
    action::<upload::Upload>("upload", "Stores directories in a ConfigMap, as `files.tar.gz`."),
    action::<commit::Commit>("commit", "Commits files to a git repository that is served in a cluster."),
    action::<certificate::Certificate>(
        "certificate",
        "Creates a serving certificate for a webhook or an aggregated API.",
    ),
    action::<helm::Helm>("helm", "Installs or upgrades a Helm release."),
    action::<kubeconfig::Kubeconfig>("kubeconfig", "Creates a kubeconfig for a ServiceAccount, for later steps."),
    action::<approve::Approve>(
        "approve",
        "Approves matching certificate signing requests, from here to the end of the run.",
    ),
];

/// The body of a step, decoded from what is written under its verb. The methods are called in this order.
#[async_trait]
pub trait Action: Any + Send + Sync {
    /// Returns the value that the action is decoded from: `body`, with each `${...}` replaced.
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value>
    where
        Self: Sized,
    {
        expander.body(body, None)
    }

    /// Rejects what is wrong even in a step whose `when` is false. Every CEL expression has to pass through `validator`.
    fn validate(&mut self, _validator: &mut Validator) -> Result<()> {
        Ok(())
    }

    /// The words after the verb in the title of a step that has no name. By default, the step's clusters.
    fn subject(&self) -> String {
        self.effects().clusters.join(" and ")
    }

    /// Reads the files that the step needs. It is not called for a step whose `when` is false.
    fn prepare(&mut self, _context: &mut PrepareContext) -> Result<()> {
        Ok(())
    }

    /// What the step reads and changes, and whether a later run may skip it.
    fn effects(&self) -> Effects;

    /// Called each time that the plan is run.
    async fn run(&self, step: &StepContext) -> Result<Output>;
}

const fn action<A: Action + DeserializeOwned + JsonSchema>(
    name: &'static str,
    about: &'static str,
) -> Verb<dyn Action> {
    Verb {
        name,
        about,
        schema: SchemaGenerator::subschema_for::<A>,
        expand: A::expand,
        decode: |step, expanded| Ok(Box::new(decode::<A>(step, expanded)?)),
    }
}
