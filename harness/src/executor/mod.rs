//! Runs a plan: [`Executor::open`], then [`Executor::step`] for each step, then [`Executor::finish`].
//!
//! The CLI, the Rust API and the search all drive it. It decides the order of the steps, which steps are skipped, what
//! a failure means, and when to clean up. It reaches clusters only through a [`Backend`], and it prints nothing.

mod abandoned_faults;
mod backend;
mod blocks;
mod check_results;
mod history;
mod interpreter;
mod judgments;
mod open_steps;
mod outcome;
mod run;
mod stop;
#[cfg(test)]
mod tests;

pub use backend::Backend;
pub use check_results::StepIdentity;
pub use history::{CompletedStep, StepHistory};
pub use outcome::Outcome;
pub use run::{Executor, RunContext, StartPoint};
pub use stop::{Stop, StopReason};
