//! Decides checks from what it is told. It has no I/O and no clock: `observe` brings it news and the time.

mod board;
mod census;
mod counted;
mod judge;
mod matcher;
mod objects;
mod truth;
mod wanted;
mod window;

pub use board::{Board, Change, Kind, News};
pub use census::{Census, Suspicion};
pub use counted::Tally;
pub use judge::Judging;
pub use truth::{Doubt, Truth};
pub use wanted::{Fit, Wanted};
pub use window::{Eventually, Next, Recording, Throughout, Window};
