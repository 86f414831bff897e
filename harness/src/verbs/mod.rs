//! The verbs. Each has its file, which says how it is written, how it is planned and how it is carried out.
//!
//! This is where `plan` and `runner` meet. They know a verb only as a [`Verb`] and an [`Action`], and a verb knows them
//! only as a [`Planning`] and a [`Turn`]. Doc comments on a verb's keys become the descriptions in the JSON Schema.

mod apply;
mod approve;
mod attempt;
mod backup;
mod checkpoint;
mod delete;
mod faults;
mod fleet;
mod helm;
mod import;
mod inject;
mod install;
mod judge;
mod kill;
mod kubeconfig;
mod load;
mod measure;
mod parallel;
mod patch;
mod repeat;
mod rotate;
mod run;
mod save;
pub mod schema;
mod settle;
#[cfg(test)]
mod tests;
mod upgrade;
mod upload;
mod wait;
mod writes;

use std::any::Any;
use std::collections::HashMap;

use async_trait::async_trait;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::env::faults::{Destroyed, Outage, Partition, Stopped};
use crate::error::Result;
use crate::plan::{Expander, Leaves, Planning, Vet};
use crate::runner::Turn;
use crate::spec::{Check, Judge, Located, Rule};
use faults::{Inject, Lift};

pub const VERBS: &[Entry] = &[
    verb::<apply::Apply>("apply", "Creates or updates objects, by server-side apply."),
    verb::<patch::Patch>("patch", "Merge-patches one object."),
    verb::<delete::Delete>("delete", "Deletes objects."),
    verb::<run::RunCommand>("run", "Runs a command on the host, beside the file, with KUBECONFIG set."),
    verb::<install::Install>("install", "Installs a component of the stack."),
    verb::<import::Import>("import", "Joins a cluster to a hub."),
    verb::<import::Detach>("detach", "Undoes an import."),
    verb::<fleet::Fleet>("fleet", "Joins virtual spokes to a hub."),
    verb::<Inject<Destroyed>>("destroy", "Removes a cluster with its data."),
    verb::<backup::Create>(
        "create",
        "Boots a destroyed cluster at the same address: empty and with new certificate authorities, or from a backup.",
    ),
    verb::<backup::Backup>("backup", "Copies a cluster's data and certificate authorities."),
    verb::<Inject<Stopped>>("stop", "Cuts a cluster's power."),
    verb::<Lift<Stopped>>("start", "Starts a stopped cluster: same address, same data."),
    verb::<Inject<Partition>>("partition", "Cuts all traffic between two clusters."),
    verb::<Lift<Partition>>("heal", "Ends a partition."),
    verb::<Inject<Outage>>("outage", "Makes the API server unreachable while pods live on."),
    verb::<Lift<Outage>>("restore", "Ends an outage."),
    verb::<upgrade::Upgrade>("upgrade", "Upgrades Kubernetes in place, with the API outage that this causes."),
    verb::<rotate::Rotate>("rotate", "Replaces a certificate authority."),
    verb::<kill::Kill>("kill", "Kills the processes of pods. The Pod objects stay."),
    verb::<Rule>("inject", "Fails or delays some requests of a client, or holds its watches."),
    verb::<inject::LiftRule>("lift", "Ends a rule of `inject`. One that never fired fails the run."),
    verb::<save::Save>("save", "Reads a value from an object, for later steps."),
    verb::<checkpoint::Checkpoint>(
        "checkpoint",
        "With --checkpoints, saves all clusters. A later run with the same inputs up to here starts from them.",
    ),
    verb::<repeat::Repeat>("repeat", "Runs steps several times."),
    verb::<parallel::Parallel>("parallel", "Runs lists of steps side by side."),
    verb::<wait::Eventually>("eventually", "Waits until the check is true."),
    verb::<wait::Holds>("holds", "The check is true the whole time."),
    verb::<wait::Never>("never", "The check is false the whole time."),
    verb::<settle::Settle>("settle", "Waits until the clusters are at rest, and goes on if they never are."),
    verb::<wait::Watch>("watch", "Records in the background each time the check turns true."),
    verb::<Judge>("judge", "Says whether the bug is there."),
    verb::<attempt::Attempt>("attempt", "Judges by steps: the bug is there if one of them fails."),
    verb::<measure::Measure>(
        "measure",
        "Times objects through stages, and counts requests, from here to the end of the run.",
    ),
    verb::<load::Load>("load", "Loads images into a cluster whose own steps do not name them."),
    verb::<upload::Upload>("upload", "Stores directories in a ConfigMap, as `files.tar.gz`."),
    verb::<helm::Helm>("helm", "Installs or upgrades a Helm release."),
    verb::<kubeconfig::Kubeconfig>("kubeconfig", "Makes a kubeconfig for a ServiceAccount, for later steps."),
    verb::<approve::Approve>(
        "approve",
        "Approves matching certificate signing requests, from here to the end of the run.",
    ),
];

/// What is written under a verb's name.
pub trait Verb {
    /// What it is decoded from: `body`, with each `${...}` replaced.
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value>
    where
        Self: Sized,
    {
        expander.body(body, None)
    }

    /// Those that it acts on or looks at. Images that the step names are loaded into the first.
    fn clusters(&self) -> Vec<&str>;

    /// What follows the verb in the title of a step that has no name.
    fn subject(&self) -> String {
        self.clusters().join(" and ")
    }

    fn checks(&self) -> Vec<&Check> {
        Vec::new()
    }

    /// A fault or its inverse. It needs a kind node, and a `parallel` does not cut it short.
    fn is_fault(&self) -> bool {
        false
    }

    /// Whether it can show a bug by failing. An `attempt` needs one such step.
    fn makes_a_claim(&self) -> bool {
        !self.is_fault() && (self.leaves() != Leaves::Nothing || !self.checks().is_empty())
    }

    /// Not counting the steps inside it. `--reuse` goes by it.
    fn leaves(&self) -> Leaves {
        if self.checks().is_empty() { Leaves::Changes } else { Leaves::Nothing }
    }

    /// Refuses what is wrong even in a step whose `when` is false.
    fn vet(&mut self, _: &mut Vet) -> Result<(), String> {
        Ok(())
    }

    /// For a step that is on. A verb that needs nothing more is its own action.
    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>>;
}

/// A step that is ready to be carried out, as often as its plan is played.
#[async_trait]
pub trait Action: Any + Send + Sync {
    /// Returns what there is to say about a step that worked.
    async fn run(&self, turn: &Turn) -> Result<String>;

    /// In place of `run`, where an earlier run has played the step on these clusters. It starts again what ended with
    /// that run. The values that the step saved are back already.
    async fn resume(&self, _: &Turn) -> Result<()> {
        Ok(())
    }
}

pub struct Entry {
    pub name: &'static str,
    about: &'static str,
    schema: fn(&mut SchemaGenerator) -> Schema,
    read: fn(&Located, &str, &mut Expander) -> Result<Read>,
}

pub struct Read {
    pub verb: Box<dyn Verb>,
    /// What it was decoded from.
    pub expanded: Value,
}

const fn verb<V: Verb + DeserializeOwned + JsonSchema + 'static>(name: &'static str, about: &'static str) -> Entry {
    Entry { name, about, schema: SchemaGenerator::subschema_for::<V>, read: read::<V> }
}

fn read<V: Verb + DeserializeOwned + 'static>(step: &Located, name: &str, expander: &mut Expander) -> Result<Read> {
    // Decoded under its name, so that a mistake in the body as a whole names the verb.
    let expanded = json!({name: V::expand(&step.at(name), expander)?});
    let decoded: HashMap<String, V> = step.decode(expanded.clone())?;
    let verb = decoded.into_values().next().ok_or_else(|| step.error("this step has no verb"))?;
    Ok(Read { verb: Box::new(verb), expanded })
}

impl Entry {
    pub fn read(&self, step: &Located, expander: &mut Expander) -> Result<Read> {
        (self.read)(step, self.name, expander)
    }
}
