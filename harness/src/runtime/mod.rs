//! Runs the background work of one run, and gives an action what it may use while its step runs.
//!
//! [`Services`] owns the background work. An action reaches it only through a [`StepContext`].

mod background;
mod context;
mod evidence;
mod history;
mod measuring;
mod pod_secrets;
mod problems;
mod program;
mod progress;
mod read_scope;
mod rules;
mod running_step;
mod scope;
mod services;
mod start_gate;

pub use context::StepContext;
pub use measuring::{ActiveMeasurement, StageArrivals};
pub use pod_secrets::PodSecrets;
pub use problems::{PodProblems, report_denials, report_refused_pods};
pub use program::{HostProgram, ProgramError};
pub use read_scope::{ReadScope, ReadTarget};
pub use running_step::{CurrentWait, RunningStep, StepPosition};
pub use scope::Scope;
pub use services::Services;
pub use start_gate::BranchStart;
