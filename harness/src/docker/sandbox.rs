//! The owner of what one run has in Docker.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;

use super::reaper::{self, Reaper, State};
use super::{Engine, RUN_LABEL};
use crate::error::{Context, Error, Result, unknown};
use crate::host::{self, Lock, lock};

/// Owns everything that one run has in Docker. Dropping it removes all of that, unless it is kept.
pub struct Sandbox {
    pub engine: Engine,
    pub id: String,
    /// Private: it holds the run's kubeconfigs.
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

    /// One that was kept. It stays kept, whatever becomes of this process.
    pub fn attach(engine: Engine, id: &str) -> Result<Self> {
        let mut kept = reaper::run_dirs(State::Kept)?;
        let Some(dir) = kept.remove(id) else { return Err(Error::input(unknown("kept run", id, kept.keys()))) };
        let Some(alive) = Lock::try_at(&dir.join(reaper::ALIVE))? else {
            return Err(Error::environment(format!("run {id} is in use; wait until its other user has ended")));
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

    /// Leaves everything running, past the end of this process.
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
        // On an error the reaper is dropped, and tries in its turn.
        reaper::remove_run(&self.engine, &self.id, Some(&self.dir)).await?;
        reaper.dismiss();
        Ok(())
    }

    /// Removes the run unless it is kept, and gives it up, so that another can attach to it.
    pub fn release(&self) {
        self.remove_blocking();
        *lock(&self.alive) = None;
    }

    /// [`remove`](Self::remove) for a `drop`, which cannot await. What it fails to remove is left to the reaper.
    fn remove_blocking(&self) {
        let Some(reaper) = lock(&self.reaper).take() else { return };
        // This may be a panic inside the caller's runtime, so the work gets a thread and a connection of its own.
        let remove = || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().environment("no runtime")?;
            let engine = runtime.block_on(Engine::connect_to(&self.engine.facts.host))?;
            runtime.block_on(reaper::remove_run(&engine, &self.id, Some(&self.dir)))
        };
        let settled = self.engine.creating.is_empty();
        if matches!(std::thread::scope(|scope| scope.spawn(remove).join()), Ok(Ok(()))) && settled {
            reaper.dismiss();
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.release();
    }
}
