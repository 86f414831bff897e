//! Helm charts from repositories and OCI registries on loopback.

use std::process::Command;

use serde_json::{Value, json};

use crate::servers::*;
use crate::support::*;

/// Versions 1.0.0 and 2.0.0 of the chart `note`, in a repository and in a registry. Its two CRDs have its version as a label.
struct Charts {
    workdir: Workdir,
    repo: String,
    oci: String,
    _registry: Registry,
}

impl Charts {
    fn serve() -> Self {
        let workdir = Workdir::new();
        let registry = Registry::start(&workdir);
        let host = format!("127.0.0.1:{}", registry.port);
        let repo = format!("http://127.0.0.1:{}", files_of(workdir.path("charts")));
        let charts = Self { workdir, repo, oci: format!("oci://{host}/note"), _registry: registry };
        let helm = |arguments: &[&str]| printed(charts.isolate(tool("helm").args(arguments)));
        helm(&["registry", "login", "--plain-http", "--username", USER, "--password", PASSWORD, &host]);
        for version in ["1.0.0", "2.0.0"] {
            charts.write_directory(version);
            helm(&["package", "chart", "--destination=charts"]);
            helm(&["push", "--plain-http", &format!("charts/note-{version}.tgz"), &format!("oci://{host}")]);
        }
        helm(&["repo", "index", "charts"]);
        charts
    }

    fn write_directory(&self, version: &str) {
        self.workdir.write("chart/Chart.yaml", format!("{{apiVersion: v2, name: note, version: {version}}}"));
        for kind in ["apple", "pear"] {
            let schema = json!({"openAPIV3Schema": {"type": "object"}});
            let spec = json!({
                "group": "example.test", "scope": "Cluster", "names": {"kind": kind, "plural": format!("{kind}s")},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            });
            let crd = format!(
                "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\n\
                 metadata: {{name: {kind}s.example.test, labels: {{chart: {version}}}}}\nspec: {spec}\n"
            );
            self.workdir.write(&format!("chart/crds/{kind}.yaml"), crd);
        }
    }

    fn isolate<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let homes =
            ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "DOCKER_CONFIG"].map(|name| (name, self.workdir.path(name)));
        command.envs(homes).env("PATH", search_path()).current_dir(self.workdir.path(""))
    }

    #[track_caller]
    fn run(&self, status: i32, steps: &[Value], flags: &[&str]) -> String {
        self.workdir.write("s.yaml", json!({"name": "s", "clusters": {"main": {}}, "steps": steps}).to_string());
        exits(status, self.isolate(self.workdir.command(&["run", "s.yaml"]).args(flags)))
    }
}

fn install(mut chart: Value) -> Value {
    let release = json!({"cluster": "main", "release": "r", "namespace": "default", "upgradeCrds": true});
    chart.as_object_mut().unwrap().extend(release.as_object().unwrap().clone());
    json!({"helm": chart})
}

fn crds_have(version: &str) -> Value {
    let metadata = json!({"labels": {"chart": version}});
    let crd =
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata});
    json!({"eventually": {"cluster": "main", "object": crd, "count": 2}})
}

#[test]
fn the_crds_of_a_registry_a_repository_and_a_directory_are_upgraded() {
    let charts = Charts::serve();
    charts.write_directory("3.0.0");
    let steps = [
        install(json!({"chart": charts.oci, "version": "1.0.0"})),
        crds_have("1.0.0"),
        install(json!({"repo": charts.repo, "chart": "note"})),
        crds_have("2.0.0"),
        install(json!({"chart": "chart"})),
        crds_have("3.0.0"),
        install(json!({"chart": format!("{}/note-1.0.0.tgz", charts.repo)})),
        crds_have("1.0.0"),
    ];
    charts.run(0, &steps, &[]);
}

#[test]
fn a_chart_that_cannot_be_pulled_fails_before_the_boot() {
    let charts = Charts::serve();
    let (repo, oci) = (&charts.repo, &charts.oci);
    for (status, chart, cause) in [
        (2, json!({"repo": repo, "chart": "note", "version": "v1.1.3"}), "there is no chart note v1.1.3 in http://"),
        (2, json!({"repo": repo, "chart": "noet"}), "there is no chart noet"),
        (2, json!({"chart": oci, "version": "1.1.3"}), "there is no chart oci://"),
        (2, json!({"chart": oci, "version": "^3"}), "there is no chart oci://"),
        (2, json!({"chart": format!("{oci}s")}), "there is no chart oci://"),
        (2, json!({"chart": format!("{repo}/note-1.1.3.tgz")}), "there is no chart http://"),
        (3, json!({"repo": format!("http://127.0.0.1:{}", hanging_up()), "chart": "note"}), "cannot pull the chart"),
    ] {
        assert_has(&charts.run(status, &[install(chart)], &[]), &["s.yaml:1", cause]);
        assert!(charts.workdir.events().iter().all(|event| event["event"] != "booting"));
    }
}
