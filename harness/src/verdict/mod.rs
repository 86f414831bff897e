//! Decides checks from what it is told. It has no I/O and no clock: `observe` brings it news and the time.

mod board;
mod census;
mod close_objects;
mod counted;
mod judge;
mod literals;
mod matcher;
mod news;
mod objects;
mod suspicions;
mod truth;
mod wanted;
mod well_known;
mod window;

pub use board::Board;
pub use census::{Census, misspelt_field};
pub use close_objects::{CloseObject, close_namespace, close_object};
pub use counted::Tally;
pub use judge::Judging;
pub use news::{Change, Kind, News};
pub use suspicions::{Claim, Suspicion, Tracking};
pub use truth::{Doubt, Truth};
pub use wanted::{Fit, Wanted};
pub use window::{Eventually, Next, Recording, Throughout, Window};
