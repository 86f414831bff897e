//! Builds kubeconfigs.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::cluster::ClusterEndpoint;
use crate::cluster::pki::{CertificateAndKey, CertificateAuthority};

/// Builds a kubeconfig. `user` has the kubeconfig's format, such as `{"token": ...}`.
pub fn kubeconfig(name: &str, endpoint: &ClusterEndpoint, user: Option<Value>) -> String {
    let mut cluster = json!({"server": endpoint.server});
    if !endpoint.ca_certificate.is_empty() {
        cluster["certificate-authority-data"] = BASE64_STANDARD.encode(&endpoint.ca_certificate).into();
    }
    let mut config = json!({"apiVersion": "v1", "kind": "Config", "clusters": [{"name": name, "cluster": cluster}]});
    if let Some(user) = user {
        config["users"] = json!([{"name": name, "user": user}]);
        config["contexts"] = json!([{"name": name, "context": {"cluster": name, "user": name}}]);
        config["current-context"] = name.into();
    }
    format!("{config:#}\n")
}

/// The name of the environment variable that has the path of a cluster's kubeconfig.
pub fn kubeconfig_variable(cluster: &str) -> String {
    format!("KUBECONFIG_{}", cluster.to_uppercase().replace('-', "_"))
}

pub fn certificate_kubeconfig(
    name: &str,
    server: &str,
    ca: &CertificateAuthority,
    client: &CertificateAndKey,
) -> String {
    let user = json!({
        "client-certificate-data": BASE64_STANDARD.encode(&client.certificate),
        "client-key-data": BASE64_STANDARD.encode(&client.key),
    });
    kubeconfig(
        name,
        &ClusterEndpoint { server: server.into(), ca_certificate: ca.pair.certificate.clone() },
        Some(user),
    )
}
