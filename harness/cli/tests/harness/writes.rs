//! `apply` takes what kubectl takes, and no write is lost or retried in silence.

use hubspoke::{Check, Clusters};
use hubspoke_test_support::out;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use rstest::rstest;
use serde_json::{Value, json};

use crate::support::*;

/// The messages of this test's events of one type, from its latest run.
fn messages(event: &str) -> Vec<String> {
    let files = files_under(&out(std::thread::current().name().unwrap()));
    let logs = files.into_iter().filter(|file| file.ends_with("events.jsonl"));
    let latest = logs.max_by_key(|log| log.metadata().unwrap().modified().unwrap()).unwrap();
    let text = std::fs::read_to_string(latest).unwrap();
    let events = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    events.filter(|one| one["event"] == event).map(|one| one["message"].as_str().unwrap().into()).collect()
}

fn with(mut object: Value, key: &str, value: Value) -> Value {
    object[key] = value;
    object
}

fn named(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

/// A Deployment with no pods, whose container also has `fields`.
fn deployment(name: &str, fields: Value) -> Value {
    let container = with(with(fields, "name", json!("web")), "image", json!("none"));
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template});
    with(named("apps/v1", "Deployment", name), "spec", spec)
}

/// As controller-gen writes it.
fn definition(kind: &str, subresources: Value) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.test"), "creationTimestamp": null},
        "spec": {
            "group": "example.test",
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "subresources": subresources, "schema": schema}],
        },
        "status": {"acceptedNames": {"kind": "", "plural": ""}, "conditions": [], "storedVersions": []},
    })
}

async fn apply_as_file(main: &mut Clusters, object: &Value) -> hubspoke::Result<()> {
    let workdir = Workdir::new();
    workdir.write("object.json", object.to_string());
    main.apply_file("main", workdir.path("object.json")).await
}

async fn patch_status(main: &mut Clusters, object: Value) -> hubspoke::Result<()> {
    main.step(json!({"patch": {"cluster": "main", "subresource": "status", "object": object}})).await
}

/// One test, because the parts can share a cluster. Only the last two may warn.
#[rstest]
#[tokio::test]
async fn writes_do_what_was_meant_or_say_so(#[future(awt)] mut one_cluster: Clusters) {
    let main = &mut one_cluster;
    duplicates_are_taken_and_misspellings_are_not(main).await;
    an_exported_object_is_taken(main).await;
    yes_is_a_boolean_only_where_the_field_holds_one(main).await;
    a_field_sent_to_the_wrong_place_fails(main).await;
    a_field_that_is_set_already_passes(main).await;
    only_the_expected_refusal_passes(main).await;
    save_takes_the_object_that_where_picks(main).await;
    assert_eq!(messages("warning"), [""; 0]);
    a_status_beside_content_in_a_file_warns(main).await;
    a_webhook_that_was_down_is_told(main).await;
}

async fn duplicates_are_taken_and_misspellings_are_not(main: &mut Clusters) {
    // The first round creates, and the second updates.
    for last in ["2", "3"] {
        let env = json!([{"name": "A", "value": "1"}, {"name": "A", "value": last}]);
        let twice = deployment("twice", json!({"env": env, "ports": [{"containerPort": 80}, {"containerPort": 80}]}));
        main.apply("main", twice.clone()).await.unwrap();
        main.eventually(LONG, Check::object("main", twice)).await.unwrap();
    }
    for name in ["twice", "new"] {
        let env = json!([{"name": "A", "valeu": "1"}, {"name": "A", "value": "2"}]);
        fails(main.apply("main", deployment(name, json!({"env": env}))).await, &["valeu"]);
    }
    let message = fails(main.apply("main", deployment("new", json!({"agrs": ["a"]}))).await, &["agrs"]);
    assert!(!message.contains("retries"), "{message}");
    let generated = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "a-"}, "dtaa": {}});
    fails(main.apply("main", generated).await, &["dtaa"]);
}

async fn an_exported_object_is_taken(main: &mut Clusters) {
    let mut exported = with(deployment("copy", json!({})), "status", json!({"replicas": 3, "observedGeneration": 7}));
    exported["metadata"] = json!({
        "name": "copy", "uid": "0b5a2a52-7e1c-4c55-9d0f-1a2b3c4d5e6f", "resourceVersion": "47", "generation": 7,
        "creationTimestamp": "2024-01-01T00:00:00Z", "selfLink": "/a", "managedFields": [{"manager": "kubectl"}],
    });
    for _ in ["create", "update"] {
        apply_as_file(main, &exported).await.unwrap();
    }
    main.eventually(LONG, Check::object("main", deployment("copy", json!({})))).await.unwrap();

    let mut role = named("rbac.authorization.k8s.io/v1", "ClusterRole", "from-a-chart");
    role["metadata"]["namespace"] = "no-such-namespace".into();
    main.apply("main", role).await.unwrap();
}

async fn yes_is_a_boolean_only_where_the_field_holds_one(main: &mut Clusters) {
    let map = |immutable: Value| with(config_map("worded", json!({"debug": "yes"})), "immutable", immutable);
    main.apply("main", map(json!("no"))).await.unwrap();
    main.holds(BRIEF, Check::object("main", map(json!(false)))).await.unwrap();
    main.patch("main", map(json!("yes"))).await.unwrap();
    main.holds(BRIEF, Check::object("main", map(json!(true)))).await.unwrap();
}

async fn a_field_sent_to_the_wrong_place_fails(main: &mut Clusters) {
    apply_as_file(main, &definition("Widget", json!({"status": {}}))).await.unwrap();
    let widget = || named("example.test/v1", "Widget", "a");
    let (big, ready) = (with(widget(), "spec", json!({"size": 2})), with(widget(), "status", json!({"ready": false})));
    main.apply("main", with(widget(), "spec", json!({"size": 1}))).await.unwrap();

    fails(main.patch("main", ready.clone()).await, &["ignored `status`", "add `subresource: status`"]);
    fails(patch_status(main, big.clone()).await, &["ignored `spec`", "remove `subresource: status`"]);
    let labelled = with(widget(), "metadata", json!({"name": "a", "labels": {"a": "b"}}));
    fails(patch_status(main, labelled).await, &["ignored `metadata.labels`"]);

    let advice = ["`patch` it with `subresource: status`"];
    fails(main.apply("main", with(big, "status", json!({"ready": true}))).await, &advice);
    fails(apply_as_file(main, &ready).await, &advice);
    let only_status = with(named("apps/v1", "Deployment", "copy"), "status", json!({"collisionCount": 9}));
    fails(main.patch("main", only_status.clone()).await, &["add `subresource: status`"]);
    fails(main.apply("main", only_status).await, &advice);
}

async fn a_field_that_is_set_already_passes(main: &mut Clusters) {
    let ready = with(named("example.test/v1", "Widget", "a"), "status", json!({"ready": true}));
    patch_status(main, ready.clone()).await.unwrap();
    patch_status(main, ready.clone()).await.unwrap();
    main.patch("main", ready).await.unwrap();

    // The server has added defaults to this spec, and spells its quantity differently.
    let rewritten = deployment("rewritten", json!({"resources": {"limits": {"cpu": "0.5"}}}));
    main.apply("main", rewritten.clone()).await.unwrap();
    patch_status(main, with(rewritten, "status", json!({"collisionCount": 1}))).await.unwrap();

    // Without the subresource, a status is a field like any other.
    main.apply("main", definition("Gadget", json!({}))).await.unwrap();
    let gadget = |phase: &str| with(named("example.test/v1", "Gadget", "a"), "status", json!({"phase": phase}));
    main.apply("main", gadget("Up")).await.unwrap();
    main.patch("main", gadget("Down")).await.unwrap();
    main.eventually(LONG, Check::object("main", gadget("Down"))).await.unwrap();
}

async fn only_the_expected_refusal_passes(main: &mut Clusters) {
    let mut refused = async |verb: &str, object: Value, regex: &str| {
        let key = if verb == "apply" { "manifest" } else { "object" };
        main.step(json!({verb: {"cluster": "main", key: object, "refused": regex}})).await
    };
    let frozen = || config_map("worded", json!({"debug": "no"}));
    refused("apply", frozen(), "^422 .*immutable").await.unwrap();
    refused("patch", frozen(), "immutable").await.unwrap();
    refused("delete", named("v1", "Namespace", "default"), "403").await.unwrap();

    fails(refused("patch", frozen(), "403").await, &["the server refused it for another reason: 422"]);
    for verb in ["apply", "patch", "delete"] {
        fails(refused(verb, config_map("welcome", Value::Null), ".").await, &["the server accepted the request"]);
    }
    fails(refused("delete", config_map("welcome", Value::Null), ".").await, &["nothing to refuse"]);
    fails(refused("apply", frozen(), "").await, &["`refused` is empty"]);
}

async fn save_takes_the_object_that_where_picks(main: &mut Clusters) {
    let namespaces = json!({"apiVersion": "v1", "kind": "Namespace"});
    fails(main.save("main", namespaces.clone(), "object.metadata.name").await, &["several objects match"]);
    let filter = "object.metadata.name.endsWith('public')";
    let save = json!({"as": "picked", "cluster": "main", "object": namespaces, "where": filter, "value": "object.metadata.name"});
    main.step(json!({"save": save})).await.unwrap();
    main.apply("main", config_map("picked", json!({"name": "${picked}"}))).await.unwrap();
    main.holds(BRIEF, Check::object("main", config_map("picked", json!({"name": "kube-public"})))).await.unwrap();
}

async fn a_status_beside_content_in_a_file_warns(main: &mut Clusters) {
    let widget = with(named("example.test/v1", "Widget", "b"), "spec", json!({"size": 1}));
    apply_as_file(main, &with(widget, "status", json!({"ready": true}))).await.unwrap();
    assert_has(&messages("warning").concat(), &["Widget", "ignored `status`"]);
}

async fn a_webhook_that_was_down_is_told(main: &mut Clusters) {
    let guarded = |name: &str| {
        with(config_map(name, Value::Null), "metadata", json!({"name": name, "labels": {"guarded": "yes"}}))
    };
    main.apply("main", guarded("patched")).await.unwrap();
    // Nothing listens on this port of the node.
    let webhook = json!({
        "name": "down.example.test",
        "clientConfig": {"url": "https://127.0.0.1:1"},
        "objectSelector": {"matchLabels": {"guarded": "yes"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let configuration = named("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "down");
    main.apply("main", with(configuration, "webhooks", json!([webhook]))).await.unwrap();

    let client = main.client("main").unwrap();
    let maps = kube::Api::<ConfigMap>::default_namespaced(client.clone());
    let probe = serde_json::from_value(guarded("probe")).unwrap();
    let dry_run = PostParams { dry_run: true, ..Default::default() };
    until("the webhook to be in force", async || maps.create(&dry_run, &probe).await.is_err()).await;

    let create = json!({"cluster": "main", "manifest": guarded("new"), "refused": "^500 .*down.example.test"});
    main.step(json!({"apply": create})).await.unwrap();
    assert!(!messages("stepFinished").last().unwrap().contains("retr"), "a 500 that is expected is not sent again");

    let remove_after_a_refusal = async {
        until("the patch to be refused", async || {
            let request = kube::core::Request::new("").get("metrics", &Default::default()).unwrap();
            let metrics = client.request_text(request).await.unwrap();
            metrics.contains(r#"name="down.example.test",operation="UPDATE""#)
        })
        .await;
        let configurations = kube::Api::<ValidatingWebhookConfiguration>::all(client.clone());
        configurations.delete("down", &Default::default()).await.unwrap();
    };
    let patch = main.patch("main", config_map("patched", json!({"a": "b"})));
    tokio::join!(patch, remove_after_a_refusal).0.unwrap();
    for event in ["stepFinished", "warning"] {
        assert_has(messages(event).last().unwrap(), &["patched", " retr", "500", "down.example.test"]);
    }
}

async fn until(what: &str, condition: impl AsyncFn() -> bool) {
    let deadline = tokio::time::Instant::now() + LONG;
    while !condition().await {
        assert!(tokio::time::Instant::now() < deadline, "waited {LONG:?} for {what}");
        tokio::time::sleep(BRIEF).await;
    }
}
