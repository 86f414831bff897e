//! `drain` cordons a node and evicts its pods, as `kubectl drain` does. `uncordon` lets the node take pods again.

use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ListParams, PatchParams, PostParams};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::writes::write_error;
use super::{Action, Changes, Effects, Output, PrepareContext, Role, Skip};
use crate::cluster::api::{ApiError, ApiResult, Resource};
use crate::cluster::{Api, Cluster};
use crate::error::{Context, Error, Result};
use crate::json::{items, key, text};
use crate::runtime::StepContext;
use crate::spec::{Capability, NodeTarget, Span, limit};

/// A refused eviction can only be tried again, so there is nothing to watch.
const RETRY_PERIOD: Duration = Duration::from_millis(500);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Drain {
    cluster: String,
    /// `control-plane`, or `worker1`, `worker2` and so on.
    node: String,
    /// How long the pods may take to be evicted and removed.
    #[serde(default = "limit::<120>")]
    within: Span,
    /// Passes even if the node has no pod to evict.
    #[serde(default)]
    allow_empty: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Uncordon {
    cluster: String,
    node: String,
}

#[async_trait]
impl Action for Drain {
    fn subject(&self) -> String {
        self.target().to_string()
    }

    fn prepare(&mut self, context: &mut PrepareContext) -> Result<()> {
        self.within = context.time_limit("within", self.within);
        Ok(())
    }

    fn effects(&self) -> Effects {
        effects(self.target())
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let cluster = step.env().cluster(&self.cluster)?;
        let node = node_name(cluster, &self.target())?;
        set_unschedulable(&cluster.api, node, true).await?;
        let pods = pods_to_evict(&cluster.api, node).await?;
        if pods.is_empty() && !self.allow_empty {
            return Err(Error::inconclusive(format!("{node} has no pod to evict (`allowEmpty: true` allows that)")));
        }
        step.observer().before_pods_are_lost(&self.cluster).await;
        step.let_other_branches_act();
        self.evict_all(&cluster.api, node, pods).await
    }
}

impl Drain {
    fn target(&self) -> NodeTarget {
        NodeTarget::one(&self.cluster, &self.node)
    }

    async fn evict_all(&self, api: &Api, node: &str, mut pods: Vec<Value>) -> Result<Output> {
        let (deadline, count) = (Instant::now() + self.within.0, pods.len());
        loop {
            let is_last_try = Instant::now() >= deadline;
            // A pod that tolerates the cordon may be recreated on the node. Only the original pods count.
            let uids: Vec<Value> = pods.iter().map(|pod| pod["metadata"]["uid"].clone()).collect();
            pods = pods_to_evict(api, node).await?;
            pods.retain(|pod| uids.contains(&pod["metadata"]["uid"]));
            if pods.is_empty() {
                return Ok(format!("pods evicted: {count}").into());
            }
            let mut obstacles = Vec::new();
            for pod in &pods {
                obstacles.push(format!("{}: {}", key(pod), try_to_remove(api, pod).await?));
            }
            if is_last_try {
                let obstacles = obstacles.join("\n  ");
                return Err(Error::failed(format!("{node} still has pods after {}:\n  {obstacles}", self.within)));
            }
            tokio::time::sleep(RETRY_PERIOD).await;
        }
    }
}

/// Evicts the pod unless it is already terminating. Returns why it is still there.
async fn try_to_remove(api: &Api, pod: &Value) -> Result<String> {
    if pod["metadata"]["deletionTimestamp"].is_null() {
        match evict(api, pod).await {
            // A PodDisruptionBudget answers with 429.
            Err(refusal @ ApiError::Refused { .. }) => return Ok(refusal.to_string()),
            other => other.inconclusive(format!("cannot evict {}", key(pod)))?,
        }
    }
    Ok("it is still terminating".into())
}

async fn evict(api: &Api, pod: &Value) -> ApiResult<()> {
    let (namespace, name) = (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
    let eviction = &json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
        "deleteOptions": {"preconditions": {"uid": pod["metadata"]["uid"]}},
    });
    let send = |client| async move {
        let pods = kube::Api::<Pod>::namespaced(client, namespace);
        pods.create_subresource::<Value, Value>("eviction", name, &PostParams::default(), eviction).await
    };
    api.call(send).await.map(drop)
}

/// The node's pods, except static pods and those of DaemonSets, which would only come back.
async fn pods_to_evict(api: &Api, node: &str) -> Result<Vec<Value>> {
    let is_bound_to_node = |owner: &Value| matches!(text(&owner["kind"]), "DaemonSet" | "Node");
    let (on_node, mut pods) = (ListParams::default().fields(&format!("spec.nodeName={node}")), Vec::new());
    let listed = api.objects(&Resource::built_in::<Pod>(true), None).each(&on_node, |pod| pods.push(pod)).await;
    listed.inconclusive(format!("cannot list the pods on {node}"))?;
    pods.retain(|pod| !items(&pod["metadata"]["ownerReferences"]).iter().any(is_bound_to_node));
    Ok(pods)
}

#[async_trait]
impl Action for Uncordon {
    fn subject(&self) -> String {
        NodeTarget::one(&self.cluster, &self.node).to_string()
    }

    fn effects(&self) -> Effects {
        effects(NodeTarget::one(&self.cluster, &self.node))
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let cluster = step.env().cluster(&self.cluster)?;
        let node = node_name(cluster, &NodeTarget::one(&self.cluster, &self.node))?;
        set_unschedulable(&cluster.api, node, false).await?;
        Ok(Output::default())
    }
}

fn effects(target: NodeTarget) -> Effects {
    let operation = Effects::new(Role::Operation, Changes::Clusters, Skip::Allowed).on([&target.cluster]);
    Effects { capability: Some(Capability::Pods), nodes: vec![target], ..operation }
}

/// The name of the target's Node object.
fn node_name<'a>(cluster: &'a Cluster, target: &NodeTarget) -> Result<&'a str> {
    Ok(&cluster.node(target.node.as_deref().unwrap_or_default())?.hostname)
}

async fn set_unschedulable(api: &Api, node: &str, is_cordoned: bool) -> Result<()> {
    let (nodes, patch) =
        (api.objects(&Resource::built_in::<Node>(false), None), json!({"spec": {"unschedulable": is_cordoned}}));
    let patched = nodes.merge(node, None, &PatchParams::default(), &patch).await;
    patched.map(drop).map_err(|error| write_error(&error).within(format!("cannot patch Node {node}")))
}
