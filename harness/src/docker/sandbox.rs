//! Ties the Docker resources of one run to a value, so that they are removed however the run ends.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;

use bollard::models::ContainerCreateBody;

use super::reaper::{self, Reaper, SandboxState};
use super::{Container, Engine, EngineResult, Image, RUN_LABEL};
use crate::error::{Context, Error, Result, UnknownName};
use crate::host::{self, Lock, lock};

/// Owns the containers, network and volumes of one run. Dropping it removes them, unless the run is kept.
pub struct Sandbox {
    pub engine: Engine,
    pub id: String,
    /// The run's directory. Only its owner can read it, because it holds the kubeconfigs.
    pub dir: PathBuf,
    /// `None` once the run is kept or removed.
    reaper: Mutex<Option<Reaper>>,
    /// Tells other processes that the run has an owner.
    alive: Mutex<Option<Lock>>,
}

impl Sandbox {
    pub fn new(engine: Engine) -> Result<Self> {
        let id = hex::encode(rand::random::<[u8; 4]>());
        let dir = host::cache(&format!("runs/{id}"))?;
        let alive = Lock::try_at(&dir.join(reaper::ALIVE))?;
        let reaper = Mutex::new(Some(Reaper::start(&engine, &id, &dir)?));
        Ok(Self { engine, id, dir, reaper, alive: Mutex::new(alive) })
    }

    /// Takes over a kept run. The run stays kept, whatever happens to this process.
    pub fn attach(engine: Engine, id: &str) -> Result<Self> {
        let mut kept = reaper::run_dirs(SandboxState::Kept)?;
        let Some(dir) = kept.remove(id) else {
            return Err(Error::input(UnknownName::new("kept run", id, kept.keys())));
        };
        let Some(alive) = Lock::try_at(&dir.join(reaper::ALIVE))? else {
            return Err(Error::environment(format!(
                "run {id} is in use; wait until the process that uses it has exited"
            )));
        };
        Ok(Self { engine, id: id.into(), dir, reaper: Mutex::new(None), alive: Mutex::new(Some(alive)) })
    }

    pub fn labels(&self) -> HashMap<String, String> {
        HashMap::from([
            (RUN_LABEL.into(), self.id.clone()),
            (reaper::OWNER_LABEL.into(), reaper::owner()),
            (reaper::DIR_LABEL.into(), self.dir.display().to_string()),
        ])
    }

    /// Creates an ordinary container that only sleeps once it is started. `role` is the end of its name.
    pub async fn create_idle_container(&self, role: &str, image: &Image) -> EngineResult<Container> {
        let container = Container { engine: self.engine.clone(), name: format!("hubspoke-{}-{role}", self.id) };
        let config = ContainerCreateBody {
            image: Some(image.id.clone()),
            entrypoint: Some(vec!["sleep".into()]),
            cmd: Some(vec!["86400".into()]),
            labels: Some(self.labels()),
            ..Default::default()
        };
        container.create(config).await?;
        Ok(container)
    }

    /// Leaves everything running after this process exits.
    pub fn keep(&self) -> Result<()> {
        host::write_private(&self.dir.join(reaper::KEPT), b"")?;
        if let Some(reaper) = lock(&self.reaper).take() {
            reaper.dismiss();
        }
        Ok(())
    }

    pub async fn remove(&self) -> Result<()> {
        let Some(reaper) = lock(&self.reaper).take() else { return Ok(()) };
        self.engine.creating.close();
        self.engine.creating.wait().await;
        // On an error the reaper is dropped without being dismissed, so it tries the removal again.
        reaper::remove_run(&self.engine, &self.id, Some(&self.dir)).await?;
        reaper.dismiss();
        Ok(())
    }

    /// Removes the run unless it is kept, and releases its lock so that another process can attach to it.
    pub fn release(&self) {
        self.remove_blocking();
        *lock(&self.alive) = None;
    }

    /// The blocking form of [`remove`](Self::remove), for `drop`. The reaper removes whatever this fails to remove.
    fn remove_blocking(&self) {
        let Some(reaper) = lock(&self.reaper).take() else { return };
        // This may run during a panic inside the caller's runtime, so it uses its own thread and connection.
        let remove = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .environment("cannot start a runtime")?;
            let engine = runtime.block_on(Engine::connect_to(&self.engine.info.host))?;
            runtime.block_on(reaper::remove_run(&engine, &self.id, Some(&self.dir)))
        };
        let no_request_in_flight = self.engine.creating.is_empty();
        if matches!(std::thread::scope(|scope| scope.spawn(remove).join()), Ok(Ok(()))) && no_request_in_flight {
            reaper.dismiss();
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.release();
    }
}
