//! `kubeconfig`.

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use kube::api::PostParams;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::writes::{unless_typo, write_error};
use super::{Action, Verb};
use crate::env::api::ApiResult;
use crate::env::{self, Api, Cluster, Endpoint};
use crate::error::{Context, Result};
use crate::json::text;
use crate::plan::Planning;
use crate::runner::Turn;
use crate::spec::Partial;

const TOKEN_SECONDS: i64 = 7 * 24 * 3600;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Kubeconfig {
    #[serde(rename = "as")]
    name: String,
    cluster: String,
    namespace: String,
    service_account: String,
    /// For a pod of the same cluster: the address is the `kubernetes` Service's.
    #[serde(default)]
    in_cluster: bool,
}

impl Verb for Kubeconfig {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        planning.saves(&self.name);
        Ok(self)
    }
}

#[async_trait]
impl Action for Kubeconfig {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let cluster = turn.env().cluster(&self.cluster)?;
        let cannot = format!("cannot get a token for {}/{}", self.namespace, self.service_account);
        let token = match self.token(cluster).await {
            Ok(token) => token,
            Err(error) => {
                let metadata = json!({"namespace": self.namespace, "name": self.service_account});
                let account = Partial(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
                return Err(
                    unless_typo(write_error(&error).within(cannot), &turn.vantage(&self.cluster)?, &account).await
                );
            }
        };
        let endpoint =
            if self.in_cluster { inner_endpoint(&cluster.api, &self.namespace).await? } else { cluster.endpoint() };
        let kubeconfig = env::kubeconfig(&cluster.name, &endpoint, Some(json!({"token": token})));
        turn.events.redactor.learn_file(&kubeconfig);
        turn.save(&self.name, kubeconfig.into());
        Ok(String::new())
    }

    async fn resume(&self, turn: &Turn) -> Result<()> {
        turn.events.redactor.learn_file(text(&turn.scope().saved(&self.name).unwrap_or_default()));
        Ok(())
    }
}

impl Kubeconfig {
    async fn token(&self, cluster: &Cluster) -> ApiResult<String> {
        let name = &self.service_account;
        let accounts = |client| kube::Api::<ServiceAccount>::namespaced(client, &self.namespace);
        let account = cluster.api.call(|client| async move { accounts(client).get(name).await }).await?;
        let lifetime = &json!({"spec": {"expirationSeconds": TOKEN_SECONDS}});
        let ask = |client| async move {
            accounts(client).create_subresource("token", name, &PostParams::default(), lifetime).await
        };
        let answer: Value = cluster.api.call(ask).await?;
        Ok(cluster.lasting_token(account.metadata.uid.unwrap_or_default(), text(&answer["status"]["token"]).into()))
    }
}

/// How the cluster's own pods reach it.
async fn inner_endpoint(api: &Api, namespace: &str) -> Result<Endpoint> {
    let read =
        |client| async move { kube::Api::<ConfigMap>::namespaced(client, namespace).get("kube-root-ca.crt").await };
    let root = api.call(read).await.inconclusive("cannot read the cluster's authority")?;
    let authority = root.data.unwrap_or_default().remove("ca.crt").unwrap_or_default();
    Ok(Endpoint { server: "https://kubernetes.default.svc".into(), authority })
}
