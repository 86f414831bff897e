//! The check `metric`: a selected pod exposes a Prometheus metric with a matching value or growth.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::form::{CheckForm, CheckOptions};
use super::http::get_method;
use super::{Check, CheckSyntaxError, HttpProbe, Port, Probe, TlsSettings, polled};
use crate::spec::{ScalarText, Span, limit, seconds};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct MetricProbe {
    /// The name of the sample, such as `workqueue_adds_total`.
    pub name: String,
    /// A pod's series that have these labels are added up.
    #[serde(default)]
    #[schemars(!default)]
    pub labels: BTreeMap<String, ScalarText>,
    /// The name of the step from whose start `metric.growth` counts. Defaults to the current step.
    pub since: Option<String>,
    pub namespace: String,
    /// A label selector for the pods.
    pub selector: Option<String>,
    /// In place of `selector`: a Service, whose ready pods get the request.
    pub service: Option<String>,
    /// The number or the name of a port of the pods, or of the Service.
    pub port: Port,
    /// By default `/metrics`.
    #[serde(default = "metrics_path")]
    pub path: String,
    #[serde(default)]
    #[schemars(!default)]
    pub headers: BTreeMap<String, ScalarText>,
    /// Sends a bearer token of this ServiceAccount: `NAME` in the pods' namespace, or `NAMESPACE/NAME`.
    pub service_account: Option<String>,
    /// Sends the request over HTTPS.
    pub tls: Option<TlsSettings>,
    /// The time between two polls. By default 1s.
    #[serde(default = "seconds::<1>")]
    #[schemars(!default)]
    pub period: Span,
    /// How long one poll may take. By default 10s.
    #[serde(default = "limit::<10>")]
    #[schemars(!default)]
    pub timeout: Span,
}

fn metrics_path() -> String {
    "/metrics".into()
}

impl MetricProbe {
    /// The request that scrapes the metrics.
    pub fn request(&self) -> HttpProbe {
        let Self { namespace, selector, service, port, path, headers, service_account, tls, period, timeout, .. } =
            self.clone();
        let (method, body) = (get_method(), String::new());
        HttpProbe {
            namespace,
            selector,
            service,
            port,
            path,
            method,
            body,
            headers,
            service_account,
            tls,
            period,
            timeout,
        }
    }

    /// The name and the labels, as PromQL writes them.
    pub fn series(&self) -> String {
        let labels: Vec<String> = self.labels.iter().map(|(name, value)| format!("{name}={:?}", value.0)).collect();
        if labels.is_empty() { self.name.clone() } else { format!("{}{{{}}}", self.name, labels.join(",")) }
    }
}

impl CheckForm for MetricProbe {
    const OPTIONS: &[&str] = polled::OPTIONS;
    const IS_OBJECT: bool = false;

    fn into_check(self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        if self.name.is_empty() || !self.name.chars().all(|c| c.is_ascii_alphanumeric() || "_:".contains(c)) {
            return Err(CheckSyntaxError::Invalid(
                "`name` takes only the name of a metric; give its labels under `labels`",
            ));
        }
        self.request().validate()?;
        Probe::Metric(self).into_check(options, None)
    }
}
