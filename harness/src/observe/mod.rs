//! Brings news from the clusters to `verdict`, and says so whenever something may have been missed.

mod clock;
mod collection;
mod counter;
mod feed;
mod logs;
mod monitor;
mod observer;
mod pods;
mod recorder;
mod schemas;
mod scope;
mod sieve;
#[cfg(test)]
mod tests;
mod vantage;

pub use counter::{Ask, Counter, Counting};
pub use feed::Feed;
pub use monitor::{Monitor, SharedBoard};
pub use observer::Observer;
pub use pods::has_finished;
pub use scope::{Author, NameScope};
pub use sieve::Sieve;
pub use vantage::Vantage;
