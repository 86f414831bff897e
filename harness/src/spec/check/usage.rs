//! The check `usage`: a container of a selected pod uses a matching amount of memory or CPU.

use schemars::JsonSchema;
use serde::Deserialize;

use super::form::{CheckForm, CheckOptions};
use super::{Check, CheckSyntaxError, Probe, polled};
use crate::spec::{Span, seconds};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UsageProbe {
    pub namespace: String,
    /// A label selector for the pods.
    pub selector: String,
    /// Required if a pod has several containers.
    pub container: Option<String>,
    /// The name of the step from whose start `usage.memoryGrowth` and `usage.cpuSeconds` count. Defaults to the
    /// current step.
    pub since: Option<String>,
    /// The time between two polls. By default 1s.
    #[serde(default = "seconds::<1>")]
    #[schemars(!default)]
    pub period: Span,
}

impl CheckForm for UsageProbe {
    const OPTIONS: &[&str] = polled::OPTIONS;
    const IS_OBJECT: bool = false;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        Probe::Usage(self).into_check(options, None)
    }
}
