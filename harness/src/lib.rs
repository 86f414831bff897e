//! Turns a multi-cluster Kubernetes bug report into a test: boots kind clusters through Docker, runs steps in them,
//! and says whether the bug is there.
//!
//! [`run`] runs a scenario file, `test_directory` makes tests of a directory of them, and [`Clusters`] offers the same
//! verbs to a test written in Rust.
//!
//! ```no_run
//! # async fn example() -> hubspoke::Result<()> {
//! hubspoke::run("tests/my-bug.yaml", &hubspoke::Options::new().variant("fixed")).await?;
//! # Ok(()) }
//! ```
#![warn(missing_docs)]
#![cfg_attr(
    not(all(feature = "cli", feature = "trials")),
    allow(dead_code, unused_imports, reason = "some internal code is used only by these two features")
)]

mod actions;
mod api;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod cluster;
mod docker;
mod embedded;
mod error;
mod events;
mod executor;
mod expr;
mod host;
mod host_inputs;
mod json;
mod observe;
mod options;
mod params;
mod plan;
mod provision;
mod report;
mod runtime;
mod search;
mod shape;
mod spec;
mod time_limits;
mod typo;
mod verdict;

#[cfg(feature = "trials")]
pub use api::test_directory;
pub use api::{Check, Clusters, Judge, play, run, variants};
pub use error::{Cause, Error, Result};
pub use executor::Outcome;
/// The object types that go with [`kube`].
pub use k8s_openapi;
/// The client library of [`Clusters::client`], for a test whose own is of another version.
pub use kube;
pub use options::Options;
#[doc(hidden)]
pub use provision::PROGRAM_MARKER;
pub use spec::Verdict;
