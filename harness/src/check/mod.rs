//! Matching and waiting. A check is true, false or unknown, and unknown never counts as either.

mod feed;
mod leaf;
mod logs;
mod matcher;
mod monitor;
mod wait;

pub use feed::{Change, feed};
pub use leaf::{Sightings, Wanted};
pub use monitor::{Monitor, Scope};
pub use wait::{eventually, judge, record, throughout};
