//! Generates the text of the files that `init` writes.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::product::{Product, SourceKind};
use crate::actions::client_configs;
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
    let create = |name| {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        json!({"apply": {"cluster": CLUSTER, "manifest": namespace}})
    };
    let mut steps = Vec::from_iter(product.missing_namespaces().into_iter().map(create));
    steps.push(install_step(product, source)?);
    let certificates = product.cert_manager_objects().filter(|object| object.kind() == "Certificate");
    steps.extend(certificates.filter_map(|certificate| certificate_step(product, certificate)));
    steps.extend(product.workloads().map(|workload| wait_step(ready_check(product, workload))));
    let component = match product.source_kind {
        SourceKind::Chart => json!({"params": {"values": {}}, "steps": steps}),
        SourceKind::Kustomization | SourceKind::Manifests => json!({"steps": steps}),
    };
    let stack = json!({"name": product.name, "images": images, "components": {&product.name: component}});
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
        let mut helm = json!({"cluster": CLUSTER, "release": name, "namespace": name, "chart": source});
        (helm["images"], helm["values"]) = (images, "${values}".into());
        return Ok(json!({"helm": helm}));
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
    let is_called =
        |service: &&str| product.objects.iter().any(|object| !client_configs(&object.0, namespace, service).is_empty());
    if let Some(service) =
        hosts.iter().filter_map(|host| text(host).strip_suffix(&format!(".{namespace}.svc"))).find(is_called)
    {
        step["service"] = service.into();
    }
    Some(json!({"certificate": step}))
}

/// True once the workload's current spec has been rolled out.
fn ready_check(product: &Product, workload: &PartialObject) -> Value {
    let is_ready = match workload.kind() {
        "DaemonSet" => {
            "object.status.numberReady > 0 && object.status.updatedNumberScheduled == object.status.desiredNumberScheduled"
        }
        _ => "object.status.readyReplicas > 0 && object.status.updatedReplicas == object.status.replicas",
    };
    json!({
        "cluster": CLUSTER,
        "object": format!("{}/{}", workload.kind().to_lowercase(), workload.name().unwrap_or_default()),
        "namespace": product.namespace_of(workload),
        "where": format!("object.status.observedGeneration == object.metadata.generation && {is_ready}"),
    })
}

fn wait_step(mut check: Value) -> Value {
    check["within"] = START_TIMEOUT.into();
    json!({"eventually": check})
}

/// `stack` and `schema` are paths, relative to the scenario.
pub fn scenario(product: &Product, stack: &str, schema: &str) -> Result<String> {
    let mut steps = vec![json!({"install": {"cluster": "hub", "component": product.name}})];
    let about = match product.workloads().find_map(|workload| Some((workload, selector_of(workload)?))) {
        Some((workload, selector)) => {
            steps.extend(restart_steps(product.namespace_of(workload), &selector));
            format!(
                "The {} {} is ready again after a crash, and stays ready.",
                workload.kind(),
                workload.name().unwrap_or_default()
            )
        }
        None => {
            let first = product.objects.iter().find(|object| object.name().is_some()).map(|object| {
                json!({"apiVersion": object.api_version(), "kind": object.kind(), "metadata": {"name": object.name()}})
            });
            steps.push(wait_step(json!({"cluster": "hub", "object": first})));
            "The product can be installed.".into()
        }
    };
    let scenario = json!({"name": "restart", "about": about, "stack": stack, "clusters": {"hub": {}}, "steps": steps});
    yaml(&format!("# yaml-language-server: $schema={schema}"), &scenario)
}

fn restart_steps(namespace: &str, selector: &str) -> [Value; 3] {
    let pods = json!({"cluster": "hub", "namespace": namespace, "selector": selector});
    let check = |time_key: &str, time: &str, restarts: &str| {
        let mut check = pods.clone();
        check["object"] = "pods".into();
        check["where"] = format!("object.status.containerStatuses.all(c, c.ready && c.restartCount {restarts})").into();
        check[time_key] = time.into();
        check
    };
    [
        json!({"name": "crash", "kill": pods}),
        json!({"name": "it is ready again", "eventually": check("within", START_TIMEOUT, "> 0")}),
        json!({"name": "it does not crash again", "holds": check("for", "10s", "== 1")}),
    ]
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
