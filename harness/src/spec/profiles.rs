//! Parses the `profiles` of a `measure` step: the Go programs whose CPU and heap profiles are saved.

use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{HttpProbe, LabelSelector, Port, Span, TlsSettings, limit, names, seconds};
use crate::error::{Context, Error, Result};

/// An API server ends a request after a minute.
const MAX_CPU_SECONDS: u64 = 30;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Profiles {
    /// A stage has ended when this many subjects have reached it. Required if the measurement has stages.
    pub subjects: Option<NonZeroUsize>,
    /// How long each CPU profile records, in whole seconds. By default 5s.
    #[serde(default = "seconds::<5>")]
    #[schemars(!default)]
    pub cpu_for: Span,
    /// Profiles the cluster's API server.
    #[serde(default)]
    pub api_server: bool,
    /// Profiles these pods, which have to serve `/debug/pprof`.
    #[serde(default)]
    #[schemars(!default)]
    pub pods: Vec<ProfiledPods>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ProfiledPods {
    pub namespace: String,
    /// A label selector for the pods.
    pub selector: String,
    /// The number or the name of a port of the pods.
    pub port: Port,
    /// Sends a bearer token of this ServiceAccount: `NAME` in the pods' namespace, or `NAMESPACE/NAME`.
    pub service_account: Option<String>,
    /// Sends the request over HTTPS.
    pub tls: Option<TlsSettings>,
}

impl Profiles {
    pub fn validate(&self, has_stages: bool) -> Result<()> {
        let cpu_for = self.cpu_for.0;
        if !self.api_server && self.pods.is_empty() {
            return Err(Error::input("`profiles` needs `pods` or `apiServer: true`"));
        }
        if has_stages && self.subjects.is_none() {
            return Err(Error::input("`profiles` needs `subjects`, the number of subjects at which a stage has ended"));
        }
        if cpu_for.subsec_nanos() != 0 || !(1..=MAX_CPU_SECONDS).contains(&cpu_for.as_secs()) {
            return Err(Error::input(format!("`cpuFor` must be whole seconds, from 1s to {MAX_CPU_SECONDS}s")));
        }
        for pods in &self.pods {
            names::namespace(&pods.namespace).input("profiles")?;
            LabelSelector::parse(&pods.selector).input("profiles")?;
            pods.request("/", cpu_for).validate().input("profiles")?;
        }
        Ok(())
    }
}

impl ProfiledPods {
    /// The request for a profile that takes `duration` to record.
    pub fn request(&self, path: &str, duration: Duration) -> HttpProbe {
        let Self { namespace, selector, port, service_account, tls } = self.clone();
        HttpProbe {
            namespace,
            selector: Some(selector),
            service: None,
            port,
            path: path.into(),
            method: http::Method::GET.to_string(),
            body: String::new(),
            headers: Default::default(),
            service_account,
            tls,
            period: seconds::<1>(),
            timeout: Span(duration + limit::<30>().0),
        }
    }
}
