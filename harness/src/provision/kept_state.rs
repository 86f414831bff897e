//! Reads and writes the files in which a kept run leaves what a later run on its clusters needs. The files are private,
//! because they hold secrets.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cluster::Environment;
use crate::error::{Context, Result};
use crate::events::Secrets;
use crate::executor::StepHistory;
use crate::host;

/// What the backend remembers, beside the executor's [`StepHistory`].
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct KeptState {
    /// How often each watch and rule has fired.
    pub counts: BTreeMap<String, usize>,
    /// By key, the image reference that the workloads have now.
    pub images: BTreeMap<String, String>,
    /// By key, the references that the workloads had before.
    pub former_images: BTreeMap<String, BTreeSet<String>>,
    /// In restored clusters, the ID of the run that first booted them. Their objects may be named after that run.
    pub first_run: Option<String>,
}

/// A JSON file in the run's private directory.
pub trait KeptFile: Default + DeserializeOwned + Serialize {
    const NAME: &str;

    /// A missing file gives the default: clusters that a Rust test has kept have no history, for example.
    fn read(env: &Environment) -> Result<Self> {
        let path = env.sandbox.dir.join(Self::NAME);
        if !path.exists() {
            return Ok(Self::default());
        }
        let context = format!("cannot read {}, which another release may have written", path.display());
        serde_json::from_slice(&std::fs::read(&path).input(&context)?).input(&context)
    }

    fn write(&self, env: &Environment) -> Result<()> {
        let content = serde_json::to_vec(self).environment(format!("cannot write {}", Self::NAME))?;
        host::write_private(&env.sandbox.dir.join(Self::NAME), &content)
    }
}

impl KeptFile for KeptState {
    const NAME: &str = "kept.json";
}

impl KeptFile for StepHistory {
    const NAME: &str = "history.json";
}

/// Stored so that a later run on the same clusters redacts the same values.
impl KeptFile for Secrets {
    const NAME: &str = "secrets.json";
}
