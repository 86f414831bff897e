//! The part of an existing cluster that is the run's business: what its steps name or make.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use indexmap::IndexSet;
use serde_json::Value;

use crate::host::lock;
use crate::json::text;
use crate::spec::{LabelSelector, Selection};

/// Their pods' names begin with their own.
const WORKLOADS: [&str; 6] = ["CronJob", "DaemonSet", "Deployment", "Job", "ReplicaSet", "StatefulSet"];

/// Something that a step names or creates.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ReadTarget {
    Objects(Selection),
    Pods {
        namespace: String,
        selector: String,
    },
    /// The namespace with every object in it.
    Namespace(String),
}

/// By cluster. A kind cluster has none, as all of it is the run's.
pub type ReadScopes = BTreeMap<String, ReadScope>;

/// It grows as steps become known. Clones share their state.
#[derive(Clone)]
pub struct ReadScope {
    named: Arc<Mutex<IndexSet<ReadTarget>>>,
    default_namespace: String,
}

impl ReadScope {
    pub fn new(default_namespace: String) -> Self {
        Self { named: Arc::default(), default_namespace }
    }

    /// Returns whether it is new.
    pub fn add(&self, mut named: ReadTarget) -> bool {
        if let ReadTarget::Objects(Selection { kind, namespace, .. }) = &mut named
            && (kind == "Pod" || WORKLOADS.contains(&kind.as_str()))
        {
            namespace.get_or_insert_with(|| self.default_namespace.clone());
        }
        lock(&self.named).insert(named)
    }

    pub fn all(&self) -> Vec<ReadTarget> {
        lock(&self.named).iter().cloned().collect()
    }

    pub fn namespaces(&self) -> BTreeSet<String> {
        lock(&self.named).iter().filter_map(namespace_of).map(Into::into).collect()
    }

    /// `object` is a whole one, or what an event says of one.
    pub fn holds(&self, kind: &str, object: &Value) -> bool {
        lock(&self.named).iter().any(|named| covers(named, kind, object))
    }
}

fn namespace_of(named: &ReadTarget) -> Option<&str> {
    match named {
        ReadTarget::Namespace(namespace) | ReadTarget::Pods { namespace, .. } => Some(namespace),
        ReadTarget::Objects(selection) => selection.namespace.as_deref(),
    }
}

fn covers(named: &ReadTarget, kind: &str, object: &Value) -> bool {
    let metadata = &object["metadata"];
    if namespace_of(named) != metadata["namespace"].as_str() {
        return false;
    }
    match named {
        ReadTarget::Namespace(_) => true,
        ReadTarget::Pods { selector, .. } => {
            kind == "Pod" && LabelSelector::parse(selector).is_ok_and(|selector| selector.selects(&metadata["labels"]))
        }
        ReadTarget::Objects(selection) => {
            let is_named_after = |name: &String| text(&metadata["name"]).starts_with(&format!("{name}-"));
            let is_made_by_it =
                WORKLOADS.contains(&selection.kind.as_str()) && selection.name.as_ref().is_some_and(is_named_after);
            is_made_by_it || selection.kind == kind && selection.selects(object)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;
    use serde_json::json;

    #[rstest]
    #[case("made", "any", "other", true)]
    #[case("shared", "any", "talker", true)]
    #[case("shared", "any", "other", false)]
    #[case("shared", "settings-1", "other", false)]
    #[case("default", "web-5d9f-x", "other", true)]
    #[case("default", "webhook", "other", false)]
    #[case("elsewhere", "web-5d9f-x", "talker", false)]
    fn it_holds_a_pod_that_is_named_or_made(
        #[case] namespace: &str,
        #[case] name: &str,
        #[case] app: &str,
        #[case] expected: bool,
    ) {
        let read_scope = ReadScope::new("default".into());
        read_scope.add(ReadTarget::Namespace("made".into()));
        read_scope.add(ReadTarget::Pods { namespace: "shared".into(), selector: "app=talker".into() });
        read_scope.add(ReadTarget::Objects(Selection {
            name: Some("web".into()),
            ..Selection::all("apps/v1", "Deployment")
        }));
        let settings = Selection { name: Some("settings".into()), ..Selection::all("v1", "ConfigMap") };
        read_scope.add(ReadTarget::Objects(Selection { namespace: Some("shared".into()), ..settings }));
        let pod = json!({"metadata": {"namespace": namespace, "name": name, "labels": {"app": app}}});
        assert_eq!(read_scope.holds("Pod", &pod), expected);
    }
}
