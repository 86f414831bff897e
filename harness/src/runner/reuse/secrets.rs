//! What a kept run has learnt to be secret, so that a later run on its clusters hides the same.

use crate::error::{Context, Result};
use crate::host;
use crate::options::Keep;
use crate::runner::Runner;

/// In the run's private directory.
const FILE: &str = "secrets.json";

impl Runner {
    pub(in crate::runner) fn read_secrets(&self) -> Result<()> {
        let path = self.env.sandbox.dir.join(FILE);
        if path.exists() {
            let cannot = format!("cannot read {}", path.display());
            let content = std::fs::read(&path).environment(&cannot)?;
            self.events.redactor.learn_all(&serde_json::from_slice(&content).environment(cannot)?);
        }
        Ok(())
    }

    pub(in crate::runner) fn write_secrets(&self) -> Result<()> {
        if self.basis.options.keep == Keep::Never {
            return Ok(());
        }
        let content =
            serde_json::to_vec(&self.events.redactor.secrets()).environment("cannot store the run's secrets")?;
        host::write_private(&self.env.sandbox.dir.join(FILE), &content)
    }
}
