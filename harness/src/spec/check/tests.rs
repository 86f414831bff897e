//! Tests how the forms of a check are read, and which mistakes are found without a cluster.

use rstest::rstest;
use serde_json::{Value, json};

use super::Check;

fn read(keys: &str) -> Result<Check, String> {
    let written: Value = serde_saphyr::from_str(&format!("{{cluster: hub, {keys}}}")).unwrap();
    serde_json::from_value(written).map_err(|error| error.to_string())
}

#[rstest]
#[case(
    "object: deploy/coredns, namespace: kube-system, condition: Available",
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "coredns", "namespace": "kube-system"},
        "status": {"conditions": [{"type": "Available", "status": "True"}]},
    })
)]
#[case(
    "every: mcl, selector: 'a=b', condition: Joined=false",
    json!({
        "apiVersion": "", "kind": "mcl", "metadata": {"labels": {"a": "b"}},
        "status": {"conditions": [{"type": "Joined", "status": "False"}]},
    })
)]
#[case(
    "absent: {apiVersion: v1, kind: Pod, status: {conditions: [type: A]}}, condition: B",
    json!({"apiVersion": "v1", "kind": "Pod", "status": {"conditions": [{"type": "A"}, {"type": "B", "status": "True"}]}})
)]
fn a_short_form_is_a_partial_object(#[case] keys: &str, #[case] expected: Value) {
    assert_eq!(read(keys).unwrap().query().unwrap().1.partial().unwrap().0, expected);
}

#[rstest]
#[case("object: /web", "names no object")]
#[case("object: pods web", "names no object")]
#[case("object: 7", "names no object")]
#[case("object: pods, condition: Ready=Yes", "not a condition")]
#[case("object: pods, condition: Ready!=True", "not a condition")]
#[case("object: pods, selector: 'a!=b'", "one `key=value`")]
#[case("object: pods, selector: 'a=b,a=c'", "one `key=value`")]
#[case("object: {apiVersion: v1, kind: Pod}, namespace: a", "under `metadata`")]
#[case("exec: {namespace: a, selector: b, command: []}", "`command` is empty")]
#[case("exec: {namespace: a, selector: b, command: [c]}, condition: Ready", "only with `object`")]
#[case("exec: {namespace: a, selector: b, command: [c], period: 0s}", "at least 100ms")]
#[case("http: {namespace: a, port: 80}", "either `selector` or `service`")]
#[case("http: {namespace: a, service: b, port: 70000}", "from 1 to 65535")]
#[case("http: {namespace: a, service: b, port: 80, path: healthz}", "start with `/`")]
#[case("http: {namespace: a, service: b, port: 80, path: '/a b'}", "not a valid HTTP request")]
#[case("http: {namespace: a, service: b, port: 80, tls: {}}", "either `ca` or")]
#[case("http: {namespace: a, service: b, port: 80, tls: true}", "insecureSkipVerify")]
#[case("metric: {namespace: a, service: b, port: 80, name: 'up{a=\"b\"}'}", "under `labels`")]
#[case("usage: {namespace: a, selector: 'app: b'}", "not a label selector")]
#[case("requests: {client: a, resource: Pod}", "lower-case plural")]
#[case("requests: {client: a, verb: post}", "unknown variant")]
#[case("requests: {verb: get}", "missing field `client`")]
#[case("not: {cluster: hub, object: pods}", "`cluster` can be used only with")]
fn a_mistake_is_named(#[case] keys: &str, #[case] message: &str) {
    let error = read(keys).unwrap_err();
    assert!(error.contains(message), "{error}");
}
