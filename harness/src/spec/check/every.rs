//! The check `every`: at least one object is selected, and every selected object matches.

use schemars::JsonSchema;
use serde::Deserialize;

use super::form::{CheckForm, CheckOptions};
use super::{Check, CheckSyntaxError, ClusterQuery};
use crate::spec::PartialObject;

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct EveryForm(PartialObject);

impl CheckForm for EveryForm {
    const OPTIONS: &[&str] = &["cluster", "where"];
    const IS_OBJECT: bool = true;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        options.on_cluster(ClusterQuery::Every { partial: self.0, filter: options.filter.clone() })
    }
}
