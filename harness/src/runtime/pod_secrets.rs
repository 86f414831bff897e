//! Tells the redactor about the Secrets that the run's pods use on an existing cluster, because their logs may show
//! them. No other Secret is read.

use std::collections::{BTreeSet, HashSet};

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::ListParams;
use serde_json::Value;

use super::read_scope::ReadScope;
use crate::cluster::Api;
use crate::cluster::api::Resource;
use crate::events::Redactor;
use crate::json::text;

/// The fields in which a pod spec names a Secret: in `env`, in `envFrom`, in a volume and in a projected volume.
const SECRET_REFERENCES: [(&str, &str); 4] =
    [("secretKeyRef", "name"), ("secretRef", "name"), ("secret", "secretName"), ("secret", "name")];

pub struct PodSecrets {
    api: Api,
    redactor: Redactor,
    /// The namespace and name of each Secret that has been read.
    read: HashSet<(String, String)>,
}

impl PodSecrets {
    pub fn new(api: &Api, redactor: &Redactor) -> Self {
        Self { api: api.clone(), redactor: redactor.clone(), read: HashSet::new() }
    }

    /// A Secret that cannot be read is skipped. The redactor's pattern matching still applies to its values.
    pub async fn learn(&mut self, pod: &Value) {
        self.redactor.learn(&pod["spec"]);
        let namespace = text(&pod["metadata"]["namespace"]);
        let secrets = self.api.objects(&Resource::built_in::<Secret>(true), Some(namespace));
        let mut names = BTreeSet::new();
        collect_secret_names(&pod["spec"], &mut names);
        for name in names {
            let key = (namespace.to_owned(), name.to_owned());
            if !self.read.contains(&key)
                && let Ok(secret) = secrets.get(name).await
            {
                self.redactor.learn(&secret);
                self.read.insert(key);
            }
        }
    }

    pub async fn learn_all(&mut self, read_scope: &ReadScope) {
        let mut in_scope = Vec::new();
        for namespace in read_scope.namespaces() {
            let pods = self.api.objects(&Resource::built_in::<Pod>(true), Some(&namespace));
            let _ = pods
                .each(&ListParams::default(), |pod| in_scope.extend(read_scope.contains("Pod", &pod).then_some(pod)))
                .await;
        }
        for pod in &in_scope {
            self.learn(pod).await;
        }
    }
}

fn collect_secret_names<'a>(value: &'a Value, names: &mut BTreeSet<&'a str>) {
    names.extend(SECRET_REFERENCES.iter().filter_map(|(field, key)| value[field][key].as_str()));
    match value {
        Value::Object(fields) => fields.values().for_each(|field| collect_secret_names(field, names)),
        Value::Array(items) => items.iter().for_each(|item| collect_secret_names(item, names)),
        _ => {}
    }
}
