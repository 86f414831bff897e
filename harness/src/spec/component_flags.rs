//! Names the Kubernetes components whose flags a scenario may set, and rejects the flags that would break the harness.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The value of each flag, keyed by its name without the leading dashes.
pub type ComponentFlags = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum KubernetesComponent {
    ApiServer,
    ControllerManager,
    Scheduler,
    Kubelet,
}

#[derive(Debug, thiserror::Error)]
pub enum FlagError {
    #[error("`{0}` is not the name of a flag; write the name as the key and the value after it, as in `v: 4`")]
    InvalidName(String),
    #[error("--{name} cannot be set: {reason}")]
    Reserved { name: String, reason: &'static str },
    #[error("--{name} has to keep {needed}, because hubspoke needs that to boot the cluster")]
    BreaksBoot { name: String, needed: String },
}

/// Flags that no component may be given, with the reason. A name that ends in `*` is a prefix.
const RESERVED_EVERYWHERE: &[(&str, &str)] = &[
    ("help version write-config-to runonce", "the component would exit"),
    ("kubeconfig bootstrap-kubeconfig master", "hubspoke connects the components to each other"),
    ("secure-port bind-address advertise-address port address node-ip", "hubspoke assigns the addresses and ports"),
    ("service-cluster-ip-range cluster-cidr node-cidr-* cluster-dns cluster-domain", "hubspoke sets up the network"),
    (
        "tls-cert-file tls-private-key-file client-ca-file root-ca-file requestheader-client-ca-file proxy-client-* \
         kubelet-client-* service-account-key-file service-account-signing-key-file service-account-private-key-file \
         cluster-signing-cert-file cluster-signing-key-file rotate-certificates rotate-server-certificates",
        "hubspoke creates the keys and certificates",
    ),
];

const RESERVED_BY_API_SERVER: &[(&str, &str)] = &[
    ("etcd-servers etcd-servers-overrides", "backups and checkpoints copy the node's own etcd"),
    ("audit-log-* audit-policy-file", "measurements and the evidence read the audit log"),
    ("kubelet-preferred-address-types kubelet-port", "log checks reach the kubelet through the API server"),
];

const RESERVED_BY_KUBELET: &[(&str, &str)] = &[
    ("config config-dir pod-manifest-path", "the kubelet runs the control plane from hubspoke's files"),
    ("root-dir container-runtime-endpoint cgroup-driver cgroup-root", "faults and checkpoints look for pods there"),
    ("hostname-override register-node", "hubspoke registers the nodes"),
    ("node-labels register-with-taints", "hubspoke registers the nodes; `patch` the Node instead"),
    ("enable-server enable-debugging-handlers", "log checks read from the kubelet"),
];

/// CoreDNS does not start, or cannot be reached, without these controllers.
const NEEDED_CONTROLLERS: [&str; 6] =
    ["deployment", "replicaset", "serviceaccount", "endpointslice", "root-ca-cert-publisher", "nodelifecycle"];
const NEEDED_APIS: [&str; 7] =
    ["api/all", "api/ga", "api/v1", "v1", "apps/v1", "coordination.k8s.io/v1", "rbac.authorization.k8s.io/v1"];

impl KubernetesComponent {
    pub const ALL: [Self; 4] = [Self::ApiServer, Self::ControllerManager, Self::Scheduler, Self::Kubelet];

    pub fn program(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
        }
    }

    pub fn runs_in_api_only_clusters(self) -> bool {
        matches!(self, Self::ApiServer | Self::ControllerManager)
    }

    /// Returns the flag's name as the component reads it: without leading dashes, and with `-` for `_`.
    pub fn check_flag(self, written: &str, value: &str, is_api_only: bool) -> Result<String, FlagError> {
        let name = written.trim_start_matches('-').replace('_', "-");
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(FlagError::InvalidName(written.into()));
        }
        if let Some(reason) = self.reason_to_reserve(&name) {
            return Err(FlagError::Reserved { name, reason });
        }
        match self.what_value_removes(&name, value, is_api_only) {
            Some(needed) => Err(FlagError::BreaksBoot { name, needed }),
            None => Ok(name),
        }
    }

    fn reason_to_reserve(self, name: &str) -> Option<&'static str> {
        let own = match self {
            Self::ApiServer => RESERVED_BY_API_SERVER,
            Self::Kubelet => RESERVED_BY_KUBELET,
            Self::ControllerManager | Self::Scheduler => &[],
        };
        let matches =
            |pattern: &str| pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start));
        let (_, reason) = RESERVED_EVERYWHERE.iter().chain(own).find(|(names, _)| names.split(' ').any(matches))?;
        Some(reason)
    }

    fn what_value_removes(self, name: &str, value: &str, is_api_only: bool) -> Option<String> {
        let entries: Vec<&str> = value.split(',').map(str::trim).collect();
        match (self, name) {
            (Self::ApiServer, "runtime-config") => {
                let api = NEEDED_APIS.into_iter().find(|api| entries.contains(&format!("{api}=false").as_str()))?;
                Some(format!("{api} enabled"))
            }
            (Self::ApiServer, "authorization-mode") if !is_api_only => {
                (!entries.contains(&"RBAC") && !entries.contains(&"AlwaysAllow")).then(|| "RBAC".into())
            }
            (Self::ControllerManager, "controllers") if !is_api_only => {
                if !entries.contains(&"*") {
                    return Some("`*`".into());
                }
                let disabled: Vec<String> =
                    entries.iter().filter_map(|entry| entry.strip_prefix('-')).map(plain).collect();
                let needed = NEEDED_CONTROLLERS.into_iter().find(|needed| disabled.contains(&plain(needed)))?;
                Some(format!("the {needed} controller"))
            }
            _ => None,
        }
    }
}

/// A controller has a short and a long name, such as `nodelifecycle` and `node-lifecycle-controller`. This makes them equal.
fn plain(controller: &str) -> String {
    controller.trim_end_matches("-controller").replace("certificate", "cert").replace('-', "")
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::KubernetesComponent::*;
    use super::*;

    #[rstest]
    #[case(ApiServer, "--event_ttl", "1m", "event-ttl")]
    #[case(ApiServer, "runtime-config", "batch/v1=false,api/all=true", "runtime-config")]
    #[case(ControllerManager, "controllers", "*,-garbagecollector,-serviceaccount-token", "controllers")]
    #[case(Kubelet, "max-pods", "20", "max-pods")]
    fn a_harmless_flag_is_accepted(
        #[case] component: KubernetesComponent,
        #[case] name: &str,
        #[case] value: &str,
        #[case] expected: &str,
    ) {
        assert_eq!(component.check_flag(name, value, false).unwrap(), expected);
    }

    #[rstest]
    #[case(ApiServer, "v=4", "", "not the name of a flag")]
    #[case(ApiServer, "--secure_port", "1", "--secure-port cannot be set")]
    #[case(ApiServer, "audit-log-format", "legacy", "audit log")]
    #[case(ApiServer, "runtime-config", "api/all=false", "keep api/all enabled")]
    #[case(ApiServer, "authorization-mode", "Node", "keep RBAC")]
    #[case(ControllerManager, "controllers", "namespace", "keep `*`")]
    #[case(ControllerManager, "controllers", "*, -node-lifecycle-controller", "the nodelifecycle controller")]
    #[case(ControllerManager, "controllers", "*,-root-ca-certificate-publisher-controller", "root-ca-cert-publisher")]
    #[case(Scheduler, "help", "true", "would exit")]
    #[case(Kubelet, "node-labels", "a=b", "`patch` the Node")]
    fn a_flag_that_breaks_the_harness_is_rejected(
        #[case] component: KubernetesComponent,
        #[case] name: &str,
        #[case] value: &str,
        #[case] cause: &str,
    ) {
        let error = component.check_flag(name, value, false).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
