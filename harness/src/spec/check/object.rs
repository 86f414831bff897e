//! The check `object`: some objects match, by default at least one.

use schemars::JsonSchema;
use serde::Deserialize;

use super::form::{CheckForm, CheckOptions};
use super::{Check, CheckSyntaxError, ClusterQuery};
use crate::spec::PartialObject;

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ObjectForm(PartialObject);

impl CheckForm for ObjectForm {
    const OPTIONS: &[&str] = &["cluster", "count", "where", "recent"];
    const IS_OBJECT: bool = true;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        let CheckOptions { count, recent, .. } = *options;
        options.on_cluster(ClusterQuery::Objects { partial: self.0, filter: options.filter.clone(), count, recent })
    }
}
