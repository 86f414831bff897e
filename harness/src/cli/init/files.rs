//! Generates the text of the files that `init` writes.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::product::{Product, SourceKind};
use crate::error::{Context, Error, Result};
use crate::json::{items, text};
use crate::spec::{PartialObject, repository};

const CLUSTER: &str = "${cluster}";
const START_TIMEOUT: &str = "3m";

pub fn stack(product: &Product, source: &Path) -> Result<String> {
    let mut images = Map::new();
    for (name, image) in &product.images {
        let entry = images.entry(name).or_insert(json!({"ref": image.reference}));
        if let Some(path) = &image.path {
            entry["path"] = path.as_str().into();
        }
    }
    let create = |name| json!({"apply": {"cluster": CLUSTER, "manifest": {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}}});
    let mut steps = Vec::from_iter(product.missing_namespaces().into_iter().map(create));
    steps.push(install_step(product, source)?);
    let certificates = product.cert_manager_objects().filter(|object| object.kind() == "Certificate");
    steps.extend(certificates.filter_map(|certificate| certificate_step(product, certificate)));
    steps.extend(product.workloads().map(|workload| wait_step(ready_check(product, workload, CLUSTER))));
    let stack = json!({"name": product.name, "images": images, "components": {&product.name: {"steps": steps}}});
    yaml("# How to install the product. For a product with several clusters, add `import` and `detach`.", &stack)
}

fn install_step(product: &Product, source: &Path) -> Result<Value> {
    let source = source.to_string_lossy().replace("${", "$${");
    let images =
        product.images.iter().map(|(name, image)| (repository(&image.reference), format!("${{images.{name}}}")));
    let images = Value::from_iter(images);
    let left_out: BTreeSet<(&str, &str)> =
        product.cert_manager_objects().map(|object| (object.api_version(), object.kind())).collect();
    let (name, key) =
        (&product.name, if product.source_kind == SourceKind::Manifests { "file" } else { "kustomization" });
    if product.source_kind == SourceKind::Chart {
        if !left_out.is_empty() {
            return Err(Error::input(
                "the chart needs cert-manager, which a new cluster lacks. Turn that off in its values.yaml, run `init` again, \
                 and add a `certificate` step to the stack",
            ));
        }
        return Ok(
            json!({"helm": {"cluster": CLUSTER, "release": name, "namespace": name, "chart": source, "images": images, "values": {}}}),
        );
    }
    let mut apply = json!({"cluster": CLUSTER, key: source, "expand": false, "images": images});
    if !left_out.is_empty() {
        apply["patches"] = left_out
            .iter()
            .map(|(version, kind)| json!({"apiVersion": version, "kind": kind, "$patch": "delete"}))
            .collect();
    }
    Ok(json!({"apply": apply}))
}

/// Does what cert-manager would do for a Certificate that has DNS names.
fn certificate_step(product: &Product, certificate: &PartialObject) -> Option<Value> {
    let (spec, namespace) = (&certificate.0["spec"], product.namespace_of(certificate));
    let hosts = Some(items(&spec["dnsNames"])).filter(|hosts| !hosts.is_empty())?;
    let mut step = json!({"cluster": CLUSTER, "namespace": namespace, "secret": spec["secretName"], "hosts": hosts});
    if let Some(service) = hosts.iter().find_map(|host| text(host).strip_suffix(&format!(".{namespace}.svc"))) {
        step["service"] = service.into();
    }
    Some(json!({"certificate": step}))
}

fn ready_check(product: &Product, workload: &PartialObject, cluster: &str) -> Value {
    let is_ready = match workload.kind() {
        "DaemonSet" => "object.status.numberReady > 0",
        _ => "object.status.readyReplicas > 0",
    };
    json!({
        "cluster": cluster,
        "object": format!("{}/{}", workload.kind().to_lowercase(), workload.name().unwrap_or_default()),
        "namespace": product.namespace_of(workload),
        "where": is_ready,
    })
}

fn wait_step(mut check: Value) -> Value {
    check["within"] = START_TIMEOUT.into();
    json!({"eventually": check})
}

pub fn scenario(product: &Product, schema: &str) -> Result<String> {
    let with_selector = |workload| Some((workload, selector_of(workload)?));
    let (about, checks) = match product.workloads().find_map(with_selector) {
        Some((workload, selector)) => {
            let namespace = product.namespace_of(workload);
            let restarted = json!({
                "cluster": "hub", "object": "pods", "namespace": namespace, "selector": selector,
                "where": "object.status.containerStatuses.all(c, c.restartCount > 0 && c.ready)",
            });
            let mut stays_ready = restarted.clone();
            stays_ready["for"] = "10s".into();
            stays_ready["where"] = "object.status.containerStatuses.all(c, c.restartCount == 1 && c.ready)".into();
            let kill = json!({"kill": {"cluster": "hub", "namespace": namespace, "selector": selector}});
            (
                format!("{workload} is ready again after a crash, and stays ready."),
                vec![kill, wait_step(restarted), json!({"holds": stays_ready})],
            )
        }
        None => {
            let first = product.objects.iter().find(|object| object.name().is_some()).map(|object| {
                json!({"apiVersion": object.api_version(), "kind": object.kind(), "metadata": {"name": object.name()}})
            });
            ("The product can be installed.".into(), vec![wait_step(json!({"cluster": "hub", "object": first}))])
        }
    };
    let steps = [vec![json!({"install": {"cluster": "hub", "component": product.name}})], checks].concat();
    let scenario = json!({"name": "restart", "about": about, "stack": ".", "clusters": {"hub": {}}, "steps": steps});
    yaml(&format!("# yaml-language-server: $schema={schema}"), &scenario)
}

fn selector_of(workload: &PartialObject) -> Option<String> {
    let labels = workload.0["spec"]["selector"]["matchLabels"].as_object().filter(|labels| !labels.is_empty())?;
    Some(Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={}", text(value)))).join(","))
}

pub fn workflow(command: &str) -> String {
    include_str!("workflow.yml").replace("COMMAND", &Value::from(command).to_string())
}

fn yaml(comment: &str, value: &Value) -> Result<String> {
    Ok(format!("{comment}\n{}", serde_saphyr::to_string(value).environment("cannot write YAML")?))
}
