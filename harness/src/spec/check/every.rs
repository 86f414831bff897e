//! The check `every`: at least one object is selected, and every selected object matches.

use schemars::JsonSchema;
use serde::Deserialize;

use super::form::{CheckForm, CheckOptions};
use super::reference::ObjectReference;
use super::{Check, CheckSyntaxError, ClusterQuery};

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct EveryForm(ObjectReference);

impl CheckForm for EveryForm {
    const OPTIONS: &[&str] = &["cluster", "where", "namespace", "selector", "condition"];
    const IS_OBJECT: bool = true;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        let partial = self.0.into_partial(options)?;
        options.on_cluster(ClusterQuery::Every { partial, filter: options.filter.clone() })
    }
}
