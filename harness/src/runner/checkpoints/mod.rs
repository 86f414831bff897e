//! `checkpoint`: with `--checkpoints`, the first run saves its clusters there, and later ones with the same inputs start from them.

mod key;
mod ready;
mod store;

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub use ready::Ready;
pub use store::Store;

use super::images::Ran;
use super::{Images, Past, Runner, Start, Supplies};
use crate::engine::archive::Archive;
use crate::env::node_image::NodeImage;
use crate::env::{Environment, Scrutiny, State};
use crate::error::{Context, Result};
use crate::events::{Emitter, Event, Secrets, StepId};
use crate::host::{self, blocking, lock};
use crate::plan::{Basis, Checkpoint, Plan};
use key::{Surroundings, key};

/// Beside the archives of the clusters.
const FILE: &str = "checkpoint.json";

/// All that a run has at a checkpoint.
#[derive(Deserialize, Serialize)]
struct Saved {
    state: State,
    past: Past,
    ran: Ran,
    /// Those that the steps before it have given.
    warnings: Vec<String>,
    /// What they have shown to be secret. It may be gone from the clusters, and still be in a saved value or a log.
    secrets: Secrets,
}

/// Those of one run. By default it has none to save or to start from.
#[derive(Default)]
pub struct Checkpoints {
    /// Each with the key that it had as the run began.
    keyed: Vec<(Checkpoint, String)>,
    node_images: IndexMap<String, NodeImage>,
    proxies: IndexMap<String, Archive>,
    restored: Option<Restored>,
    /// Whether its clusters were [`Ready`].
    is_restored_ahead: bool,
    /// Set when the run is past the last one.
    pub passed: CancellationToken,
    /// How many of the run's warnings are about the file, and not from a step.
    warnings_of_plan: usize,
}

/// The checkpoint that a run starts from.
struct Restored {
    checkpoint: Checkpoint,
    saved: Saved,
    /// The run's own copy of its files.
    dir: PathBuf,
}

/// `None` if a run would use the checkpoints that it has.
fn why_unused(basis: &Basis) -> Option<&'static str> {
    if !basis.options.checkpoints {
        Some("the run has no --checkpoints")
    } else if basis.options.reuse.is_some() {
        Some("the clusters are reused")
    } else if basis.topology.keys().any(|cluster| basis.is_existing(cluster)) {
        Some("an existing cluster cannot be saved")
    } else {
        None
    }
}

pub fn are_used_by(plan: &Plan) -> bool {
    !plan.needs.checkpoints.is_empty() && why_unused(&plan.basis).is_none()
}

impl Checkpoints {
    pub fn are_in_use(&self) -> bool {
        !self.keyed.is_empty()
    }

    /// Looks for the latest one that is stored. No cluster of `env` has booted.
    pub async fn find(plan: &Plan, env: &Environment, images: &Images) -> Result<Self> {
        let mut found = Self::default();
        if !are_used_by(plan) {
            return Ok(found);
        }
        for cluster in env.clusters() {
            let node = cluster.node()?;
            found.node_images.insert(cluster.name.clone(), node.image());
            found.proxies.extend(node.proxy.clone().map(|proxy| (cluster.name.clone(), proxy)));
        }
        let surroundings =
            Surroundings { basis: &plan.basis, images, node_images: &found.node_images, proxies: &found.proxies };
        for checkpoint in &plan.needs.checkpoints {
            found.keyed.push((checkpoint.clone(), key(checkpoint, &surroundings)?));
        }
        for (checkpoint, key) in found.keyed.iter().rev() {
            found.restored = Restored::fetch(checkpoint, key, env).await?;
            if found.restored.is_some() {
                break;
            }
        }
        Ok(found)
    }

    /// From the checkpoint if there is one, and else anew.
    pub async fn boot(&self, env: &Environment, events: &Emitter) -> Result<()> {
        match &self.restored {
            Some(restored) if !self.is_restored_ahead => restored.boot(env, events).await,
            _ => env.boot(events).await,
        }
    }

    fn have_same_keys(&self, plan: &Plan, Supplies { images, node_images, proxies, .. }: &Supplies) -> Result<bool> {
        let surroundings = Surroundings { basis: &plan.basis, images, node_images, proxies };
        for (checkpoint, first_key) in &self.keyed {
            if key(checkpoint, &surroundings)? != *first_key {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Takes over what the run that saved the checkpoint knew there.
    pub fn into_start(mut self, images: &Images, events: &Emitter) -> Start {
        self.warnings_of_plan = events.warnings().len();
        let Some(Restored { checkpoint, saved, .. }) = &self.restored else {
            return Start { checkpoints: self, ..Start::default() };
        };
        events.redactor.learn_all(&saved.secrets);
        events.emit(Event::Restored { checkpoint: checkpoint.name.clone(), saved_at: saved.state.saved_at });
        for warning in &saved.warnings {
            events.warn(warning.clone());
        }
        images.note_earlier(saved.ran.clone());
        Start { after: checkpoint.step.top() - 1, past: saved.past.clone(), checkpoints: self, ..Start::default() }
    }
}

impl Restored {
    async fn boot(&self, env: &Environment, events: &Emitter) -> Result<()> {
        let cannot = format!(
            "cannot restore checkpoint `{}` (run without --checkpoints to play every step)",
            self.checkpoint.name
        );
        env.boot_from(&self.saved.state, &self.dir, events).await.map_err(|error| error.within(cannot))
    }

    async fn fetch(checkpoint: &Checkpoint, key: &str, env: &Environment) -> Result<Option<Self>> {
        let (store, dir) = (Store::open()?, env.sandbox.dir.join(format!("restored-{}", checkpoint.name)));
        let copy = {
            let (store, key, dir) = (store.clone(), key.to_owned(), dir.clone());
            move || store.copy(&key, &dir)
        };
        if !blocking(copy).await? {
            return Ok(None);
        }
        let text = std::fs::read(dir.join(FILE)).unwrap_or_default();
        match serde_json::from_slice::<Saved>(&text) {
            Ok(saved) if has_node_images(&saved.state, env).await? => {
                Ok(Some(Self { checkpoint: checkpoint.clone(), saved, dir }))
            }
            // It is in the way of the one that this run will save.
            _ => {
                store.remove(key);
                Ok(None)
            }
        }
    }
}

/// The key covers those that the clusters began with, and not those that an `upgrade` gave them.
async fn has_node_images(state: &State, env: &Environment) -> Result<bool> {
    for node in state.node_images() {
        if env.sandbox.engine.image(&node.image.id).await?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Runner {
    /// Returns what became of it.
    pub(super) async fn pass_checkpoint(&self, step: &StepId) -> Result<String> {
        let Checkpoints { keyed, restored, is_restored_ahead, passed, .. } = &self.checkpoints;
        let Some((checkpoint, key)) = keyed.iter().find(|(checkpoint, _)| checkpoint.step == *step) else {
            return Ok(format!("not saved: {}", why_unused(&self.basis).unwrap_or("only a scenario file is restored")));
        };
        let message = match restored {
            Some(Restored { checkpoint, saved, .. }) if checkpoint.step == *step => {
                let when = if *is_restored_ahead { " during the run before," } else { "" };
                format!("restored{when} as it was at {:.0}", saved.state.saved_at)
            }
            _ => match self.save_checkpoint(checkpoint, key).await? {
                Ok(bytes) => format!("saved, in {} MiB", bytes.div_ceil(1 << 20)),
                Err(cause) => format!("not saved: {cause}"),
            },
        };
        if keyed.last().is_some_and(|(last, _)| last.step == *step) {
            passed.cancel();
        }
        Ok(message)
    }

    /// Returns its size, or why it is not stored.
    async fn save_checkpoint(&self, checkpoint: &Checkpoint, first_key: &str) -> Result<Result<u64, String>> {
        let Checkpoints { node_images, proxies, warnings_of_plan, .. } = &self.checkpoints;
        let surroundings = Surroundings { basis: &self.basis, images: &self.images, node_images, proxies };
        if key(checkpoint, &surroundings)? != first_key {
            return Ok(Err("a file that it depends on has changed during this run".into()));
        }
        if let Err(doubt) = self.observer.check_doubts() {
            return Ok(Err(format!("a restored run would lose a doubt about an earlier check: {doubt}")));
        }
        self.check_health(Scrutiny::Inside).await?;

        // In the run's directory, which is removed however the run ends.
        let staged = tempfile::tempdir_in(&self.env.sandbox.dir).environment("cannot make room for a checkpoint")?;
        let state = self.env.save_state(staged.path()).await?;
        let past = lock(&self.past).for_checkpoint(self.env.id());
        let warnings = self.events.warnings().split_off(*warnings_of_plan);
        let saved = Saved { state, past, ran: self.images.ran(), warnings, secrets: self.events.redactor.secrets() };
        let text = serde_json::to_vec(&saved).environment("cannot write down a checkpoint")?;
        host::write_private(&staged.path().join(FILE), &text)?;
        let (store, key) = (Store::open()?, first_key.to_owned());
        blocking(move || store.add(&key, staged.path())).await
    }
}
