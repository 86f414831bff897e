//! Scenario and stack files, as typed values. Nothing here needs Docker.

pub mod allowed;
mod check;
pub mod file;
mod labels;
mod limits;
pub mod names;
mod node;
pub mod reader;
pub mod schema;
mod selection;
pub mod spelling;
pub mod stack;
mod step;
mod yaml;

pub use check::{Check, Count, Form, LogQuery, Partial};
pub use file::{ImageSpec, Scenario, Verdict};
pub use labels::LabelSelector;
pub use schema::schema;
pub use selection::Selection;
pub use stack::{BUILT_IN as BUILT_IN_STACKS, Stack};
pub use step::*;
pub use yaml::Located;
