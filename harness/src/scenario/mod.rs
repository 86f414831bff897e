//! Scenario and stack files, and their way to a validated plan. Nothing here needs Docker.

mod allowed;
mod call;
mod check;
mod file;
mod manifest;
mod parse;
mod plan;
mod schema;
mod stack;
mod step;
mod validate;
mod vars;
mod yaml;

pub use call::Call;
pub use check::{Check, Count, Form, LogQuery, Partial};
pub use file::{ImageSpec, Scenario, Verdict};
pub use parse::Step;
pub use plan::{Choices, Plan};
pub use schema::schema;
pub use stack::{BUILT_IN as BUILT_IN_STACKS, Stack};
pub use step::*;
pub use validate::Validator;
pub use vars::{Vars, as_text};
pub use yaml::Located;
