//! Lists the files, programs and environment variables of this machine that steps read. A later run may skip a step
//! only if all of them are unchanged.

mod fingerprint;

use std::path::PathBuf;

use indexmap::IndexSet;

pub use fingerprint::Fingerprint;

/// The plan only lists these inputs. The run reads and hashes them, because they can be edited at any time.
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
    /// The command may read every inherited environment variable whose name starts with this prefix.
    pub variable_prefix: &'static str,
}

impl HostInputs {
    pub fn extend(&mut self, other: Self) {
        self.paths.extend(other.paths);
        self.commands.extend(other.commands);
    }
}
