//! Decides whether checks are true, false or unknown. This module does no I/O and reads no clock: `observe` passes in
//! every update and the current time.

mod check_state;
mod close_objects;
mod conditions;
mod diff;
mod errors;
mod judge;
mod likely_mistakes;
mod literals;
mod match_count;
mod object_matcher;
mod objects;
mod polled;
#[cfg(test)]
mod polled_tests;
mod seen_objects;
mod truth;
mod update;
mod well_known;
mod window;

pub use check_state::CheckState;
pub use close_objects::{CloseObject, close_namespace, close_object};
pub use errors::InvalidMatcher;
pub use judge::JudgeWindow;
pub use likely_mistakes::{Claim, LikelyMistake, NearMissTracking};
pub use match_count::MatchCount;
pub use object_matcher::{MatchResult, ObjectMatcher};
pub use seen_objects::{SeenObjects, misspelt_field};
pub use truth::{Truth, UnknownReason};
pub use update::{Change, CheckUpdate, PollError, Reading, ServedKind};
pub use window::{EventuallyWindow, FiringTracker, ThroughoutWindow, Window, WindowAction};
