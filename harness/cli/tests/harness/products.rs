//! What a stack needs for a product that is not OCM, tested with the small product in `courier`.

use hubspoke_test_support::repository;
use serde_json::json;

use crate::support::*;

fn courier() -> String {
    repository().join("harness/cli/tests/harness/courier").display().to_string()
}

const DELIVERY: &str = r#"
name: s
clusters: {hub: {}, spoke: {preset: without-pods}}
steps:
  - install: {cluster: hub, component: depot}
  - import: {hub: hub, cluster: spoke}
  - eventually: {cluster: hub, exec: {<<: &depot {namespace: default, selector: app=depot}, command: [id, -u]}, where: result.stdout == '999\n'}
  - commit: {cluster: hub, repository: apps, dir: first, tag: v1, as: first}
  - eventually: {cluster: hub, exec: {<<: *depot, command: [pull, HEAD, --depth=1]}, where: "result.stdout == params.first + '\\na/one:1\\n'"}
  - name: second
    commit: {cluster: hub, repository: apps, files: {two: 1.10}, remove: [a], as: second}
  - holds: {for: 1s, cluster: hub, exec: {<<: *depot, command: [pull, main]}, where: "result.stdout == params.second + '\\ntwo:1.10\\n'"}
  - kill: {cluster: hub, namespace: git, selector: repository=apps}
  - parallel:
      - [commit: {cluster: hub, repository: apps, branch: next, files: {left: l}}]
      - [commit: {cluster: hub, repository: apps, branch: next, files: {right: r}}]
  - eventually: {cluster: hub, exec: {<<: *depot, command: [pull, next]}, where: "result.stdout.endsWith('left:l\\nright:r\\ntwo:1.10\\n')"}
  - eventually: {cluster: hub, exec: {<<: *depot, command: [pull, v1]}, where: result.stdout.startsWith(params.first)}
"#;

#[test]
fn a_product_is_built_from_parts_joined_from_the_spoke_and_fed_from_git() {
    let workdir = Workdir::with(DELIVERY);
    workdir.write("first/a/one", "1\r\n");
    let said = workdir.exits(0, &["run", "s.yaml", "--stack", &courier()]);
    assert_has(&said, &["http://apps.git.svc/apps.git has commit c2177c8ed0a6e7a4a6937293809b57e4dbadf718"]);
}

#[test]
fn a_mistake_in_a_commit_or_a_patch_type_gives_no_verdict() {
    let scenario = |steps: &str| Workdir::with(&format!("name: s\nclusters: {{hub: {{}}}}\nsteps: [{steps}]"));
    let commit = |name: &str| format!("commit: {{cluster: hub, repository: {name}, files: {{a: b}}}}");
    let workdir = scenario(&[commit("manifests"), commit("manifsets")].join(", "));
    assert_has(&workdir.exits(2, &["run", "s.yaml"]), &["did you mean `manifests`"]);

    let widget = "{apiVersion: example.com/v1, kind: Widget, metadata: {namespace: default, name: unrelated}}";
    let widgets = repository().join("scenarios/examples/argocd/manifests/widgets.yaml");
    let workdir = scenario(&format!(
        "apply: {{cluster: hub, file: {widgets:?}}}, patch: {{cluster: hub, type: strategic, object: {widget}, refused: ^4}}"
    ));
    assert_has(&workdir.exits(2, &["run", "s.yaml"]), &["in an unknown format"]);
}

#[test]
fn up_installs_a_component_of_any_name() {
    let said = Workdir::new().exits(0, &["up", "--spokes=0", "--stack", &greeter_stack()]);
    let _run = Kept(said.lines().find_map(|line| line.strip_prefix("export HUBSPOKE_RUN=")).unwrap().into());
    assert_has(&said, &["install greeter on hub"]);
}

/// The webhook is an HTTPS server that gives no valid answer, so the error shows how far the API server got.
const WEBHOOK: &str = r#"
name: s
clusters: {main: {}}
images: {openssl: {binary: openssl}}
steps:
  - apply: {cluster: main, file: webhook.yaml}
  - certificate: {cluster: main, namespace: default, secret: tls, service: guard, as: ca}
  - eventually: {cluster: main, object: apiservice/v1.guard.example.com, condition: Available, where: object.spec.caBundle == params.ca}
  - apply: {cluster: main, manifest: &guarded {apiVersion: v1, kind: LimitRange, metadata: {name: a}}, refused: context deadline exceeded}
  - patch:
      cluster: main
      object: {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: guard}}
      operations: [{op: remove, path: /webhooks/0/clientConfig/caBundle}]
  - settle: {clusters: [main], for: 1s}
  - apply: {cluster: main, manifest: *guarded, refused: unknown authority}
"#;
const WEBHOOK_OBJECTS: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: guard}
spec:
  selector: {matchLabels: &labels {app: guard}}
  template:
    metadata: {labels: *labels}
    spec:
      containers:
        - name: guard
          image: "${images.openssl}"
          args: [s_server, -www, -accept, "8443", -cert, /tls/tls.crt, -key, /tls/tls.key]
          readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 1}
          volumeMounts: [{name: tls, mountPath: /tls}]
      volumes: [{name: tls, secret: {secretName: tls}}]
---
{apiVersion: v1, kind: Service, metadata: {name: guard}, spec: {selector: {app: guard}, ports: [{port: 443, targetPort: 8443}]}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: guard}
webhooks:
  - name: guard.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 3
    rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [limitranges]}]
    clientConfig: {service: {namespace: default, name: guard}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.guard.example.com}
spec: {group: guard.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: default, name: guard}}
"#;

#[test]
fn the_api_server_trusts_the_certificate_of_a_service() {
    let workdir = Workdir::with(WEBHOOK);
    workdir.write("webhook.yaml", WEBHOOK_OBJECTS);
    assert_has(&workdir.exits(0, &["run", "s.yaml"]), &["set the caBundle of ValidatingWebhookConfiguration guard"]);
}

#[tokio::test]
async fn each_type_of_patch_has_its_own_effect_and_a_mistake_is_no_symptom() {
    let mut clusters = hubspoke::Clusters::boot_with(json!({"main": {"apiOnly": true}}), &options()).await.unwrap();
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}});
    let with_port = |port: u16| {
        let mut service = service.clone();
        service["spec"] = json!({"ports": [{"name": format!("p{port}"), "port": port}]});
        service
    };
    let json_patch = |operation| json!({"patch": {"cluster": "main", "object": service, "operations": [operation]}});
    let ports = "object.spec.ports.map(p, p.port).sort()";
    clusters.apply("main", with_port(1)).await.unwrap();
    clusters.patch("main", with_port(2)).await.unwrap();
    clusters.step(json!({"patch": {"cluster": "main", "object": with_port(3), "type": "strategic"}})).await.unwrap();
    assert_eq!(clusters.save("main", service.clone(), ports).await.unwrap(), json!([2, 3]));
    clusters
        .step(json_patch(json!({"op": "add", "path": "/spec/ports/-", "value": {"name": "d", "port": 4}})))
        .await
        .unwrap();
    assert_eq!(clusters.save("main", service.clone(), ports).await.unwrap(), json!([2, 3, 4]));

    let list = |name| json!({"save": {"as": "names", "list": true, "cluster": "main", "object": name, "value": "object.metadata.name"}});
    for (selected, expected) in [("services", "['kubernetes', 'web']"), ("deployments", "[]")] {
        clusters.step(list(selected)).await.unwrap();
        let is_expected = format!("params.names == {expected}");
        assert_eq!(clusters.save("main", service.clone(), &is_expected).await.unwrap(), true);
    }

    for (operation, cause) in [
        (json!({"op": "add", "path": "/status/conditions", "value": []}), "the server ignored `/status/conditions`"),
        (json!({"op": "add", "path": "/spec/typo", "value": 1}), "unknown field"),
        (json!({"op": "remove", "path": "/spec/typo"}), "does not fit the object"),
        (json!({"op": "replace", "path": "/spec/typo", "value": 1}), "does not fit the object"),
    ] {
        let error = clusters.step(json_patch(operation)).await.unwrap_err();
        assert!(!matches!(error, hubspoke::Error::Failed(_)) && error.to_string().contains(cause), "{error:?}");
    }

    let patch =
        |object: serde_json::Value| json!({"patch": {"cluster": "main", "type": "strategic", "object": object}});
    let with_ports =
        |ports| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": ports}});
    let mut refused = json_patch(json!({"op": "remove", "path": "/spec/clusterIp"}));
    refused["patch"]["refused"] = "^422".into();
    let mut misspelt_list = list("service/web");
    misspelt_list["save"]["namespace"] = "defualt".into();
    let certificate = json!({"cluster": "main", "namespace": "default", "secret": "tls", "service": "web"});
    for (step, cause) in [
        (patch(with_ports(json!([{"name": "no-port"}]))), "merge key"),
        (patch(with_ports(json!([{"port": 9, "$patch": "delete"}]))), "matches nothing"),
        (refused, "does not fit the object"),
        (misspelt_list, "the list is empty"),
        (json!({"certificate": certificate}), "calls the Service default/web"),
    ] {
        let error = clusters.step(step).await.unwrap_err();
        assert!(!matches!(error, hubspoke::Error::Failed(_)) && error.to_string().contains(cause), "{error:?}");
    }
}
