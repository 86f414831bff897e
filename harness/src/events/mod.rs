//! Defines the stream of events from which every report is built, and redacts the secrets in it.
//!
//! The stream is stored in events.jsonl, so the reports can be regenerated later.

mod costs;
mod emitter;
mod event;
mod measurement;
mod object_change;
mod redact;
mod step_id;

pub use costs::{
    BudgetResult, BudgetStatus, ContainerResources, Latency, MachineSpeed, MissingFigure, PriorityLevelWait, Profile,
    ProfileKind, RequestLatency, Resources, Unit,
};
pub use emitter::Emitter;
pub use event::{Event, Firing, ImageRecord, NO_STACK, RunStart, Status, TimedEvent, Workload, to_millis};
pub use measurement::{Measurement, RequestRate, StageTimes, Straggler};
pub use object_change::{FieldChange, ObjectChange};
pub use redact::{REDACTED, Redactor, Secrets, is_secret_name};
pub use step_id::StepId;
