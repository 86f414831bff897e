//! Tracks which objects of an existing cluster a run may read for evidence: those that its steps name or create.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use indexmap::IndexSet;
use serde_json::Value;

use crate::host::lock;
use crate::json::text;
use crate::spec::{LabelSelector, Selection};

/// The kinds whose pods have the owner's name as a prefix of their own.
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

/// The scope of each existing cluster. A kind cluster needs none, because the run owns all of it.
pub type ReadScopes = BTreeMap<String, ReadScope>;

/// The scope grows as more steps are planned. Clones share their state.
#[derive(Clone)]
pub struct ReadScope {
    targets: Arc<Mutex<IndexSet<ReadTarget>>>,
    default_namespace: String,
}

impl ReadScope {
    pub fn new(default_namespace: String) -> Self {
        Self { targets: Arc::default(), default_namespace }
    }

    /// Returns whether the target is new.
    pub fn add(&self, mut target: ReadTarget) -> bool {
        if let ReadTarget::Objects(Selection { kind, namespace, .. }) = &mut target
            && (kind == "Pod" || WORKLOADS.contains(&kind.as_str()))
        {
            namespace.get_or_insert_with(|| self.default_namespace.clone());
        }
        lock(&self.targets).insert(target)
    }

    pub fn all(&self) -> Vec<ReadTarget> {
        lock(&self.targets).iter().cloned().collect()
    }

    pub fn namespaces(&self) -> BTreeSet<String> {
        lock(&self.targets).iter().filter_map(namespace_of).map(Into::into).collect()
    }

    /// `object` is a complete object, or has just the metadata from an Event's `involvedObject`.
    pub fn contains(&self, kind: &str, object: &Value) -> bool {
        lock(&self.targets).iter().any(|target| covers(target, kind, object))
    }
}

fn namespace_of(target: &ReadTarget) -> Option<&str> {
    match target {
        ReadTarget::Namespace(namespace) | ReadTarget::Pods { namespace, .. } => Some(namespace),
        ReadTarget::Objects(selection) => selection.namespace.as_deref(),
    }
}

fn covers(target: &ReadTarget, kind: &str, object: &Value) -> bool {
    let metadata = &object["metadata"];
    if namespace_of(target) != metadata["namespace"].as_str() {
        return false;
    }
    match target {
        ReadTarget::Namespace(_) => true,
        ReadTarget::Pods { selector, .. } => {
            kind == "Pod" && LabelSelector::parse(selector).is_ok_and(|selector| selector.selects(&metadata["labels"]))
        }
        ReadTarget::Objects(selection) => {
            let has_name_prefix = |name: &String| text(&metadata["name"]).starts_with(&format!("{name}-"));
            let is_from_workload =
                WORKLOADS.contains(&selection.kind.as_str()) && selection.name.as_ref().is_some_and(has_name_prefix);
            is_from_workload || selection.kind == kind && selection.selects(object)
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
    fn contains_the_pods_that_steps_name_or_create(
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
        assert_eq!(read_scope.contains("Pod", &pod), expected);
    }
}
