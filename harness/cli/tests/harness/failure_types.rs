//! A step fails because its claim is false, because its answer is unknown, or because the scenario is wrong. Only the
//! first is a symptom. One cluster serves all the scenarios here.

use hubspoke::{Check, Clusters, Error};
use rstest::rstest;
use serde_json::json;

use crate::support::*;

const MAP: &str = "apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: default}";

const FALSE: [&str; 4] = [
    "eventually: {within: 100ms, cluster: main, object: {MAP, data: {state: good}}}",
    "patch: {cluster: main, object: {MAP, data: {state: good}}}",
    "run: {command: ['false']}",
    "patch: {cluster: main, refused: immutable, object: {MAP}}",
];
const UNKNOWN: [&str; 10] = [
    "save: {as: a, within: 500ms, cluster: main, object: {MAP}, value: object.data.State}",
    "delete: {cluster: main, object: {MAP, data: {state: Broken}}}",
    "patch: {cluster: main, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: cluster-info}}}",
    "kubeconfig: {as: a, cluster: main, namespace: default, serviceAccount: defualt}",
    "eventually: {within: 100ms, cluster: main, object: {apiVersion: example.test/v1, kind: Unserved}}",
    "eventually: {within: 100ms, cluster: main, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: setings}}}",
    "eventually: {within: 100ms, cluster: main, object: {MAP, data: {state: Broken}}}",
    "patch: {cluster: main, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: setings}}}",
    "patch: {cluster: main, refused: immutable, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: immutable}}}",
    "judge: {expect: healthy, within: 200ms, for: 100ms, symptom: [&it {cluster: main, object: {MAP}}], healthy: [*it]}",
];
const WRONG: [&str; 11] = [
    "helm: {cluster: main, release: a, namespace: default, chart: misspelt}",
    "patch: {cluster: main, subresource: stauts, object: {MAP}}",
    "apply: {cluster: main, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {a: b c}}}}",
    "run: {background: true, command: ['true']}",
    "eventually: {cluster: main, object: {MAP, dta: {a: b}}}",
    "eventually: {cluster: main, object: {MAP}, where: object.data.state > 1}",
    "apply: {cluster: main, manifest: {MAP, dta: {a: b}}}",
    "apply: {cluster: main, manifest: {apiVersion: apps/v1, kind: Deploymnet, metadata: {name: a}}}",
    "run: {command: [no-such-program]}",
    "run: {command: [sh, -c, no-such-program]}",
    "repeat: {times: 2, steps: [{when: 'false', run: {command: ['false']}}]}",
];

#[rstest]
#[tokio::test]
async fn only_a_false_claim_is_a_symptom(#[future(awt)] mut one_cluster: Clusters) {
    let mut settings = config_map("settings", json!({"state": "broken"}));
    settings["immutable"] = true.into();
    one_cluster.apply("main", settings).await.unwrap();
    let clusters = json!({"main": {"kubeconfig": one_cluster.kubeconfig("main").unwrap()}});
    let scenario = |steps: String| {
        let steps = steps.replace("MAP", MAP);
        Workdir::with(&format!(
            "{{name: s, clusters: {clusters}, variants: {{v: {{expect: reproduced}}}}, steps: [{steps}]}}"
        ))
    };
    for (steps, status, for_bisect, junit) in [
        (&FALSE[..], 0, 1, "value=\"reproduced\""),
        (&UNKNOWN, 1, 125, "type=\"inconclusive\""),
        (&WRONG, 2, 128, "type=\"input\""),
    ] {
        for step in steps {
            let workdir = scenario(format!("attempt: [{step}]"));
            workdir.write("misspelt/Chart.yaml", "{apiVersion: v2, name: misspelt, version: 0.1.0}");
            workdir.write("misspelt/templates/a.yaml", "{{ .Valeus.a.b }}");
            let run = |flags: &[&str]| {
                let mut command = workdir.command(&["run", "s.yaml"]);
                command.args(flags).env("PATH", search_path());
                command
            };
            exits(status, &mut run(&[]));
            assert_has(&workdir.read("hubspoke-out/junit.xml"), &[junit]);
            exits(for_bisect, &mut run(&["--bisect"]));
        }
    }
    scenario(format!("{}, attempt: [run: {{command: ['true']}}]", FALSE[0])).exits(1, &["run", "s.yaml", "--bisect"]);

    let copy = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: kube-public}}";
    let missing_copy = scenario(format!("attempt: [eventually: {{within: 100ms, cluster: main, object: {copy}}}]"));
    assert_has(&missing_copy.exits(1, &["run", "s.yaml"]), &["another namespace"]);
    missing_copy
        .write("s.yaml", missing_copy.read("s.yaml").replace("variants: {", "variants: {fixed: {expect: healthy}, "));
    missing_copy.exits(0, &["run", "s.yaml", "--variant=v"]);

    // A Rust test may never reach its `finish`, so a doubt fails its step.
    let misspelt = Check::absent("main", config_map("setings", json!(null)));
    assert!(matches!(one_cluster.holds(BRIEF, misspelt.clone()).await, Err(Error::Inconclusive(_))));
    one_cluster.holds(BRIEF, misspelt.as_written()).await.unwrap();
}
