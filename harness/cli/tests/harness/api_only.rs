//! API-only clusters, with a client on the host or in another cluster. The first test covers many steps, to spare the boots.

use std::time::Instant;

use hubspoke::{Check, Clusters};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use crate::support::*;

/// A client on this machine with a token of the ServiceAccount `default`.
async fn client(main: &mut Clusters, lifetime: &str) -> kube::Api<ConfigMap> {
    let request = json!({"as": "saved", "cluster": "main", "namespace": "default", "serviceAccount": "default", "lifetime": lifetime});
    main.step(json!({"kubeconfig": request})).await.unwrap();
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}});
    let text = main.save("main", namespace, "params.saved").await.unwrap();
    let (mut own, admin) = (Kubeconfig::from_yaml(text.as_str().unwrap()).unwrap(), main.kubeconfig("main").unwrap());
    own.clusters = Kubeconfig::read_from(admin).unwrap().clusters;
    let config = kube::Config::from_custom_kubeconfig(own, &KubeConfigOptions::default()).await.unwrap();
    kube::Api::namespaced(config.try_into().unwrap(), "default")
}

/// The ServiceAccount has no rights, so a valid token gets 403.
async fn status(client: &kube::Api<ConfigMap>) -> Option<u16> {
    match client.get("before").await {
        Err(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

async fn requests_are_counted(main: &mut Clusters, client: &kube::Api<ConfigMap>) {
    let requests = |mut keys: Value| {
        keys["client"] = ":default:default".into();
        Check::requests("main", keys)
    };
    main.holds(BRIEF, requests(json!({"status": 500})).since("rule").count(1)).await.unwrap();
    let gets = || requests(json!({"verb": "get", "resource": "configmaps", "rateOver": "100s"}));
    main.named("loop").never(BRIEF, gets()).await.unwrap();
    for _ in 0..50 {
        assert_eq!(status(client).await, Some(403));
    }
    main.eventually(LONG, gets().since("loop").count(50).filter("requests.rate >= 0.5")).await.unwrap();
    fails(main.never(BRIEF, Check::requests("main", json!({"client": "nobody"}))).await, &["no such client"]);
    fails(main.never(BRIEF, requests(json!({"resource": "configmap"}))).await, &["did you mean `configmaps`"]);

    fails(main.never(BRIEF, requests(json!({"resource": "pods/stauts"}))).await, &["did you mean `pods/status`"]);
    fails(main.never(BRIEF, requests(json!({"resource": "nodes", "namespace": "default"}))).await, &["cluster-scoped"]);

    let subjects = json!([{"kind": "ServiceAccount", "namespace": "default", "name": "default"}]);
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
    let mut binding =
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "a"}});
    let name = binding.clone();
    (binding["subjects"], binding["roleRef"]) = (subjects, role);
    main.apply("main", binding).await.unwrap();
    wait_for_status(client, 404).await;
    let open = |count: u32| requests(json!({})).filter(&format!("requests.openWatches == {count}"));
    let watch = client.watch(&Default::default(), "0").await.unwrap();
    main.eventually(LONG, open(1)).await.unwrap();
    drop(watch);
    main.eventually(LONG, open(0)).await.unwrap();
    main.delete("main", name).await.unwrap();
}

async fn wait_for_status(client: &kube::Api<ConfigMap>, wanted: u16) {
    let began = Instant::now();
    while status(client).await != Some(wanted) {
        assert!(began.elapsed() < LONG, "the status never became {wanted}");
        tokio::time::sleep(BRIEF).await;
    }
}

#[tokio::test]
async fn an_api_only_cluster_takes_every_fault_that_needs_no_node() {
    let described = json!({"main": {"apiOnly": true}, "other": {"apiOnly": true}});
    let mut main = Clusters::boot_with(described, &options().proxy("main").evidence_always()).await.unwrap();
    let (expiring, lasting) = (client(&mut main, "1s").await, client(&mut main, "9m").await);
    assert_eq!([status(&expiring).await, status(&lasting).await], [Some(403); 2]);
    let (container, other) = (node(main.id(), "main"), node(main.id(), "other"));
    assert!(!docker(&["exec", &container, "ps", "-eo", "comm"]).contains("kubelet"));

    main.named("rule").inject("broken", "main", "default", json!({"effect": {"status": 500}})).await.unwrap();
    assert_eq!(status(&lasting).await, Some(500));
    main.lift("broken").await.unwrap();
    requests_are_counted(&mut main, &lasting).await;

    let api_server = format!("{}/6443", main.address("main").unwrap());
    let is_reachable = || can_connect(&other, &api_server);
    assert!(is_reachable());
    main.partition("main", "other").await.unwrap();
    assert!(!is_reachable());
    main.heal("main", "other").await.unwrap();
    main.outage("main").await.unwrap();
    assert!(!is_reachable());
    let requests = Check::requests("main", json!({"client": ":default:default"}));
    fails(main.never(BRIEF, requests).await, &["unknown", "cannot reach the API server"]);
    main.restore("main").await.unwrap();
    assert!(is_reachable());
    main.rotate("main", "serving").await.unwrap();

    main.apply("main", config_map("before", json!({}))).await.unwrap();
    main.backup("main", "old").await.unwrap();
    main.apply("main", config_map("after", json!({}))).await.unwrap();
    main.stop("main").await.unwrap();
    main.start("main").await.unwrap();
    main.holds(BRIEF, has("after")).await.unwrap();
    main.destroy("main").await.unwrap();
    main.step(json!({"create": {"cluster": "main", "from": "old"}})).await.unwrap();
    main.holds(BRIEF, Check::all([has("before"), Check::absent("main", config_map("after", Value::Null))]))
        .await
        .unwrap();

    wait_for_status(&expiring, 401).await;
    assert_eq!(status(&lasting).await, Some(403));
    let outcome = main.into_outcome().await.unwrap();
    assert!(outcome.passed(), "{outcome:?}");
    assert!(outcome.directory.join("evidence/final/main/logs/kube-system_etcd.etcd.0.log").exists());
}

const REMOTE_CONTROLLER: &str = r#"
name: s
images: {copier: {binary: hubspoke-controllers, path: /hubspoke-controllers}}
clusters: {store: {apiOnly: true}, main: {}}
steps:
  - apply:
      cluster: store
      manifest:
        apiVersion: rbac.authorization.k8s.io/v1
        kind: ClusterRoleBinding
        metadata: {name: copier}
        roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
        subjects: [{kind: ServiceAccount, namespace: default, name: default}]
  - kubeconfig: {as: access, cluster: store, namespace: default, serviceAccount: default}
  # The copier reads only a pod's own configuration, so the kubeconfig is taken apart.
  - save: {<<: &any {cluster: main, object: ns/default}, as: token, value: "yaml(params.access).users[0].user.token"}
  - save: {<<: *any, as: ca, value: "yaml(params.access).clusters[0].cluster['certificate-authority-data']"}
  - save: {<<: *any, as: host, value: "url(yaml(params.access).clusters[0].cluster.server).getHostname()"}
  - apply:
      cluster: main
      manifest: {apiVersion: v1, kind: Secret, metadata: {name: store}, data: {ca.crt: "${ca}"}, stringData: {token: "${token}", namespace: default}}
  - apply:
      cluster: main
      manifest:
        apiVersion: v1
        kind: Pod
        metadata: {name: copier}
        spec:
          volumes: [{name: store, secret: {secretName: store}}]
          containers:
            - name: copier
              image: "${images.copier}"
              args: [copier, --marks-first=false]
              env: [{name: KUBERNETES_SERVICE_HOST, value: "${host}"}, {name: KUBERNETES_SERVICE_PORT, value: "6443"}]
              volumeMounts: [{name: store, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}]
  - apply: {cluster: store, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: note, labels: {copier.example/copy: "true"}}}}
  - eventually: {cluster: store, object: cm/note, where: "object.metadata.annotations['copier.example/copied'] == 'yes'"}
"#;

#[test]
fn a_controller_in_another_cluster_reconciles_it() {
    Workdir::with(REMOTE_CONTROLLER).exits(0, &["run", "s.yaml"]);
}
