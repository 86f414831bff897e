//! Runs the git server of one repository in a cluster.
//!
//! The repository is a bundle in a ConfigMap, so it outlives the server's pod, and is part of every backup, checkpoint
//! and rewind.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::repository::reject_typo;
use crate::actions::wait_for;
use crate::actions::writes::{self, ManifestOrigin, write_error};
use crate::cluster::api::Resource;
use crate::error::{Context, Error, Result};
use crate::json::{take_items, text};
use crate::observe::ClusterObserver;
use crate::runtime::StepContext;
use crate::spec::{PartialObject, Span};
use crate::time_limits::Limit;

const NAMESPACE: &str = "git";
const BUNDLE_KEY: &str = "bundle";
const PORT: u16 = 8080;
const SERVE_TIMEOUT: Limit = Limit::seconds(120);

pub struct GitServer<'a> {
    pub observer: Arc<ClusterObserver>,
    pub repository: &'a str,
}

impl GitServer<'_> {
    pub fn url(&self) -> String {
        format!("http://{0}.{NAMESPACE}.svc/{0}.git", self.repository)
    }

    /// `None` if there is no such repository yet.
    pub async fn bundle(&self) -> Result<Option<Vec<u8>>> {
        let maps = self.observer.api.objects(&Resource::built_in::<ConfigMap>(true), Some(NAMESPACE));
        let listed = maps.list(&ListParams::default()).await;
        let maps = take_items(&mut listed.map_err(|error| write_error(&error).within("cannot read the repository"))?);
        let bundles = maps
            .iter()
            .filter_map(|map| Some((text(&map["metadata"]["name"]), map["binaryData"][BUNDLE_KEY].as_str()?)));
        let bundles = BTreeMap::from_iter(bundles);
        reject_typo("repository", self.repository, bundles.keys().copied())?;
        let decoded = bundles.get(self.repository).map(|bundle| BASE64_STANDARD.decode(bundle));
        decoded.transpose().input("the repository's ConfigMap has no valid git bundle")
    }

    /// Returns once a client can fetch the commit `id` by each of the names in `refs`.
    pub async fn serve(
        &self,
        step: &StepContext<'_>,
        bundle: &[u8],
        id: &str,
        refs: &[String],
        image: &str,
    ) -> Result<()> {
        if bundle.len() > writes::MAX_CONFIG_MAP_BYTES {
            return Err(Error::input("with its history, the repository exceeds a ConfigMap's limit of 1 MiB"));
        }
        writes::apply(
            &self.observer,
            step.events(),
            &self.objects(bundle, image).map(PartialObject),
            ManifestOrigin::Inline,
        )
        .await?;
        let mut request = json!({"namespace": NAMESPACE, "service": self.repository, "port": 80, "path": "/info/refs"});
        request["period"] = "200ms".into();
        let is_served =
            Vec::from_iter(refs.iter().map(|name| format!("response.body.contains('{id} {name}\\n')"))).join(" && ");
        let check = json!({"cluster": *self.observer.api.cluster, "http": request, "where": is_served});
        match wait_for(step, serde_json::from_value(check).input("invalid check")?, Span(SERVE_TIMEOUT.get())).await? {
            Some(unmet) => {
                Err(Error::inconclusive(format!("the git server does not serve the commit: {}", unmet.error)))
            }
            None => Ok(()),
        }
    }

    fn objects(&self, bundle: &[u8], image: &str) -> [Value; 4] {
        let (name, labels) = (self.repository, json!({"repository": self.repository}));
        let metadata = json!({"namespace": NAMESPACE, "name": name});
        let container = json!({
            "name": "git",
            "image": image,
            "args": ["git-server", format!("--bundle=/repository/{BUNDLE_KEY}"), format!("--port={PORT}")],
            "readinessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 1},
            "volumeMounts": [{"name": "repository", "mountPath": "/repository"}],
        });
        let pod = json!({
            "metadata": {"labels": labels},
            "spec": {"containers": [container], "volumes": [{"name": "repository", "configMap": {"name": name}}]},
        });
        let data = json!({BUNDLE_KEY: BASE64_STANDARD.encode(bundle)});
        let service = json!({"selector": labels, "ports": [{"port": 80, "targetPort": PORT}]});
        let deployment = json!({"selector": {"matchLabels": labels}, "template": pod});
        [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": data}),
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service}),
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment}),
        ]
    }
}
