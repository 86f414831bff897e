//! Brings news from the clusters to `verdict`, and says so whenever something may have been missed.

mod clock;
mod close_objects;
mod cluster_observer;
mod collection;
mod counter;
mod feed;
mod filtered_watch;
mod logs;
mod monitor;
mod pods;
mod position;
mod recorder;
mod run_observer;
mod schemas;
mod scope;
#[cfg(test)]
mod tests;

pub use close_objects::find_close_object;
pub use cluster_observer::ClusterObserver;
pub use counter::{CatchUpRequest, Counter, CounterSender};
pub use feed::{Feed, Recovery};
pub use filtered_watch::FilteredWatch;
pub use monitor::{Monitor, SharedCheckState};
pub use pods::{has_finished, has_started};
pub use run_observer::{CheckOrigin, RunObserver};
pub use scope::{NameOwner, NameScope};
