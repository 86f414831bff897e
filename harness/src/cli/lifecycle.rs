//! Implements the commands that prepare images and clean up after runs: `prepare`, `down` and `clean`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::print_line;
use crate::docker::Engine;
use crate::docker::reaper::{self, SandboxState};
use crate::error::{Error, Result, UnknownName};
use crate::events::{Emitter, Event, Redactor};
use crate::options::Options;
use crate::plan::Plan;
use crate::provision::{CheckpointStore, RunImages};
use crate::spec::Scenario;

const DAY: Duration = Duration::from_hours(24);

pub async fn prepare(names: &[PathBuf], options: &Options) -> Result<()> {
    let mut scenarios = names.iter().map(|name| Scenario::find(name)).collect::<Result<Vec<_>>>()?;
    if names.is_empty() {
        let is_wanted =
            |scenario: &Scenario| !scenario.names_a_built_in_product() || !options.stack_choices().is_empty();
        let (usable, others): (Vec<_>, Vec<_>) = Scenario::built_in()?
            .into_iter()
            .filter(is_wanted)
            .partition(|scenario| Plan::of(scenario, options).is_ok());
        // If no scenario can be planned, keep them all, so that planning them again below reports the reason.
        scenarios = if usable.is_empty() { others } else { usable };
    }
    let events = Emitter::new(Redactor::default(), |entry| {
        if let Event::Progress { message } = &entry.event {
            print_line(message);
        }
    });
    let mut prepared = Vec::new();
    let mut ready = BTreeSet::new();
    for plan in Plan::of_all(&scenarios, options)? {
        // Each additional Kubernetes version needs a 1 GB image, so get those only for scenarios that the user named.
        if names.is_empty() && !RunImages::uses_one_kubernetes_version(&plan) {
            continue;
        }
        let wanted = (plan.needs.images.clone(), plan.needs.upgrades.clone(), plan.inputs.topology.clone());
        if prepared.contains(&wanted) {
            continue;
        }
        prepared.push(wanted);
        let images = RunImages::gather(&plan, &events).await?;
        for node in images.node_images.values() {
            ready.insert(format!("node {} {}", node.image.reference, node.image.id));
        }
        ready.extend(images.workloads.records().into_iter().map(|image| format!("{} {}", image.name, image.digest)));
    }
    for image in ready {
        print_line(format!("ready: {image}"));
    }
    Ok(())
}

pub async fn down(mut ids: Vec<String>, all: bool) -> Result<()> {
    let engine = Engine::connect().await?;
    let mut kept = reaper::run_dirs(SandboxState::Kept)?;
    // A run that was kept with a different cache directory may belong to another job, so remove it only if it is named.
    for (id, run) in reaper::runs(&engine).await? {
        if let Some(dir) = run.dir().filter(|_| run.state() == SandboxState::Kept && ids.contains(&id)) {
            kept.insert(id, dir);
        }
    }
    if let Some(id) = ids.iter().find(|id| !kept.contains_key(*id)) {
        return Err(Error::input(UnknownName::new("kept run", id, kept.keys())));
    }
    if ids.is_empty() {
        ids = kept.keys().cloned().collect();
        match ids.len() {
            0 => print_line("no run is kept"),
            2.. if !all => {
                return Err(Error::input(format!(
                    "several runs are kept: {}. Name one, or pass --all",
                    ids.join(", ")
                )));
            }
            _ => {}
        }
    }
    for id in ids {
        reaper::remove_run(&engine, &id, kept.get(&id).map(PathBuf::as_path)).await?;
        print_line(format!("removed run {id}"));
    }
    Ok(())
}

pub async fn clean(all_checkpoints: bool) -> Result<()> {
    let engine = Engine::connect().await?;
    for id in reaper::sweep(&engine, &[SandboxState::Dead]).await? {
        print_line(format!("removed run {id}"));
    }
    for (id, dir) in reaper::run_dirs(SandboxState::Dead)? {
        reaper::remove_run(&engine, &id, Some(&dir)).await?;
    }
    for (id, run) in reaper::runs(&engine).await? {
        print_line(match run.state() {
            SandboxState::Kept => format!("left run {id}: it is kept; remove it with `hubspoke down {id}`"),
            SandboxState::Foreign => format!("left run {id}: it belongs to another user or machine"),
            _ => format!("left run {id}: it is live"),
        });
    }
    print_line(format!("removed {} image archives that were not used for a day", crate::docker::archive::prune(DAY)?));
    print_line(format!("removed {} volumes of images whose archive is gone", engine.prune_image_volumes().await?));
    let store = CheckpointStore::open()?;
    print_line(format!("removed {} checkpoints", if all_checkpoints { store.remove_all() } else { store.prune() }));
    Ok(())
}
