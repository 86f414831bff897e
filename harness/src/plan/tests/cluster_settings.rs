//! Tests how the planner handles workers, API-only clusters, component flags and clock shifts.

use super::versions::clusters;
use super::*;

const WORKERS: &str = "{workers: 2, kubernetes: 1.33}";
const API_ONLY: &str = "{apiOnly: true}";

#[test]
fn flags_keep_their_spelling_and_take_params() {
    let flags = "{apiServer: {--min_request_timeout: 010, profiling: false, emulated-version: '${v}'}, kubelet: }";
    let files = clusters(&format!("{{flags: {flags}, featureGates: {{Gate: true}}, workers: }}"), "");
    let plan = files.plan(&Options::new()).unwrap();
    let api_server = json!({"emulated-version": "1.30", "min-request-timeout": "010", "profiling": "false"});
    let flags = json!({"apiServer": api_server, "kubelet": {}});
    let expected = json!({"workers": 0, "apiOnly": false, "flags": flags, "featureGates": {"Gate": true}});
    assert_eq!(json!(plan.inputs.topology["hub"].settings()), expected);
}

#[rstest]
#[case("{workers: -1}", "expected u8")]
#[case("{workers: 99}", "100 nodes in total")]
#[case("{workers: 1, apiOnly: true}", "an API-only cluster has no nodes")]
#[case("{workers: 1, kubeconfig: k}", "an existing cluster takes no `preset`, `workers`")]
#[case("{flags: {apiserver: {v: 4}}}", "apiServer")]
#[case("{flags: {apiServer: [--v=4]}}", "expected a map")]
#[case("{flags: {apiServer: {v: }}}", "`v` has no value")]
#[case("{flags: {apiServer: {v: 1, --v: 2}}}", "--v is set twice")]
#[case("{flags: {apiServer: {secure-port: 1}}}", "s.yaml:3: --secure-port cannot be set")]
#[case("{apiOnly: true, flags: {kubelet: {v: 4}}}", "an API-only cluster has no kubelet")]
#[case("{featureGates: {Gate: maybe}}", "expected a boolean")]
#[case("{featureGates: {'A=true,B': true}}", "not the name of a feature gate")]
fn a_wrong_cluster_is_rejected(#[case] hub: &str, #[case] message: &str) {
    clusters(hub, "").is_refused(message);
}

#[rstest]
#[case(WORKERS, "stop: {cluster: hub, node: worker3}", "unknown node `worker3`")]
#[case(WORKERS, "stop: {cluster: hub, nodes: worker1}", "nodes")]
#[case(WORKERS, "stop: [hub, spoke]", "found a list")]
#[case("{}", "drain: {cluster: hub, node: worker1}", "unknown node `worker1`")]
#[case(WORKERS, "stop: {cluster: hub, node: worker1}, start: {cluster: hub, node: worker2}", "is not stopped")]
#[case(WORKERS, "stop: hub, stop: {cluster: hub, node: worker1}", "node worker1 of hub is not running")]
#[case(WORKERS, "stop: {cluster: hub, node: worker1}, upgrade: {cluster: hub, kubernetes: 1.34}", "needs every node")]
#[case(
    WORKERS,
    "partition: [{cluster: hub, node: worker1}, hub], upgrade: {cluster: hub, kubernetes: 1.34}",
    "needs every"
)]
#[case(WORKERS, "partition: [{cluster: hub, node: worker1}, hub], heal: [hub, spoke]", "are not partitioned")]
#[case(API_ONLY, "stop: {cluster: hub, node: control-plane}", "has no node")]
#[case(API_ONLY, "drain: {cluster: hub, node: control-plane}", "API-only cluster, and this step needs a node")]
#[case(API_ONLY, "kill: {cluster: hub, namespace: n, selector: a=b}", "needs a node")]
#[case(API_ONLY, "load: {cluster: hub, images: []}", "needs a node")]
#[case(API_ONLY, "clock: {cluster: hub, namespace: n, selector: a=b, by: 1h}", "needs a node")]
#[case(API_ONLY, "kubeconfig: {as: k, cluster: hub, namespace: n, serviceAccount: a, inCluster: true}", "needs a node")]
#[case(API_ONLY, "never: {for: 1s, cluster: hub, log: {namespace: n, selector: a=b, matches: x}}", "runs no pod")]
#[case(API_ONLY, "never: {for: 1s, cluster: hub, object: {apiVersion: v1, kind: Pod}}", "its Pods never run")]
#[case("{flags: {apiServer: {service-account-max-token-expiration: 1h}}}", "checkpoint: c", "could expire")]
#[case(
    API_ONLY,
    "eventually: {cluster: hub, object: {apiVersion: apps/v1, kind: Deployment, status: {replicas: 1}}}",
    "Pods never run"
)]
#[case(
    API_ONLY,
    "eventually: {cluster: hub, object: {apiVersion: batch/v1, kind: Job}, where: has(object.status.succeeded)}",
    "Pods never run"
)]
#[case(API_ONLY, "install: {cluster: hub, component: hub}", "cannot run the image")]
#[case(API_ONLY, "import: {hub: spoke, cluster: hub}", "cannot run the image")]
#[case(API_ONLY, "fleet: {hub: hub, count: 2}", "hub is an API-only cluster")]
#[case("{}", "clock: {cluster: hub, namespace: n, selector: a=b, by: 0s}", "not a clock offset")]
#[case("{}", "clock: {cluster: hub, namespace: n, selector: a=b, by: 1500ms}", "not a clock offset")]
#[case("{}", "clock: {cluster: hub, namespace: n, selector: a!=b, by: -1h}", "only terms of the form `key=value`")]
#[case("{}", "resetClock: {cluster: hub, namespace: n, selector: a=b}", "is not shifted")]
#[case("{}", "clock: {cluster: hub, namespace: n, selector: a=b, by: 1h}, checkpoint: c", "a fault is active")]
#[case("{}", "stop: hub, clock: {cluster: hub, namespace: n, selector: a=b, by: 1h}", "is not running")]
#[case(
    "{kubeconfig: k}",
    "kubeconfig: {as: k, cluster: hub, namespace: n, serviceAccount: a, lifetime: 1m}",
    "existing"
)]
#[case(
    "{}",
    "kubeconfig: {as: k, cluster: hub, namespace: n, serviceAccount: a, lifetime: 1h}, checkpoint: c",
    "expire"
)]
#[case("{flags: {controllerManager: {cluster-signing-duration: 3m}}}", "checkpoint: c", "could expire")]
fn a_step_that_does_not_fit_the_cluster_is_rejected(#[case] hub: &str, #[case] steps: &str, #[case] message: &str) {
    clusters(hub, steps).is_refused(message);
}

#[rstest]
#[case("parallel: [[stop: {cluster: hub, node: worker1}], [stop: {cluster: hub, node: worker2}]]")]
#[case("stop: {cluster: hub, node: worker1}, stop: hub, start: hub, stop: {cluster: hub, node: worker1}")]
#[case("partition: [{cluster: hub, node: worker1}, spoke], heal: [spoke, {cluster: hub, node: worker1}]")]
#[case(
    "save: {as: node, cluster: hub, object: {apiVersion: v1, kind: Pod}, value: object.spec.nodeName}, \
     stop: {cluster: hub, node: '${node}'}, start: {cluster: hub, node: '${node}'}"
)]
fn faults_on_nodes_can_be_combined(#[case] steps: &str) {
    assert!(!clusters(WORKERS, steps).plan(&Options::new()).unwrap().steps.is_empty());
}

#[rstest]
#[case("object: {apiVersion: apps/v1, kind: Deployment}")]
#[case("object: {apiVersion: apps/v1, kind: Deployment, status: {replicas: 1}}, asWritten: true")]
fn a_workload_can_still_be_checked_in_an_api_only_cluster(#[case] check: &str) {
    let files = clusters(API_ONLY, &format!("eventually: {{cluster: hub, {check}}}"));
    assert_eq!(files.plan(&Options::new()).unwrap().steps.len(), 1);
}
