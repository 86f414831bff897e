//! Describes how a kind cluster is set up: its nodes, and the flags of its components.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CONTROL_PLANE, ComponentFlags, KubernetesComponent};

/// Its serialized form is that of a cluster in a scenario file.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSettings {
    pub workers: u8,
    pub api_only: bool,
    pub flags: BTreeMap<KubernetesComponent, ComponentFlags>,
    pub feature_gates: BTreeMap<String, bool>,
}

impl ClusterSettings {
    /// The number of containers.
    pub fn node_count(&self) -> usize {
        usize::from(self.workers) + 1
    }

    /// The names by which steps refer to the nodes. The control plane comes first.
    pub fn node_names(&self) -> Vec<String> {
        let workers = (1..=self.workers).map(|number| format!("worker{number}"));
        [CONTROL_PLANE.to_owned()].into_iter().chain(workers).collect()
    }

    pub fn flag(&self, component: KubernetesComponent, name: &str) -> Option<&str> {
        self.flags.get(&component)?.get(name).map(String::as_str)
    }

    /// Whether the user has changed the command line of `component`.
    pub fn customizes(&self, component: KubernetesComponent) -> bool {
        !self.feature_gates.is_empty() || self.flags.get(&component).is_some_and(|flags| !flags.is_empty())
    }

    /// Adds the feature gates and the flags of `component` to `command`. A flag replaces the default of the same name,
    /// because Kubernetes would merge the two values of a flag that takes a list.
    pub fn apply_to(&self, component: Option<KubernetesComponent>, command: &mut Vec<String>) {
        let flags = component.and_then(|component| self.flags.get(&component)).cloned().unwrap_or_default();
        let name_of = |word: &str| Some(word.strip_prefix("--")?.split('=').next()?.to_owned());
        command.retain(|word| name_of(word).is_none_or(|name| !flags.contains_key(&name)));
        if !self.feature_gates.is_empty() {
            let gates: Vec<String> = self.feature_gates.iter().map(|(gate, is_on)| format!("{gate}={is_on}")).collect();
            command.push(format!("--feature-gates={}", gates.join(",")));
        }
        command.extend(flags.iter().map(|(name, value)| format!("--{name}={value}")));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flag_replaces_its_default_and_comes_after_the_feature_gates() {
        let flags = json!({"apiServer": {"plugins": "B", "feature-gates": "X=false"}, "kubelet": {"v": "4"}});
        let settings = json!({"workers": 0, "apiOnly": false, "flags": flags, "featureGates": {"X": true, "Y": false}});
        let settings: ClusterSettings = serde_json::from_value(settings).unwrap();
        let mut command = ["plugins", "--plugins=A", "--plugins-dir=/", "--other"].map(String::from).to_vec();
        settings.apply_to(Some(KubernetesComponent::ApiServer), &mut command);
        let expected =
            "plugins --plugins-dir=/ --other --feature-gates=X=true,Y=false --feature-gates=X=false --plugins=B";
        assert_eq!(command.join(" "), expected);
    }
}
