//! The check `object`: some objects match, by default at least one.

use schemars::JsonSchema;
use serde::Deserialize;

use super::form::{CheckForm, CheckOptions};
use super::reference::ObjectReference;
use super::{Check, CheckSyntaxError, ClusterQuery};

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ObjectForm(ObjectReference);

impl CheckForm for ObjectForm {
    const OPTIONS: &[&str] = &["cluster", "count", "where", "namespace", "selector", "condition", "recent"];
    const IS_OBJECT: bool = true;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        let partial = self.0.into_partial(options)?;
        let CheckOptions { count, recent, .. } = *options;
        options.on_cluster(ClusterQuery::Objects { partial, filter: options.filter.clone(), count, recent })
    }
}
