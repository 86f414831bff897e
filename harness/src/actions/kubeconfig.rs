//! `kubeconfig` creates a token for a ServiceAccount, and saves a kubeconfig with that token as a param.

use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::writes::{unless_typo, write_error};
use super::{Action, Changes, Effects, Output, Role, Skip};
use crate::cluster::api::ApiResult;
use crate::cluster::{Api, Cluster, ClusterEndpoint};
use crate::error::{Context, Result};
use crate::runtime::StepContext;
use crate::spec::{Capability, PartialObject, Span};
use crate::time_limits::Limit;

const DEFAULT_LIFETIME: Duration = Duration::from_hours(7 * 24);
/// The API server issues no token for less than this.
const MIN_REQUESTED_LIFETIME: Duration = Duration::from_mins(10);
const CREATION_TIMEOUT: Limit = Limit::seconds(30);
const CREATION_POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Kubeconfig {
    /// The name of the param that gets the kubeconfig.
    #[serde(rename = "as")]
    name: String,
    cluster: String,
    namespace: String,
    service_account: String,
    /// Uses the address of the `kubernetes` Service, for a pod in the same cluster.
    #[serde(default)]
    in_cluster: bool,
    /// The API server's URL, for a client that cannot use the usual one. An empty URL changes nothing.
    #[serde(default)]
    server: String,
    /// How long the token is valid. The API server accepts it for up to 70 s longer.
    lifetime: Option<Span>,
}

#[async_trait]
impl Action for Kubeconfig {
    fn effects(&self) -> Effects {
        let reason = "the token would expire while the checkpoint is stored; put the checkpoint before this step";
        let skip =
            if self.lifetime.is_some() { Skip::NotByCheckpoint { restart: false, reason } } else { Skip::Allowed };
        Effects {
            saves: Some(self.name.clone()),
            needs_pods: self.in_cluster,
            // Only in a kind cluster can hubspoke read the key that signs tokens.
            capability: self.short_lifetime().map(|_| Capability::Faults),
            ..Effects::new(Role::Operation, Changes::Clusters, skip).on([&self.cluster])
        }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let cluster = step.env().cluster(&self.cluster)?;
        let context = format!("cannot get a token for {}/{}", self.namespace, self.service_account);
        let token = match self.token(cluster).await {
            Ok(token) => token,
            Err(error) => {
                let metadata = json!({"namespace": self.namespace, "name": self.service_account});
                let account =
                    PartialObject(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
                return Err(unless_typo(
                    write_error(&error).within(context),
                    &step.cluster_observer(&self.cluster)?,
                    &account,
                )
                .await);
            }
        };
        let token = match self.short_lifetime() {
            Some(lifetime) => cluster.shorten_token(&token, lifetime).await?,
            None => token,
        };
        let mut endpoint = if self.in_cluster {
            in_cluster_endpoint(&cluster.api, &self.namespace).await?
        } else {
            cluster.endpoint()
        };
        if !self.server.is_empty() {
            endpoint.server.clone_from(&self.server);
        }
        let kubeconfig = crate::cluster::kubeconfig(&cluster.name, &endpoint, Some(json!({"token": token})));
        step.events().redactor.learn_file(&kubeconfig);
        Ok(Output::saving(&self.name, kubeconfig.into()))
    }
}

impl Kubeconfig {
    fn short_lifetime(&self) -> Option<Duration> {
        self.lifetime.map(|span| span.0).filter(|lifetime| *lifetime < MIN_REQUESTED_LIFETIME)
    }

    async fn token(&self, cluster: &Cluster) -> ApiResult<String> {
        let name = &self.service_account;
        let accounts = |client| kube::Api::<ServiceAccount>::namespaced(client, &self.namespace);
        let get = || cluster.api.call(|client| async move { accounts(client).get(name).await });
        let account = if name == "default" { once_created(get).await } else { get().await }?;
        let lifetime = self.lifetime.map_or(DEFAULT_LIFETIME, |span| span.0).max(MIN_REQUESTED_LIFETIME);
        let token = cluster.api.token(&self.namespace, name, lifetime).await?;
        Ok(if self.lifetime.is_some() {
            token
        } else {
            cluster.stable_token(account.metadata.uid.unwrap_or_default(), token)
        })
    }
}

/// The address and the CA with which the cluster's own pods reach its API server.
async fn in_cluster_endpoint(api: &Api, namespace: &str) -> Result<ClusterEndpoint> {
    let read =
        |client| async move { kube::Api::<ConfigMap>::namespaced(client, namespace).get("kube-root-ca.crt").await };
    let root = once_created(|| api.call(read)).await.inconclusive("cannot read the cluster's CA")?;
    let ca_certificate = root.data.unwrap_or_default().remove("ca.crt").unwrap_or_default();
    Ok(ClusterEndpoint { server: "https://kubernetes.default.svc".into(), ca_certificate })
}

/// Gets an object that the controller manager adds to each namespace, which a new namespace still lacks.
async fn once_created<T, F: Future<Output = ApiResult<T>>>(get: impl Fn() -> F) -> ApiResult<T> {
    let deadline = Instant::now() + CREATION_TIMEOUT.get();
    loop {
        match get().await {
            Err(error) if error.is(404) && Instant::now() < deadline => sleep(CREATION_POLL).await,
            response => return response,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::api::ApiError;

    #[rstest::rstest]
    #[case::created_late(404, 5, true)]
    #[case::never_created(404, 3600, false)]
    #[case::forbidden(403, 5, false)]
    #[tokio::test(start_paused = true)]
    async fn only_a_missing_object_is_awaited(#[case] code: u16, #[case] seconds: u64, #[case] is_found: bool) {
        let readable_at = Instant::now() + Duration::from_secs(seconds);
        let get = || async move {
            if Instant::now() < readable_at { Err(ApiError::Refused { code, message: String::new() }) } else { Ok(()) }
        };
        assert_eq!(once_created(get).await.is_ok(), is_found);
    }
}
