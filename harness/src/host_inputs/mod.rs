//! What steps take from this machine beside their own text. A step may be skipped only if all of it is unchanged.

mod fingerprint;

use std::path::PathBuf;

use indexmap::IndexSet;

pub use fingerprint::Fingerprint;

/// An edit can come at any time, so only a run reads and hashes these.
#[derive(Clone, Default)]
pub struct HostInputs {
    /// Files and directories.
    pub paths: IndexSet<PathBuf>,
    pub commands: IndexSet<HostCommand>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct HostCommand {
    /// The program and its arguments.
    pub words: Vec<String>,
    pub dir: PathBuf,
    /// Set if the step gives its own `PATH`.
    pub search_path: Option<String>,
    /// It may read each inherited variable whose name starts with this.
    pub variable_prefix: &'static str,
}

impl HostInputs {
    pub fn extend(&mut self, other: Self) {
        self.paths.extend(other.paths);
        self.commands.extend(other.commands);
    }
}
