//! Recognises a kind by the names that kubectl accepts, such as `deploy`, `deployments.apps` or `Deployment`.

/// A kind at one API version.
#[derive(Clone, Debug, PartialEq)]
pub struct KindName {
    pub api_version: String,
    pub kind: String,
}

/// A kind with its other names, as API discovery lists them.
#[derive(Clone, Debug)]
pub struct KindAliases {
    pub name: KindName,
    pub plural: String,
    /// The singular and the short names.
    pub others: Vec<String>,
}

/// The API version, the kind, the plural and the short names of the common built-in kinds. As in kubectl, they take
/// precedence over a custom resource with the same name.
const BUILT_IN: [(&str, &str, &str, &str); 30] = [
    ("v1", "ConfigMap", "configmaps", "cm"),
    ("v1", "Endpoints", "endpoints", "ep"),
    ("v1", "Event", "events", "ev"),
    ("v1", "Namespace", "namespaces", "ns"),
    ("v1", "Node", "nodes", "no"),
    ("v1", "PersistentVolume", "persistentvolumes", "pv"),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims", "pvc"),
    ("v1", "Pod", "pods", "po"),
    ("v1", "ResourceQuota", "resourcequotas", "quota"),
    ("v1", "Secret", "secrets", ""),
    ("v1", "Service", "services", "svc"),
    ("v1", "ServiceAccount", "serviceaccounts", "sa"),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", "crd crds"),
    ("apps/v1", "DaemonSet", "daemonsets", "ds"),
    ("apps/v1", "Deployment", "deployments", "deploy"),
    ("apps/v1", "ReplicaSet", "replicasets", "rs"),
    ("apps/v1", "StatefulSet", "statefulsets", "sts"),
    ("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", "hpa"),
    ("batch/v1", "CronJob", "cronjobs", "cj"),
    ("batch/v1", "Job", "jobs", ""),
    ("certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests", "csr"),
    ("coordination.k8s.io/v1", "Lease", "leases", ""),
    ("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", ""),
    ("networking.k8s.io/v1", "Ingress", "ingresses", "ing"),
    ("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", "netpol"),
    ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", "pdb"),
    ("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", ""),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings", ""),
    ("rbac.authorization.k8s.io/v1", "Role", "roles", ""),
    ("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings", ""),
];

impl KindName {
    /// Empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }
}

impl KindAliases {
    pub fn built_in() -> impl Iterator<Item = Self> {
        BUILT_IN.into_iter().map(|(api_version, kind, plural, short_names)| Self {
            name: KindName { api_version: api_version.into(), kind: kind.into() },
            plural: plural.into(),
            others: short_names.split_whitespace().map(Into::into).collect(),
        })
    }

    /// Its names in lower case, without a group.
    pub fn names(&self) -> impl Iterator<Item = String> {
        [&self.plural, &self.name.kind].into_iter().chain(&self.others).map(|name| name.to_lowercase())
    }

    /// Whether `written` is one of its names, optionally followed by `.GROUP` or `.VERSION.GROUP`. The group may be
    /// shortened to its first words.
    pub fn is_named(&self, written: &str) -> bool {
        let written = written.to_lowercase();
        let (name, rest) = written.split_once('.').unwrap_or((&written, ""));
        let group = rest.strip_prefix(&format!("{}.", self.name.version())).unwrap_or(rest);
        let is_in_group = rest.is_empty() || format!("{}.", self.name.group()).starts_with(&format!("{group}."));
        is_in_group && self.names().any(|own| own == name)
    }

    /// The name that no other kind has, such as `deployments.apps`.
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.plural, self.name.group()).trim_end_matches('.').into()
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("deploy", Some("Deployment"))]
    #[case("Deployment", Some("Deployment"))]
    #[case("deployments.apps", Some("Deployment"))]
    #[case("deployment.v1.apps", Some("Deployment"))]
    #[case("roles.rbac", Some("Role"))]
    #[case("pods.v1.", Some("Pod"))]
    #[case("deployments.app", None)]
    #[case("deployments.v2.apps", None)]
    #[case("services.serving.knative.dev", None)]
    fn a_kind_is_named_as_in_kubectl(#[case] written: &str, #[case] kind: Option<&str>) {
        let found = KindAliases::built_in().find(|aliases| aliases.is_named(written));
        assert_eq!(found.map(|aliases| aliases.name.kind).as_deref(), kind);
    }
}
