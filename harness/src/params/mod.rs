//! Holds params, and substitutes them in a step: `${name}` in values and `params.name` in CEL. This module touches no
//! file and no cluster.
//!
//! Some values are known only at run time, such as one that an earlier step saves. Until then such a [`RuntimeValue`]
//! has a placeholder, so that the step can be validated before any cluster boots.

mod deferred;
mod expander;
mod expected_type;
mod image_key;
mod validator;
mod vars;

pub use deferred::DeferredValue;
pub use expander::Expander;
pub use expected_type::ExpectedType;
pub use image_key::ImageKey;
pub use validator::{Validator, WhenResult};
pub use vars::{KnownValues, RuntimeValue, Vars};
