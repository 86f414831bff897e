//! Generates the kubelet's configuration and its command line.

use serde_json::{Map, Value, json};

use super::exec_script;
use crate::cluster::{Node, NodeRole};
use crate::docker::ContainerFile;
use crate::error::{Context, Result};
use crate::spec::{KubernetesComponent, KubernetesVersion};

pub(super) fn start_script(node: &Node) -> Result<String> {
    let mut command = vec![
        "/usr/bin/kubelet".into(),
        "--config=/var/lib/kubelet/config.yaml".into(),
        "--kubeconfig=/etc/kubernetes/kubelet.conf".into(),
        format!("--node-ip={}", node.alias),
    ];
    node.settings.apply_to(Some(KubernetesComponent::Kubelet), &mut command);
    exec_script(&command)
}

pub async fn kubelet_file(node: &Node) -> Result<ContainerFile> {
    let minor = node.preloaded().minor_version()?;
    // A later release may have removed a feature gate, and the kubelet refuses a gate that it does not know.
    let help = match minor > KubernetesVersion::DEFAULT.minor() {
        true => Some(node.container.shell("kubelet --help", &[]).await?),
        false => None,
    };
    let mut config = for_version(minor, help.as_deref())?;
    // As in kind, workloads stay off the control plane if there are workers.
    if node.role == NodeRole::ControlPlane && node.settings.workers > 0 {
        let taint = json!({"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"});
        config.insert("registerWithTaints".into(), json!([taint]));
    }
    Ok(ContainerFile::new("/var/lib/kubelet/config.yaml", Value::from(config).to_string()))
}

/// Leaves out the settings that the version does not know. `help` lists the feature gates that can still be set.
fn for_version(minor: u8, help: Option<&str>) -> Result<Map<String, Value>> {
    let mut config: Map<String, Value> = serde_saphyr::from_str(template!("kubelet.yaml")).environment("kubelet")?;
    if minor < 31 {
        config.remove("failCgroupV1");
    }
    if minor < 32 {
        config.remove("crashLoopBackOff");
    }
    if let Some(Value::Object(gates)) = config.get_mut("featureGates") {
        gates.retain(|gate, _| minor >= 32 || gate != "KubeletCrashLoopBackOffMax");
        gates.retain(|gate, _| help.is_none_or(|help| help.contains(&format!("{gate}="))));
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(31, None, &["KubeletInUserNamespace"])]
    #[case(34, None, &["KubeletInUserNamespace", "KubeletCrashLoopBackOffMax"])]
    #[case(40, Some("KubeletInUserNamespace=true|false (BETA - default=true)"), &["KubeletInUserNamespace"])]
    fn only_known_gates_are_set(#[case] minor: u8, #[case] help: Option<&str>, #[case] expected: &[&str]) {
        let config = for_version(minor, help).unwrap();
        assert_eq!(Vec::from_iter(config["featureGates"].as_object().unwrap().keys()), expected);
    }
}
