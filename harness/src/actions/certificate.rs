//! `certificate` gives a webhook or an aggregated API server a serving certificate, and makes the API server trust it.

use std::net::IpAddr;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::api::ListParams;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::writes::{self, ManifestOrigin, ObjectPatch, write_error};
use super::{Action, Changes, Effects, Output, Role, Skip};
use crate::cluster::Api;
use crate::cluster::api::{ApiResult, PatchType};
use crate::cluster::pki::CertificateAuthority;
use crate::error::{Error, Result};
use crate::json::items;
use crate::params::Validator;
use crate::runtime::StepContext;
use crate::spec::PartialObject;

/// The kinds in which the API server is told to call a Service.
const CALLERS: [(&str, &str); 4] = [
    ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"),
    ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("apiregistration.k8s.io/v1", "APIService"),
];

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Certificate {
    cluster: String,
    namespace: String,
    /// The name of the Secret that gets `tls.crt`, `tls.key` and `ca.crt`.
    secret: String,
    /// A Service in that namespace. The certificate has its names, and the objects that call it get the CA.
    service: Option<String>,
    /// More DNS names and IP addresses for the certificate.
    #[serde(default)]
    hosts: Vec<String>,
    /// The name of a param that gets the CA in base64, as a `caBundle` takes it.
    #[serde(rename = "as")]
    name: Option<String>,
}

#[async_trait]
impl Action for Certificate {
    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        if self.service.is_none() && self.hosts.is_empty() {
            return Err(validator.error("`certificate` needs `service` or `hosts`"));
        }
        let is_name =
            |host: &str| !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-.*".contains(c));
        match self.host_names().iter().find(|host| !is_name(host) && host.parse::<IpAddr>().is_err()) {
            Some(host) => Err(validator.error(format!("`{host}` is not a DNS name or an IP address"))),
            None => Ok(()),
        }
    }

    fn subject(&self) -> String {
        format!("{} on {}", self.secret, self.cluster)
    }

    fn effects(&self) -> Effects {
        Effects {
            saves: self.name.clone(),
            ..Effects::new(Role::Support, Changes::Clusters, Skip::Allowed).on([&self.cluster])
        }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let (observer, hosts) = (step.cluster_observer(&self.cluster)?, self.host_names());
        let authority = CertificateAuthority::new("serving", None)?;
        let pair = authority.server(&Vec::from_iter(hosts.iter().map(String::as_str)))?;
        let [certificate, key, ca_bundle] =
            [&pair.certificate, &pair.key, &authority.pair.certificate].map(|pem| BASE64_STANDARD.encode(pem));
        let secret = PartialObject(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": self.namespace, "name": self.secret},
            "type": "kubernetes.io/tls",
            "data": {"tls.crt": certificate, "tls.key": key, "ca.crt": ca_bundle},
        }));
        step.events().redactor.learn(&secret.0);
        writes::apply(&observer, step.events(), &[secret], ManifestOrigin::Inline).await?;

        let callers = self.callers(&observer.api).await;
        let callers = callers.map_err(|error| write_error(&error).within("cannot list the webhooks"))?;
        // A webhook that lacks its CA and ignores failures would be bypassed silently.
        if let (Some(service), None, true) = (&self.service, &self.name, callers.is_empty()) {
            return Err(Error::input(format!(
                "no webhook, CRD or APIService calls the Service {}/{service}; apply those first, or use `hosts` or `as`",
                self.namespace
            )));
        }
        let mut lines = Vec::new();
        for (object, paths) in callers {
            let add = |path: &String| json!({"op": "add", "path": format!("{path}/caBundle"), "value": ca_bundle});
            let operations = &Vec::from_iter(paths.iter().map(add));
            let patch = ObjectPatch { object: &object, subresource: None, patch_type: PatchType::Json, operations };
            patch.send(&observer, step.events()).await?;
            lines.push(format!("set the caBundle of {object}"));
        }
        Ok(Output { saved: self.name.clone().map(|name| (name, ca_bundle.into())), ..lines.join("\n").into() })
    }
}

impl Certificate {
    fn host_names(&self) -> Vec<String> {
        let namespace = &self.namespace;
        let endings = [
            String::new(),
            format!(".{namespace}"),
            format!(".{namespace}.svc"),
            format!(".{namespace}.svc.cluster.local"),
        ];
        let of_service =
            self.service.iter().flat_map(|service| endings.iter().map(move |end| format!("{service}{end}")));
        of_service.chain(self.hosts.clone()).collect()
    }

    /// Each object that calls the Service, with the paths of its client configurations.
    async fn callers(&self, api: &Api) -> ApiResult<Vec<(PartialObject, Vec<String>)>> {
        let mut callers = Vec::new();
        let Some(service) = &self.service else { return Ok(callers) };
        for (api_version, kind) in CALLERS {
            let Some(resource) = api.resource(api_version, kind).await? else { continue };
            let add = |object: Value| {
                let paths = client_configs(&object, &self.namespace, service);
                let name =
                    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": object["metadata"]["name"]}});
                callers.extend((!paths.is_empty()).then_some((PartialObject(name), paths)));
            };
            api.objects(&resource, None).each(&ListParams::default(), add).await?;
        }
        Ok(callers)
    }
}

/// The JSON pointers at which `object` tells the API server to call that Service.
pub fn client_configs(object: &Value, namespace: &str, service: &str) -> Vec<String> {
    let webhooks = (0..items(&object["webhooks"]).len()).map(|index| format!("/webhooks/{index}/clientConfig"));
    let calls_service = |path: &String| {
        object.pointer(path).is_some_and(|config| {
            // The server rejects an APIService that has both a CA and this field.
            config["insecureSkipTLSVerify"] != true
                && config["service"]["namespace"] == namespace
                && config["service"]["name"] == service
        })
    };
    webhooks.chain(["/spec", "/spec/conversion/webhook/clientConfig"].map(Into::into)).filter(calls_service).collect()
}
