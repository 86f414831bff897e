//! The check `exec`: a command in a selected pod gives a matching result.

use schemars::JsonSchema;
use serde::Deserialize;

use super::form::{CheckForm, CheckOptions};
use super::{Check, CheckSyntaxError, Probe, polled};
use crate::spec::{ScalarText, Span, limit, seconds};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExecProbe {
    pub namespace: String,
    /// A label selector for the pods.
    pub selector: String,
    /// Required if a pod has several containers.
    pub container: Option<String>,
    /// The program and its arguments. No shell interprets them.
    pub command: Vec<ScalarText>,
    /// The time between two polls. By default 1s.
    #[serde(default = "seconds::<1>")]
    #[schemars(!default)]
    pub period: Span,
    /// How long one poll may take. By default 10s.
    #[serde(default = "limit::<10>")]
    #[schemars(!default)]
    pub timeout: Span,
}

impl CheckForm for ExecProbe {
    const OPTIONS: &[&str] = polled::OPTIONS;
    const IS_OBJECT: bool = false;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        if self.command.is_empty() {
            return Err(CheckSyntaxError::Invalid("`command` is empty"));
        }
        Probe::Exec(self).into_check(options, Some("result.exitCode == 0"))
    }
}
