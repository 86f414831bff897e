//! Finds and removes the Docker resources of runs, even after the process that owned a run was killed.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use bollard::query_parameters::{ListContainersOptions, ListNetworksOptions, ListVolumesOptions, RemoveVolumeOptions};
use futures::FutureExt;
use futures::future::join_all;

use super::error::{RequestContext, accept_podman_states};
use super::{Container, Engine, EngineError, RUN_LABEL};
use crate::error::{Context, Error, Result, with_causes};
use crate::host::{self, Lock};

pub const OWNER_LABEL: &str = "hubspoke.owner";
pub const DIR_LABEL: &str = "hubspoke.dir";
/// A file in the run's directory, which is locked for as long as the owning process lives.
pub const ALIVE: &str = "alive";
/// A file in the run's directory, which exists if the run is to outlive the owning process.
pub const KEPT: &str = "kept";

const RUN_ID_DIGITS: usize = 8;
const REMOVAL_PASSES: usize = 40;

/// A process that removes the run's resources if this process dies. It is a shell script because a library has no
/// binary of its own to start.
pub struct Reaper(Child);

impl Reaper {
    pub fn start(engine: &Engine, run: &str, dir: &Path) -> Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", include_str!("reaper.sh"), "hubspoke-reaper", run]).arg(dir).arg(cli());
        // It gets its own process group, so that a signal to our group does not kill it. It inherits no output pipe, so
        // that nobody who reads our output waits for it.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // The user may switch contexts while the run lasts.
        command
            .env("DOCKER_HOST", &engine.info.host)
            .env("CONTAINER_HOST", &engine.info.host)
            .env_remove("DOCKER_CONTEXT");
        command.spawn().map(Self).environment("cannot start the reaper")
    }

    /// Tells the reaper to exit without removing anything.
    pub fn dismiss(mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            let _ = pipe.write_all(b"done\n");
        }
        let _ = self.0.wait();
    }
}

/// The CLI that the reaper uses to talk to the engine.
pub fn cli() -> &'static str {
    if host::find_program("docker").is_none() && host::find_program("podman").is_some() { "podman" } else { "docker" }
}

/// Identifies this user and machine, because other users or containers may share the engine.
pub fn owner() -> String {
    let system = rustix::system::uname();
    format!("{}@{}", rustix::process::getuid().as_raw(), system.nodename().to_string_lossy())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SandboxState {
    /// The owning process is running.
    Live,
    /// The run was left running on purpose.
    Kept,
    /// The owning process has exited without cleaning up.
    Dead,
    /// The run belongs to another user or machine, so its lock file cannot be checked.
    Foreign,
}

/// The Docker resources of one run.
#[derive(Default)]
pub struct RunResources {
    pub containers: Vec<String>,
    networks: Vec<String>,
    volumes: Vec<String>,
    labels: HashMap<String, String>,
}

impl RunResources {
    pub fn dir(&self) -> Option<PathBuf> {
        self.labels.get(DIR_LABEL).map(PathBuf::from)
    }

    pub fn state(&self) -> SandboxState {
        if self.labels.get(OWNER_LABEL).is_some_and(|label| *label != owner()) {
            return SandboxState::Foreign;
        }
        self.dir().map_or(SandboxState::Dead, |dir| state_of(&dir))
    }
}

fn state_of(dir: &Path) -> SandboxState {
    if dir.join(KEPT).exists() {
        SandboxState::Kept
    } else if dir.exists() && !matches!(Lock::try_at(&dir.join(ALIVE)), Ok(Some(_))) {
        SandboxState::Live
    } else {
        SandboxState::Dead
    }
}

/// The directories of this user's runs that are in `state`, keyed by run ID. This includes runs that have no Docker
/// resources.
pub fn run_dirs(state: SandboxState) -> Result<BTreeMap<String, PathBuf>> {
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

/// The Docker resources of each run, keyed by run ID.
pub async fn runs(engine: &Engine) -> Result<BTreeMap<String, RunResources>> {
    let filters = || Some(HashMap::from([("label".to_owned(), vec![RUN_LABEL.to_owned()])]));
    let all_containers = ListContainersOptions { all: true, filters: filters(), ..Default::default() };
    let (containers, networks, volumes) = tokio::try_join!(
        engine.api.list_containers(Some(all_containers)).map(accept_podman_states),
        engine.api.list_networks(Some(ListNetworksOptions { filters: filters() })),
        engine.api.list_volumes(Some(ListVolumesOptions { filters: filters() })),
    )
    .environment("cannot list the Docker resources of runs")?;

    fn run(runs: &mut BTreeMap<String, RunResources>, labels: HashMap<String, String>) -> &mut RunResources {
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
        problems = remove_resources(engine, run).await;
        if !problems.is_empty() {
            // Another process may be half-way through the same removal.
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
    let cause = problems.first().map(|problem| with_causes(problem)).unwrap_or_default();
    Err(Error::environment(format!("cannot remove run {id}: {cause}. Try `hubspoke clean`")))
}

/// Tries to remove every resource, and returns the errors.
async fn remove_resources(engine: &Engine, run: RunResources) -> Vec<EngineError> {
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

/// Removes this user's runs that are in one of `states`, and returns their IDs.
pub async fn sweep(engine: &Engine, states: &[SandboxState]) -> Result<Vec<String>> {
    let mut removed = Vec::new();
    for (id, run) in runs(engine).await? {
        if states.contains(&run.state()) {
            remove_run(engine, &id, run.dir().as_deref()).await?;
            removed.push(id);
        }
    }
    Ok(removed)
}
