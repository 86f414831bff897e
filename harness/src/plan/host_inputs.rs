//! What steps take from this machine beside their own text. A step may be skipped only if all of it is unchanged.

use std::path::PathBuf;

use indexmap::IndexSet;

use super::Planning;

/// An edit can come at any time, so only a run reads and hashes these.
#[derive(Clone, Default)]
pub struct HostInputs {
    /// Files and directories.
    pub paths: IndexSet<PathBuf>,
    pub commands: IndexSet<HostCommand>,
    /// For the first step whose inputs are not all known: its place, and what to do about it.
    pub unknown: Option<String>,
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
        self.unknown = self.unknown.take().or(other.unknown);
    }
}

impl Planning<'_> {
    pub fn reads_path(&mut self, path: PathBuf) {
        self.takes_from_host(HostInputs { paths: [path].into(), ..HostInputs::default() });
    }

    pub fn runs_command(&mut self, command: HostCommand) {
        self.takes_from_host(HostInputs { commands: [command].into(), ..HostInputs::default() });
    }

    /// No run may skip this step. `advice` says how to make its inputs known.
    pub fn has_unknown_inputs(&mut self, advice: &str) {
        self.bars_checkpoints(advice);
        let unknown = Some(format!("{}: {advice}", self.body.place()));
        self.takes_from_host(HostInputs { unknown, ..HostInputs::default() });
    }

    fn takes_from_host(&mut self, inputs: HostInputs) {
        if let Some(ledger) = &mut self.walk.ledger {
            ledger.inputs.host.extend(inputs.clone());
        }
        self.walk.tracer.host.extend(inputs);
    }
}
