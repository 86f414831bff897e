//! The commands that get things ready, and that clear them away.

use std::path::PathBuf;

use super::say;
use crate::engine::Engine;
use crate::engine::reaper::{self, State};
use crate::error::{Error, Result, unknown};
use crate::events::{Emitter, Event, Redactor};
use crate::host;
use crate::options::Options;
use crate::plan::Plan;
use crate::runner::World;
use crate::spec::Scenario;

pub async fn prepare(names: &[PathBuf], options: &Options) -> Result<()> {
    let mut scenarios = names.iter().map(|name| Scenario::find(name)).collect::<Result<Vec<_>>>()?;
    if names.is_empty() {
        let (usable, others): (Vec<_>, Vec<_>) =
            Scenario::built_in()?.into_iter().partition(|scenario| Plan::all(scenario, &options.choices).is_ok());
        // If none can be planned, planning them again tells why.
        scenarios = if usable.is_empty() { others } else { usable };
    }
    let plans = options.plans(&scenarios)?;
    let engine = Engine::connect().await?;
    let events = Emitter::new(Redactor::default(), |_, event| {
        if let Event::Progress { message } = event {
            say(message);
        }
    });
    let (mut seen, mut ready) = (std::collections::HashSet::new(), std::collections::BTreeSet::new());
    for plan in plans.iter().filter(|plan| seen.insert(plan.needs.images.clone())) {
        let (images, node) = World::obtain_images(plan, &options.settings, &engine, &events).await?;
        ready.extend(node.map(|node| format!("node {} {}", node.reference, node.id)));
        ready.extend(images.records().into_iter().map(|image| format!("{} {}", image.name, image.digest)));
    }
    ready.iter().for_each(|image| say(format!("ready: {image}")));
    Ok(())
}

/// The directories of this user's runs, also of those that have nothing in Docker.
fn run_dirs(state: State) -> Result<Vec<(String, PathBuf)>> {
    let entries = std::fs::read_dir(host::cache("runs")?).into_iter().flatten().flatten();
    let dirs = entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
    // A directory without its lock file belongs to a run that is only just starting.
    Ok(dirs.filter(|(_, dir)| dir.join(reaper::ALIVE).exists() && reaper::state_of(dir) == state).collect())
}

pub async fn down(mut ids: Vec<String>, all: bool) -> Result<()> {
    let engine = Engine::connect().await?;
    let mut kept: std::collections::BTreeMap<String, PathBuf> = run_dirs(State::Kept)?.into_iter().collect();
    let elsewhere = reaper::runs(&engine).await?.into_iter().filter(|(_, run)| run.state() == State::Kept);
    kept.extend(elsewhere.filter_map(|(id, run)| Some((id, run.dir()?))));
    if let Some(id) = ids.iter().find(|id| !kept.contains_key(*id)) {
        return Err(Error::Input(unknown("kept run", id, kept.keys())));
    }
    if ids.is_empty() {
        ids = kept.keys().cloned().collect();
        match ids.len() {
            0 => say("no run is kept"),
            2.. if !all => {
                return Err(Error::Input(format!(
                    "several runs are kept: {}. Name one, or pass --all",
                    ids.join(", ")
                )));
            }
            _ => {}
        }
    }
    for id in ids {
        reaper::remove_run(&engine, &id, kept.get(&id).map(PathBuf::as_path)).await?;
        say(format!("removed run {id}"));
    }
    Ok(())
}

pub async fn clean() -> Result<()> {
    let engine = Engine::connect().await?;
    reaper::sweep(&engine, &[State::Dead]).await?.iter().for_each(|id| say(format!("removed run {id}")));
    for (id, dir) in run_dirs(State::Dead)? {
        reaper::remove_run(&engine, &id, Some(&dir)).await?;
    }
    for (id, run) in reaper::runs(&engine).await? {
        say(match run.state() {
            State::Kept => format!("left run {id}: it is kept; remove it with `hubspoke down {id}`"),
            State::Foreign => format!("left run {id}: it belongs to another user or machine"),
            _ => format!("left run {id}: it is live"),
        });
    }
    say(format!("removed {} image archives that were not used for a day", crate::engine::archive::prune()?));
    Ok(())
}
