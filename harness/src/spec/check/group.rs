//! The checks `any`, `all` and `not`, which combine other checks.

use schemars::JsonSchema;
use serde::Deserialize;

use super::form::{CheckForm, CheckOptions};
use super::{Check, CheckSyntaxError};

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct AnyForm(Vec<Check>);

impl CheckForm for AnyForm {
    const OPTIONS: &[&str] = &[];
    const IS_OBJECT: bool = false;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        members(self.0, options).map(Check::Any)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct AllForm(Vec<Check>);

impl CheckForm for AllForm {
    const OPTIONS: &[&str] = &[];
    const IS_OBJECT: bool = false;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        members(self.0, options).map(Check::All)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct NotForm(Box<Check>);

impl CheckForm for NotForm {
    const OPTIONS: &[&str] = &[];
    const IS_OBJECT: bool = false;

    fn into_check(mut self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        if options.as_written {
            self.0.mark_as_written();
        }
        Ok(Check::Not(self.0))
    }
}

fn members(mut checks: Vec<Check>, options: &CheckOptions) -> Result<Vec<Check>, CheckSyntaxError> {
    if options.as_written {
        checks.iter_mut().for_each(Check::mark_as_written);
    }
    if checks.is_empty() { Err(CheckSyntaxError::EmptyGroup) } else { Ok(checks) }
}
