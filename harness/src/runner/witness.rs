//! One who looks on while a scenario is played.

use async_trait::async_trait;

use crate::env::Environment;
use crate::error::Result;
use crate::events::Emitter;
use crate::plan::Leaves;

/// The run waits for each call, and an error ends it.
#[async_trait]
pub trait Witness: Send + Sync {
    /// Before each of the scenario's own steps that this run plays.
    async fn before_step(&self, index: usize, leaves: Leaves, env: &Environment) -> Result<()>;

    /// Once all have passed.
    async fn after_steps(&self, env: &Environment, events: &Emitter) -> Result<()>;

    /// In place of that, once one has failed.
    async fn after_failure(&self, env: &Environment, events: &Emitter);
}
