//! The check `seen`: a `watch` or a rule of `inject` has fired.

use schemars::JsonSchema;
use serde::Deserialize;

use super::form::{CheckForm, CheckOptions};
use super::{Check, CheckSyntaxError};

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct SeenForm(String);

impl CheckForm for SeenForm {
    const OPTIONS: &[&str] = &["count"];
    const IS_OBJECT: bool = false;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        Ok(Check::Seen { watch: self.0, count: options.count })
    }
}
