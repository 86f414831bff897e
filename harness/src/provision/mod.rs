//! Gives a run its clusters: new ones, ones restored from a checkpoint, or ones that an earlier run has kept.
//!
//! [`ClusterSource`] is that choice, and [`LiveBackend`] connects the clusters to the executor. [`run`] does both, and
//! lets a [`Driver`] run the steps.

mod backend;
mod charts;
mod checkpoints;
mod existing;
mod images;
mod input_hash;
mod kept_state;
mod reuse;
mod run;
mod run_images;
mod source;
mod watches;

pub use backend::{LiveBackend, LiveExecutor};
pub use checkpoints::{CheckpointStore, Prefetch};
pub use images::{PROGRAM_MARKER, WorkloadImages};
pub use input_hash::input_hash;
pub use reuse::{PossibleStart, SharedClusters};
pub use run::{AllSteps, Driver, announce, learn_secrets, open, run};
pub use run_images::RunImages;
pub use source::{ClusterSource, ProvidedClusters};
