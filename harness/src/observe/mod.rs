//! Brings news from the clusters to `verdict`, and says so whenever something may have been missed.

mod clock;
mod close_objects;
mod collection;
mod counter;
mod feed;
mod logs;
mod monitor;
mod observer;
mod pods;
mod position;
mod recorder;
mod schemas;
mod scope;
mod sieve;
#[cfg(test)]
mod tests;
mod vantage;

pub use close_objects::find_close_object;
pub use counter::{Ask, Counter, Counting};
pub use feed::{Feed, Recovery};
pub use monitor::{Monitor, SharedBoard};
pub use observer::{CheckOrigin, Observer};
pub use pods::{has_finished, has_started};
pub use scope::{Author, NameScope};
pub use sieve::Sieve;
pub use vantage::Vantage;
