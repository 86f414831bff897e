//! The verbs that shape the tree: those that contain other steps, and `checkpoint`.
//!
//! A block is only planned here. The executor runs the [`StepKind`] that it builds.

mod attempt;
mod call;
mod checkpoint;
mod fleet;
mod import;
mod include;
mod install;
mod parallel;
mod repeat;

use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use attempt::EMPTY_ATTEMPT;

use super::StepKind;
use super::builder::StepBuilder;
use crate::actions::{Effects, Verb, decode};
use crate::error::Result;
use crate::params::{Expander, Validator};
use crate::spec::Located;

pub const BLOCKS: &[Verb<dyn Block>] = &[
    block::<install::Install>("install", "Installs a component of the stack."),
    block::<import::Import>("import", "Joins a cluster to a hub."),
    block::<import::Detach>("detach", "Undoes an import."),
    block::<fleet::Fleet>("fleet", "Joins virtual spokes to a hub."),
    block::<include::Include>("include", "Runs the steps of another file."),
    block::<repeat::RepeatBlock>("repeat", "Runs steps several times."),
    block::<parallel::Parallel>("parallel", "Runs lists of steps at the same time."),
    block::<attempt::Attempt>("attempt", "Runs steps as a judge. The bug is reproduced if one of them fails."),
    block::<checkpoint::Checkpoint>(
        "checkpoint",
        "With --checkpoints, saves all clusters. A later run with the same inputs up to here starts from them.",
    ),
];

/// Its methods mean the same as those of [`Action`](crate::actions::Action).
pub trait Block {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value>
    where
        Self: Sized,
    {
        expander.body(body, None)
    }

    fn validate(&self, _validator: &Validator) -> Result<()> {
        Ok(())
    }

    fn subject(&self) -> String;

    /// The effects of the block itself, without those of the steps inside it.
    fn effects(&self) -> Effects;

    /// Plans the steps inside it.
    fn build(&self, step: &mut StepBuilder) -> Result<StepKind>;
}

const fn block<B: Block + DeserializeOwned + JsonSchema + 'static>(
    name: &'static str,
    about: &'static str,
) -> Verb<dyn Block> {
    Verb {
        name,
        about,
        schema: SchemaGenerator::subschema_for::<B>,
        expand: B::expand,
        decode: |step, expanded| Ok(Box::new(decode::<B>(step, expanded)?)),
    }
}
