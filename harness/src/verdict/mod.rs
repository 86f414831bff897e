//! Decides checks from what it is told. It has no I/O and no clock: `observe` brings it news and the time.

mod check_state;
mod close_objects;
mod counted;
mod judge;
mod likely_mistakes;
mod literals;
mod matcher;
mod news;
mod objects;
mod seen_objects;
mod truth;
mod wanted;
mod well_known;
mod window;

pub use check_state::CheckState;
pub use close_objects::{CloseObject, close_namespace, close_object};
pub use counted::MatchCount;
pub use judge::Judging;
pub use likely_mistakes::{Claim, LikelyMistake, Tracking};
pub use news::{Change, Kind, News};
pub use seen_objects::{SeenObjects, misspelt_field};
pub use truth::{Truth, UnknownReason};
pub use wanted::{Fit, Wanted};
pub use window::{Eventually, Next, Recording, Throughout, Window};
