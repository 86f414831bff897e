//! Fetches the schema of a kind from its CRD, or from the cluster's OpenAPI document.

use std::collections::HashMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::cluster::Api;
use crate::cluster::api::{ApiResult, Resource};
use crate::json::items;
use crate::shape::Schema;

/// Caches the schemas of built-in kinds, which do not change during a cluster's lifetime.
#[derive(Default)]
pub struct SchemaCache(Mutex<BuiltInSchemas>);

#[derive(Default)]
struct BuiltInSchemas {
    connection: u64,
    /// By API version.
    documents: HashMap<String, Value>,
    /// By `API_VERSION KIND`.
    kinds: HashMap<String, Schema>,
}

impl SchemaCache {
    pub async fn of(&self, api: &Api, api_version: &str, kind: &str, resource: &Resource) -> ApiResult<Schema> {
        // The OpenAPI document lags behind a CRD, so the CRD is tried first.
        if let Some(definition) = definition(api, api_version, resource).await? {
            let name = api_version.rsplit('/').next().unwrap_or_default();
            let version = items(&definition["spec"]["versions"]).iter().find(|version| version["name"] == name);
            return Ok(Schema::from_crd(&version.unwrap_or(&Value::Null)["schema"]["openAPIV3Schema"]));
        }
        let group = group(api_version);
        if group.contains('.') && !group.ends_with(".k8s.io") {
            let schema = Schema::from_openapi(&document(api, api_version).await?, api_version, kind, true);
            return Ok(schema.unwrap_or_else(Schema::unknown));
        }
        let mut built_in = self.0.lock().await;
        if built_in.connection != api.connection() {
            *built_in = BuiltInSchemas { connection: api.connection(), ..Default::default() };
        }
        let key = format!("{api_version} {kind}");
        if let Some(schema) = built_in.kinds.get(&key) {
            return Ok(schema.clone());
        }
        if built_in.documents.get(api_version).is_none_or(Value::is_null) {
            built_in.documents.insert(api_version.into(), document(api, api_version).await?);
        }
        let Some(schema) = Schema::from_openapi(&built_in.documents[api_version], api_version, kind, false) else {
            return Ok(Schema::unknown());
        };
        built_in.kinds.insert(key, schema.clone());
        Ok(schema)
    }
}

fn group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Returns null if the document is unavailable. Fields are then compared as if the schema preserved unknown fields.
async fn document(api: &Api, api_version: &str) -> ApiResult<Value> {
    let root = if group(api_version).is_empty() { "api" } else { "apis" };
    match api.get_text(&format!("/openapi/v3/{root}/{api_version}")).await {
        Err(error) if error.is(403) || error.is(404) || error.is(503) => Ok(Value::Null),
        // Just after a group's last CRD is deleted, the response is a 200 with no body.
        other => Ok(serde_json::from_str(&other?).unwrap_or_default()),
    }
}

/// The kind's CustomResourceDefinition, if it has one and the user may read it.
pub async fn definition(api: &Api, api_version: &str, resource: &Resource) -> ApiResult<Option<Value>> {
    let group = group(api_version);
    if !group.contains('.') {
        return Ok(None);
    }
    let name = format!("{}.{group}", resource.names.plural);
    match api.objects(&Resource::built_in::<CustomResourceDefinition>(false), None).get(&name).await {
        Err(error) if error.is(403) || error.is(404) => Ok(None),
        other => other.map(Some),
    }
}
