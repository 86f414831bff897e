//! The one stream that every report is made from. It can be read again from events.jsonl.

mod emitter;
mod event;
mod measurement;
mod redact;
mod step_id;

pub use emitter::Emitter;
pub use event::{Event, Firing, ImageRecord, NO_STACK, RunStart, Status, TimedEvent, Workload, to_millis};
pub use measurement::{Measurement, RequestRate, StageTimes, Straggler};
pub use redact::{MARK as REDACTED, Redactor, Secrets};
pub use step_id::StepId;
