//! `hubspoke init`, from each kind of source.

use rstest::rstest;

use crate::support::*;

const DEPLOYMENT: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - {name: web, image: 'example.com/shop/web:1.2', command: [/usr/bin/web, -c, read], stdin: true}
";
const CERTIFICATE: &str = "
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: web, namespace: shop}
spec: {secretName: web-tls, dnsNames: [web.shop.svc], issuerRef: {name: issuer}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: web}
webhooks: [{name: web.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: shop, name: web}}}]
";
const CHART: &[(&str, &str)] =
    &[("Chart.yaml", "{apiVersion: v2, name: store, version: 1.0.0}"), ("templates/web.yaml", DEPLOYMENT)];
const KUSTOMIZATION: &[(&str, &str)] =
    &[("kustomization.yaml", "resources: [web.yaml, tls.yaml]"), ("web.yaml", DEPLOYMENT), ("tls.yaml", CERTIFICATE)];
const MANIFESTS: &[(&str, &str)] = &[("web.yaml", DEPLOYMENT)];

fn product(files: &[(&str, &str)]) -> Workdir {
    let workdir = Workdir::new();
    files.iter().for_each(|(name, content)| workdir.write(&format!("my product/{name}"), content));
    workdir
}

fn hubspoke(workdir: &Workdir, status: i32, arguments: &[&str]) -> String {
    exits(status, workdir.command(arguments).env("PATH", search_path()))
}

#[rstest]
#[case::chart(CHART)]
#[case::kustomization(KUSTOMIZATION)]
#[case::manifests(MANIFESTS)]
fn the_first_scenario_passes_with_a_build_of_the_product(#[case] files: &[(&str, &str)]) {
    let workdir = product(files);
    assert_has(
        &hubspoke(&workdir, 0, &["init", "my product"]),
        &["hubspoke run e2e/*.yaml", "for example.com/shop/web:1.2"],
    );
    workdir.write("web", patched_bash());
    let said = hubspoke(&workdir, 0, &["run", "e2e/restart.yaml", "--strict", "--image=web=./web"]);
    assert_has(&said, &["ran in Deployment shop/web on hub"]);
}

#[test]
fn without_docker_it_writes_valid_files_and_overwrites_none() {
    let workdir = product(KUSTOMIZATION);
    workdir.write("e2e/restart.yaml", "mine");
    assert_has(&hubspoke(&workdir, 2, &["init", "my product"]), &["e2e/restart.yaml exists, so nothing was written"]);
    assert!(!workdir.path("e2e/stack").exists());

    hubspoke(&workdir, 0, &["init", "my product", "--dir", "test/first"]);
    hubspoke(&workdir, 0, &["check", "--strict", "test/first"]);
    assert_has(
        &workdir.read("test/first/stack/stack.yaml"),
        &["secret: web-tls", "service: web", "../../../my product"],
    );
    assert!(
        workdir.read("test/first/restart.yaml").starts_with("# yaml-language-server: $schema=scenario.schema.json")
    );
    printed(tool("actionlint").arg(workdir.path(".github/workflows/hubspoke.yml")));

    let workflow = workdir.read(".github/workflows/hubspoke.yml");
    assert_has(
        &hubspoke(&workdir, 0, &["init", "my product", "--dir", "second"]),
        &["left .github/workflows/hubspoke.yml"],
    );
    assert_eq!([workdir.read(".github/workflows/hubspoke.yml"), workdir.read("e2e/restart.yaml")], [&workflow, "mine"]);
    assert_has(&hubspoke(&workdir, 2, &["init", "test"]), &["no Chart.yaml, no kustomization.yaml and no manifests"]);
}
