//! The check `http`: a selected pod gives a matching response.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::form::{CheckForm, CheckOptions};
use super::{Check, CheckSyntaxError, Probe, polled};
use crate::spec::{ScalarText, Span, limit, seconds};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct HttpProbe {
    pub namespace: String,
    /// A label selector for the pods.
    pub selector: Option<String>,
    /// In place of `selector`: a Service, whose ready pods get the request.
    pub service: Option<String>,
    /// The number or the name of a port of the pods, or of the Service.
    pub port: Port,
    /// With any query string. By default `/`.
    #[serde(default = "root_path")]
    pub path: String,
    #[serde(default = "get_method")]
    pub method: String,
    #[serde(default)]
    pub body: String,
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

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a port's name, or a number from 1 to 65535")]
pub enum Port {
    Number(NonZeroU16),
    Name(String),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "`ca` or `insecureSkipVerify: true` in a map")]
pub struct TlsSettings {
    /// The CA that must have signed the server's certificate, in PEM.
    pub ca: Option<String>,
    /// In place of `ca`: accepts any certificate.
    #[serde(default)]
    pub insecure_skip_verify: bool,
    /// The name that the server's certificate must have. By default `SERVICE.NAMESPACE.svc`, or else `localhost`.
    pub server_name: Option<String>,
    /// A client certificate, in PEM.
    pub certificate: Option<String>,
    /// The key of the client certificate, in PEM.
    pub key: Option<String>,
}

fn root_path() -> String {
    "/".into()
}

pub(super) fn get_method() -> String {
    "GET".into()
}

impl HttpProbe {
    pub(in crate::spec) fn validate(&self) -> Result<(), CheckSyntaxError> {
        let problem = match &self.tls {
            _ if self.selector.is_some() == self.service.is_some() => "give either `selector` or `service`",
            _ if !self.path.starts_with('/') => "`path` must start with `/`",
            Some(tls) if tls.ca.is_some() == tls.insecure_skip_verify => {
                "`tls` needs either `ca` or `insecureSkipVerify: true`"
            }
            Some(tls) if tls.certificate.is_some() != tls.key.is_some() => "`certificate` and `key` go together",
            _ => return Ok(self.request().map(drop)?),
        };
        Err(CheckSyntaxError::Invalid(problem))
    }

    /// The name by which a client in the cluster would reach the server.
    pub fn host(&self) -> String {
        let of_service = || Some(format!("{}.{}.svc", self.service.as_ref()?, self.namespace));
        self.tls.as_ref().and_then(|tls| tls.server_name.clone()).or_else(of_service).unwrap_or("localhost".into())
    }

    pub fn request(&self) -> http::Result<http::Request<String>> {
        let mut request = http::Request::builder().method(self.method.as_str()).uri(&self.path);
        if !self.headers.keys().any(|name| name.eq_ignore_ascii_case("host")) {
            request = request.header(http::header::HOST, self.host());
        }
        for (name, value) in &self.headers {
            request = request.header(name, value.0.trim());
        }
        request.body(self.body.clone())
    }

    pub(super) fn target(&self) -> String {
        self.service.as_ref().map(|service| format!("service {service}")).or(self.selector.clone()).unwrap_or_default()
    }

    pub(super) fn sent(&self) -> Value {
        let headers: Value = self.headers.iter().map(|(name, value)| (name, value.0.as_str())).collect();
        let lines: Vec<String> = self.headers.iter().map(|(name, value)| format!("{name}: {}", value.0)).collect();
        json!([headers, lines, self.path, self.body, self.tls.as_ref().map(|tls| &tls.key)])
    }
}

impl std::fmt::Display for Port {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Name(name) => name.fmt(out),
        }
    }
}

impl CheckForm for HttpProbe {
    const OPTIONS: &[&str] = polled::OPTIONS;
    const IS_OBJECT: bool = false;

    fn into_check(mut self, options: &CheckOptions) -> Result<Check, CheckSyntaxError> {
        self.method = self.method.to_uppercase();
        self.validate()?;
        Probe::Http(self).into_check(options, Some("response.status >= 200 && response.status < 300"))
    }
}
