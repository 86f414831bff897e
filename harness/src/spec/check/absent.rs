//! The check `absent`: no object matches.

use schemars::JsonSchema;
use serde::Deserialize;

use super::form::{CheckForm, CheckOptions};
use super::reference::ObjectReference;
use super::{Check, CheckSyntaxError, ClusterQuery, Count};

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct AbsentForm(ObjectReference);

impl CheckForm for AbsentForm {
    const OPTIONS: &[&str] = &["cluster", "where", "namespace", "selector", "condition"];
    const IS_OBJECT: bool = true;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        let partial = self.0.into_partial(options)?;
        let filter = options.filter.clone();
        options.on_cluster(ClusterQuery::Objects { partial, filter, count: Count::NONE, recent: None })
    }
}
