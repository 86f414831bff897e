//! The check `absent`: no object matches.

use schemars::JsonSchema;
use serde::Deserialize;

use super::form::{CheckForm, CheckOptions};
use super::{Check, CheckSyntaxError, ClusterQuery, Count};
use crate::spec::PartialObject;

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct AbsentForm(PartialObject);

impl CheckForm for AbsentForm {
    const OPTIONS: &[&str] = &["cluster", "where"];
    const IS_OBJECT: bool = true;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        let filter = options.filter.clone();
        options.on_cluster(ClusterQuery::Objects { partial: self.0, filter, count: Count::NONE, recent: None })
    }
}
