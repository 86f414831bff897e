//! Watches objects and logs in the clusters, and polls what no watch reports. It passes the updates to `verdict`, and
//! reports whenever some may have been missed. Only the command or the request of a check may change a cluster.

mod clock;
mod close_objects;
mod cluster_observer;
mod collection;
mod counter;
mod filtered_watch;
mod logs;
mod monitor;
mod pods;
mod poll;
mod position;
mod recorder;
mod run_observer;
mod schemas;
mod scope;
#[cfg(test)]
mod tests;
mod watcher;

pub use close_objects::find_close_object;
pub use cluster_observer::ClusterObserver;
pub use counter::{CatchUpRequest, Counter, CounterSender};
pub use filtered_watch::{FilteredWatch, ObjectFilter};
pub use monitor::{Monitor, SharedCheckState};
pub use pods::{container_statuses, has_started};
pub use poll::{HttpClient, series_named};
pub use run_observer::{CheckOrigin, RunObserver};
pub use scope::{NameOwner, NameScope};
pub use watcher::{Recovery, Watcher};
