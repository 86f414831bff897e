//! Defines how a step names a whole cluster, or one of its nodes.

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

pub const CONTROL_PLANE: &str = "control-plane";

/// A cluster's name for all of its nodes, or `{cluster, node}` for one node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(deny_unknown_fields, extend("type" = ["string", "object"]))]
pub struct NodeTarget {
    pub cluster: String,
    /// `control-plane`, or `worker1`, `worker2` and so on.
    pub node: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a cluster's name, or {cluster, node}")]
struct WrittenNode {
    cluster: String,
    node: String,
}

impl NodeTarget {
    pub fn whole(cluster: &str) -> Self {
        Self { cluster: cluster.into(), node: None }
    }

    /// `node` may also be the name of the control plane's Node object, as a pod's `nodeName` has it.
    pub fn one(cluster: &str, node: &str) -> Self {
        let node = if node.ends_with(&format!("{cluster}-{CONTROL_PLANE}")) { CONTROL_PLANE } else { node };
        Self { cluster: cluster.into(), node: Some(node.into()) }
    }

    pub fn includes(&self, cluster: &str, node: &str) -> bool {
        self.cluster == cluster && self.node.as_deref().is_none_or(|own| own == node)
    }

    pub fn includes_control_plane(&self) -> bool {
        self.includes(&self.cluster, CONTROL_PLANE)
    }
}

impl std::fmt::Display for NodeTarget {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.node {
            Some(node) => write!(out, "{node} of {}", self.cluster),
            None => out.write_str(&self.cluster),
        }
    }
}

impl<'de> Deserialize<'de> for NodeTarget {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(cluster) => Ok(Self { cluster, node: None }),
            // serde would read a list as the fields in order, and `[hub, spoke]` as a node named `spoke`.
            Value::Array(_) => Err(D::Error::custom("expected a cluster's name, or {cluster, node}, and found a list")),
            other => {
                let WrittenNode { cluster, node } = WrittenNode::deserialize(other).map_err(D::Error::custom)?;
                Ok(Self::one(&cluster, &node))
            }
        }
    }
}

impl Serialize for NodeTarget {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.node {
            Some(node) => json!({"cluster": self.cluster, "node": node}).serialize(serializer),
            None => serializer.serialize_str(&self.cluster),
        }
    }
}
