//! On a cluster that others use too, a run reads and harms only its own. One cluster serves all the scenarios here.

use std::path::Path;

use hubspoke::{Check, Clusters};
use rstest::rstest;
use serde_json::{Value, json};

use crate::servers::proxy_to;
use crate::support::*;

#[rstest]
#[tokio::test]
async fn a_run_keeps_to_its_own(#[future(awt)] mut one_cluster: Clusters) {
    settle_others(&mut one_cluster).await;
    let kubeconfig = one_cluster.kubeconfig("main").unwrap();
    let workdir = |steps: &str| {
        let clusters = json!({"main": {"kubeconfig": kubeconfig}});
        Workdir::with(&format!("name: s\nclusters: {clusters}\nsteps:\n{steps}"))
    };
    the_evidence_has_only_what_is_named(&workdir);
    a_delete_in_every_namespace_is_refused(&workdir);
    the_contexts_namespace_is_the_default(&kubeconfig);
    two_runs_take_turns(&workdir);
    a_pod_of_someone_else_is_no_test_of_the_build(&workdir, &kubeconfig);
    every_served_version_is_discovered(&workdir);
    one_cluster.holds(BRIEF, has("bystander")).await.unwrap();
    a_stuck_object_is_found_among_many(&workdir);
    it_is_reached_through_a_proxy(&kubeconfig);
}

async fn settle_others(cluster: &mut Clusters) {
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "given"}, "stringData": {"k": "ZZgiven"}});
    cluster.apply("main", secret).await.unwrap();
    cluster.apply("main", config_map("bystander", Value::Null)).await.unwrap();
    for name in ["named", "bystander"] {
        let mut pod = shell_pod(name, &format!("while :; do echo {name} has $K; read -rt 1; done"));
        pod["spec"]["containers"][0]["env"] =
            json!([{"name": "K", "valueFrom": {"secretKeyRef": {"name": "given", "key": "k"}}}]);
        cluster.apply("main", pod).await.unwrap();
        cluster.eventually(LONG, Check::log("main", "default", &format!("app={name}"), "has")).await.unwrap();
    }
}

fn evidence(workdir: &Workdir) -> String {
    let files = files_under(&workdir.path("hubspoke-out")).into_iter().filter(|file| !file.ends_with("ticket.tar.gz"));
    files.map(|file| format!("{}\n{}", file.display(), std::fs::read_to_string(&file).unwrap())).collect()
}

fn the_evidence_has_only_what_is_named(workdir: &dyn Fn(&str) -> Workdir) {
    let workdir =
        workdir("  - eventually: {cluster: main, log: {namespace: default, selector: app=named, matches: has}}");
    let mut run = workdir.command(&["run", "s.yaml", "--evidence=always"]);
    let requests = exits(0, run.env("HUBSPOKE_LOG", "kube_client=debug"));
    assert_has(&requests, &["/namespaces/default/secrets/given"]);
    for forbidden in ["/v1/secrets", "/secrets?", "/v1/pods", "/v1/events", "kube-system"] {
        assert!(!requests.contains(forbidden), "it asked for {forbidden}");
    }
    let evidence = evidence(&workdir);
    assert_has(&evidence, &["named has [redacted]", "Pod default/named", "pods.jsonl"]);
    for forbidden in ["bystander", "coredns", "ZZgiven"] {
        assert!(!evidence.contains(forbidden), "the evidence has {forbidden}");
    }
}

fn definition(kind: &str, version: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let version =
        json!({"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    json!({
    "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.example.test")},
    "spec": {"group": "example.test", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

fn a_delete_in_every_namespace_is_refused(workdir: &dyn Fn(&str) -> Workdir) {
    let definition = definition("Dial", "v1");
    let workdir = workdir(&format!(
        "  - apply: {{cluster: main, manifest: {definition}}}
  - apply: {{cluster: main, manifest: {{apiVersion: example.test/v1, kind: Dial, metadata: {{name: a}}}}}}
  - delete: {{cluster: main, all: true, object: {{apiVersion: example.test/v1, kind: Dial}}}}"
    ));
    assert_has(&workdir.exits(2, &["run", "s.yaml"]), &["`allNamespaces: true`"]);
}

/// The group prefers v1 by now, which lacks this kind.
fn every_served_version_is_discovered(workdir: &dyn Fn(&str) -> Workdir) {
    let (definition, object) =
        (definition("Draft", "v1alpha1"), "{apiVersion: example.test/v1alpha1, kind: Draft, metadata: {name: late}}");
    let workdir = workdir(&format!(
        "  - apply: {{cluster: main, manifest: {definition}}}
  - eventually: {{cluster: main, absent: {object}}}
  - parallel: [[settle: {{clusters: [main], for: 3s, atMost: 1s}}], [apply: {{cluster: main, manifest: {object}}}]]"
    ));
    workdir.exits(0, &["run", "s.yaml"]);
    assert_has(&workdir.report().to_string(), &["such as Draft default/late"]);
}

fn the_contexts_namespace_is_the_default(kubeconfig: &Path) {
    let mut config: Value = serde_json::from_slice(&std::fs::read(kubeconfig).unwrap()).unwrap();
    config["contexts"][0]["context"]["namespace"] = "kube-public".into();
    let workdir = Workdir::with(
        "{name: s, clusters: {main: {kubeconfig: k}}, steps: [
  apply: {cluster: main, manifest: &map {apiVersion: v1, kind: ConfigMap, metadata: {name: bystander}}},
  run: {cluster: main, command: [kubectl, get, configmap, bystander]},
  delete: {cluster: main, object: *map}]}",
    );
    workdir.write("k", config.to_string());
    workdir.exits(0, &["run", "s.yaml"]);
}

fn a_pod_of_someone_else_is_no_test_of_the_build(workdir: &dyn Fn(&str) -> Workdir, kubeconfig: &Path) {
    let get_image = ["get", "pod", "bystander", "-o=jsonpath={.spec.containers[0].image}"];
    let image = printed(tool("kubectl").arg("--kubeconfig").arg(kubeconfig).args(get_image));
    let workdir = workdir("  - load: {cluster: main, images: ['${images.app}']}\nimages: {app: {}}");
    import_shell(&workdir, &image);
    let _image = Undo::docker(&["rmi", &image]);
    assert_has(&workdir.exits(1, &["run", "s.yaml", &format!("--image=app={image}")]), &["was never used"]);
}

fn two_runs_take_turns(workdir: &dyn Fn(&str) -> Workdir) {
    let workdir = workdir("  - run: {command: [sh, -c, 'mkdir in-use && sleep 1 && rmdir in-use']}");
    assert_has(&workdir.exits(0, &["run", "s.yaml", "--repeat=2", "--jobs=2"]), &["waiting for another run"]);
}

fn a_stuck_object_is_found_among_many(workdir: &dyn Fn(&str) -> Workdir) {
    let workdir = workdir(
        "  - apply: {cluster: main, manifest: {apiVersion: v1, kind: Namespace, metadata: {name: many}}}
  - apply: {cluster: main, namespace: many, file: many.json}
  - delete: {cluster: main, wait: false, object: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: many, name: z}}}
  - run: {command: ['false']}",
    );
    let object = |metadata| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}).to_string();
    let many: String = (0..1000).map(|index| object(json!({"name": format!("c{index}")}))).collect();
    let stuck = |name| object(json!({"name": name, "finalizers": ["example.test/stuck"]}));
    workdir.write("many.json", many + &stuck("y") + &stuck("z"));
    workdir.exits(1, &["run", "s.yaml"]);
    // Now only the search through the namespace can find it.
    let first_step: String = workdir.read("s.yaml").split_inclusive('\n').take(4).collect();
    workdir.write("s.yaml", first_step);
    workdir.exits(0, &["run", "s.yaml", "--evidence=always", "--out=again"]);
    let stuck = files_under(&workdir.path("again")).into_iter().find(|file| file.ends_with("stuck.jsonl")).unwrap();
    let stuck = std::fs::read_to_string(stuck).unwrap();
    assert!(stuck.contains(r#""name":"z""#) && stuck.lines().count() == 1, "{stuck}");
}

fn it_is_reached_through_a_proxy(kubeconfig: &Path) {
    let mut config: Value = serde_json::from_slice(&std::fs::read(kubeconfig).unwrap()).unwrap();
    let cluster = &mut config["clusters"][0]["cluster"];
    let port = cluster["server"].as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap();
    // Nothing listens there, so only the proxy leads to the cluster.
    cluster["server"] = format!("https://127.0.0.2:{port}").into();
    cluster["tls-server-name"] = "localhost".into();
    let workdir = Workdir::with(
        "{name: s, clusters: {main: {kubeconfig: k}}, steps: [eventually: {cluster: main, object: {apiVersion: v1, kind: Node}}]}",
    );
    workdir.write("k", config.to_string());
    let proxy = format!("http://127.0.0.1:{}", proxy_to(port));
    for (status, no_proxy) in [(0, "example.test"), (3, "127.0.0.2")] {
        exits(status, workdir.command(&["run", "s.yaml"]).env("HTTPS_PROXY", &proxy).env("NO_PROXY", no_proxy));
    }
}
