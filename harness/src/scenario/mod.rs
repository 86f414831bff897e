//! Scenario and stack files, and their way to a validated plan. Nothing here needs Docker.

mod allowed;
mod call;
mod check;
mod file;
mod labels;
mod limits;
mod manifest;
pub mod names;
mod node;
mod parse;
mod plan;
mod reader;
mod schema;
mod scopes;
mod spelling;
mod stack;
mod step;
#[cfg(test)]
mod tests;
mod upload;
mod validate;
mod vars;
mod vet;
mod wanted;
mod yaml;

pub use call::Call;
pub use check::{Check, Count, Form, LogQuery, Partial};
pub use file::{ImageSpec, Scenario, Verdict};
pub use labels::LabelSelector;
pub use parse::Step;
pub use plan::{Choices, Plan};
pub use schema::schema;
pub use stack::{BUILT_IN as BUILT_IN_STACKS, Stack};
pub use step::*;
pub use validate::Validator;
pub use vars::{Vars, as_text};
pub use yaml::Located;
