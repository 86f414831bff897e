//! Defines everything that the executor needs from the clusters and from this machine.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::{StepHistory, Stop};
use crate::actions::{Action, Output, UnmetCheck};
use crate::cluster::HealthCheckDepth;
use crate::cluster::faults::Fault;
use crate::error::Result;
use crate::events::StepId;
use crate::params::KnownValues;
use crate::plan::{Needs, Step};
use crate::runtime::{RunningStep, Scope};
use crate::spec::{Check, Span};

/// `provision` implements it with real clusters, and the executor's tests with fake ones.
#[async_trait]
pub trait Backend: Send + Sync {
    // Before the first step.

    /// Boots the clusters that are not running yet, and starts to watch them.
    async fn start(&self, needs: &Needs) -> Result<()>;

    /// Called after the skipped steps, and before the first step that runs. Kept clusters get their new images here.
    async fn resume(&self, needs: &Needs) -> Result<()>;

    // For each step.

    fn is_active(&self, fault: &Fault) -> bool;

    /// Gets the images and starts the watches that some steps need. Returns true if it had to get an image.
    async fn provide(&self, needs: &Needs) -> Result<bool>;

    /// The values that replace the placeholders of a deferred step in `scope`.
    fn known_values(&self, scope: &Scope) -> KnownValues;

    /// Loads the step's images, and starts to follow the logs that later checks count from this step.
    async fn begin_step(&self, step: &Step, running: &RunningStep<'_>) -> Result<()>;

    /// For a skipped step: later checks count logs from `start`, when an earlier run began the step.
    fn restore_step_start(&self, name: &str, start: Instant, running: &RunningStep<'_>);

    async fn run_action(&self, action: &dyn Action, running: &RunningStep<'_>) -> Result<Output>;

    /// Returns `None` once `check` is true.
    async fn wait_for(&self, check: Check, within: Span, running: &RunningStep<'_>) -> Result<Option<UnmetCheck>>;

    /// Saves the clusters at the `checkpoint` step `id`, if the run uses checkpoints. Returns the step's message.
    async fn checkpoint(&self, id: &StepId, history: StepHistory) -> Result<String>;

    /// Stores `history` with clusters that will be kept, so that `--reuse` works even if this process is killed.
    fn save_history(&self, history: &StepHistory) -> Result<()>;

    /// Records the state before the top-level step `number`, so that `--rewind` can put kept clusters back to it.
    async fn record_state(&self, number: usize, history: StepHistory) -> Result<()>;

    // At any time.

    /// Fails if a node is broken, or if background work has failed.
    async fn check_health(&self, depth: HealthCheckDepth) -> Result<()>;

    /// Lines to add to a failure, such as the pods that cannot start. Each starts with a line break.
    fn describe_problems(&self) -> String;

    /// The numbers of the top-level steps that have a likely mistake in a check.
    fn doubtful_steps(&self) -> Vec<usize>;

    // After the last step.

    /// Ends the watches, rules and measurements, any of which can turn the result of the `steps` into a failure.
    async fn conclude(&self, steps: Result<()>, stop: &Stop) -> Result<()>;

    /// Whether every image that a flag, a variant or a config chose has run.
    fn chosen_images_ran(&self) -> bool;

    /// Emits the changes to objects, for the timeline.
    async fn report_changes(&self, limit: Duration);

    async fn collect_evidence(&self, limit: Duration);

    fn end_background_work(&self) -> Result<()>;

    /// Leaves the clusters running if `keep` is set, and otherwise removes them.
    async fn release(&self, keep: bool) -> Result<()>;
}
