//! Turns a multi-cluster Kubernetes bug report into a test: boots kind clusters through Docker, plays steps in them,
//! and says whether the bug is there.
//!
//! [`run`] plays a scenario file, `test_directory` makes tests of a directory of them, and [`Clusters`] offers the same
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
    allow(dead_code, unused_imports, reason = "some of the inside serves only those two front ends")
)]

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod embedded;
mod engine;
mod env;
mod error;
mod events;
mod expr;
mod host;
mod json;
mod library;
mod observe;
mod options;
mod pace;
mod plan;
mod report;
mod runner;
mod search;
mod shape;
mod spec;
mod typo;
mod verbs;
mod verdict;

pub use error::{Error, Result};
/// The object types that go with [`kube`].
pub use k8s_openapi;
/// The client library of [`Clusters::client`], for a test whose own is of another version.
pub use kube;
#[cfg(feature = "trials")]
pub use library::test_directory;
pub use library::{Check, Clusters, Judge, play, run, variants};
pub use options::Options;
pub use runner::Outcome;
pub use spec::Verdict;
