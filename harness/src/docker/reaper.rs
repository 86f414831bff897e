//! Finds and removes what runs have in Docker, also after their owner was killed.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use bollard::query_parameters::{ListContainersOptions, ListNetworksOptions, ListVolumesOptions, RemoveVolumeOptions};
use futures::FutureExt;
use futures::future::join_all;

use super::error::{During, with_podmans_states};
use super::{Container, Engine, EngineError, RUN_LABEL};
use crate::error::{Context, Error, Result, with_causes};
use crate::host::{self, Lock};

pub const OWNER_LABEL: &str = "hubspoke.owner";
pub const DIR_LABEL: &str = "hubspoke.dir";
/// In the run's directory: locked for as long as its owner lives.
pub const ALIVE: &str = "alive";
/// In the run's directory: present if the run is to outlive its owner.
pub const KEPT: &str = "kept";

const RUN_ID_DIGITS: usize = 8;
const REMOVAL_PASSES: usize = 40;

/// A process that outlives ours and cleans up after it. It is a shell script because a library has no binary to start.
pub struct Reaper(Child);

impl Reaper {
    pub fn start(engine: &Engine, run: &str, dir: &Path) -> Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", include_str!("reaper.sh"), "hubspoke-reaper", run]).arg(dir).arg(cli());
        // Its own group, so that a signal to ours spares it; none of our output, so that nobody waits for it.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // The user may switch contexts while the run lasts.
        command
            .env("DOCKER_HOST", &engine.facts.host)
            .env("CONTAINER_HOST", &engine.facts.host)
            .env_remove("DOCKER_CONTEXT");
        command.spawn().map(Self).environment("cannot start the reaper")
    }

    pub fn dismiss(mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            let _ = pipe.write_all(b"done\n");
        }
        let _ = self.0.wait();
    }
}

/// The program with which the reaper talks to the engine.
pub fn cli() -> &'static str {
    if host::find_program("docker").is_none() && host::find_program("podman").is_some() { "podman" } else { "docker" }
}

/// Who we are to an engine that other users, or other containers, share.
pub fn owner() -> String {
    let system = rustix::system::uname();
    format!("{}@{}", rustix::process::getuid().as_raw(), system.nodename().to_string_lossy())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Live,
    Kept,
    Dead,
    /// Another user's or machine's, whose lock we cannot see.
    Foreign,
}

#[derive(Default)]
pub struct Holdings {
    pub containers: Vec<String>,
    networks: Vec<String>,
    volumes: Vec<String>,
    labels: HashMap<String, String>,
}

impl Holdings {
    pub fn dir(&self) -> Option<PathBuf> {
        self.labels.get(DIR_LABEL).map(PathBuf::from)
    }

    pub fn state(&self) -> State {
        if self.labels.get(OWNER_LABEL).is_some_and(|label| *label != owner()) {
            return State::Foreign;
        }
        self.dir().map_or(State::Dead, |dir| state_of(&dir))
    }
}

fn state_of(dir: &Path) -> State {
    if dir.join(KEPT).exists() {
        State::Kept
    } else if dir.exists() && !matches!(Lock::try_at(&dir.join(ALIVE)), Ok(Some(_))) {
        State::Live
    } else {
        State::Dead
    }
}

/// By id, the directories of this user's runs that are in `state`, also of those that have nothing in Docker.
pub fn run_dirs(state: State) -> Result<BTreeMap<String, PathBuf>> {
    let mut dirs = BTreeMap::new();
    for entry in std::fs::read_dir(host::cache("runs")?).into_iter().flatten().flatten() {
        let dir = entry.path();
        // A directory without its lock file belongs to a run that is only just starting.
        if host::is_hex(&entry.file_name().to_string_lossy(), RUN_ID_DIGITS)
            && dir.join(ALIVE).exists()
            && state_of(&dir) == state
        {
            dirs.insert(entry.file_name().to_string_lossy().into_owned(), dir);
        }
    }
    Ok(dirs)
}

/// What each run has in the engine, by run id.
pub async fn runs(engine: &Engine) -> Result<BTreeMap<String, Holdings>> {
    let filters = || Some(HashMap::from([("label".to_owned(), vec![RUN_LABEL.to_owned()])]));
    let all_containers = ListContainersOptions { all: true, filters: filters(), ..Default::default() };
    let (containers, networks, volumes) = tokio::try_join!(
        engine.api.list_containers(Some(all_containers)).map(with_podmans_states),
        engine.api.list_networks(Some(ListNetworksOptions { filters: filters() })),
        engine.api.list_volumes(Some(ListVolumesOptions { filters: filters() })),
    )
    .environment("cannot list what runs have in Docker")?;

    fn run(runs: &mut BTreeMap<String, Holdings>, labels: HashMap<String, String>) -> &mut Holdings {
        let run = runs.entry(labels.get(RUN_LABEL).cloned().unwrap_or_default()).or_default();
        run.labels.extend(labels);
        run
    }
    let mut runs = BTreeMap::new();
    for container in containers {
        run(&mut runs, container.labels.unwrap_or_default()).containers.extend(container.id);
    }
    for network in networks {
        run(&mut runs, network.labels.unwrap_or_default()).networks.extend(network.id);
    }
    for volume in volumes.volumes.unwrap_or_default() {
        run(&mut runs, volume.labels).volumes.push(volume.name);
    }
    Ok(runs)
}

/// Removes the run's containers, networks, volumes and directory, and returns once the engine lists none.
pub async fn remove_run(engine: &Engine, id: &str, dir: Option<&Path>) -> Result<()> {
    let mut problems = Vec::new();
    for _ in 0..REMOVAL_PASSES {
        let Some(run) = runs(engine).await?.remove(id) else {
            // The path may come from a label, so it is trusted only if it is named after the run.
            if let Some(dir) = dir.filter(|dir| dir.ends_with(Path::new("runs").join(id))) {
                let _ = std::fs::remove_dir_all(dir);
            }
            return Ok(());
        };
        problems = remove_holdings(engine, run).await;
        if !problems.is_empty() {
            // Another process may be half-way through the same removal.
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
    let cause = problems.first().map(|problem| with_causes(problem)).unwrap_or_default();
    Err(Error::environment(format!("cannot remove run {id}: {cause}. Try `hubspoke clean`")))
}

/// Returns what went wrong.
async fn remove_holdings(engine: &Engine, run: Holdings) -> Vec<EngineError> {
    let remove = async |name: String| Container { engine: engine.clone(), name }.remove().await;
    let mut results = join_all(run.containers.into_iter().map(remove)).await;
    for network in run.networks {
        results.push(engine.api.remove_network(&network).await.during("network"));
    }
    for volume in run.volumes {
        let forced = Some(RemoveVolumeOptions { force: true });
        results.push(engine.api.remove_volume(&volume, forced).await.during("volume"));
    }
    results.into_iter().filter_map(Result::err).collect()
}

/// Removes this user's runs that are in one of `states`, and returns their ids.
pub async fn sweep(engine: &Engine, states: &[State]) -> Result<Vec<String>> {
    let mut removed = Vec::new();
    for (id, run) in runs(engine).await? {
        if states.contains(&run.state()) {
            remove_run(engine, &id, run.dir().as_deref()).await?;
            removed.push(id);
        }
    }
    Ok(removed)
}
