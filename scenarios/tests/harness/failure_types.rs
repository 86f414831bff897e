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
const UNKNOWN: [&str; 6] = [
    "eventually: {within: 100ms, cluster: main, object: {apiVersion: example.test/v1, kind: Unserved}}",
    "eventually: {within: 100ms, cluster: main, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: setings}}}",
    "eventually: {within: 100ms, cluster: main, object: {MAP, data: {state: Broken}}}",
    "patch: {cluster: main, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: setings}}}",
    "patch: {cluster: main, refused: immutable, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: immutable}}}",
    "judge: {expect: healthy, within: 200ms, for: 100ms, symptom: [&it {cluster: main, object: {MAP}}], healthy: [*it]}",
];
const WRONG: [&str; 7] = [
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
        Desk::with(&format!(
            "{{name: s, clusters: {clusters}, variants: {{v: {{expect: reproduced}}}}, steps: [{steps}]}}"
        ))
    };
    for (steps, status, for_bisect, junit) in [
        (&FALSE[..], 0, 1, "value=\"reproduced\""),
        (&UNKNOWN, 1, 125, "type=\"inconclusive\""),
        (&WRONG, 2, 128, "type=\"input\""),
    ] {
        for step in steps {
            let desk = scenario(format!("attempt: [{step}]"));
            desk.exits(status, &["run", "s.yaml"]);
            assert_has(&desk.read("hubspoke-out/junit.xml"), &[junit]);
            desk.exits(for_bisect, &["run", "s.yaml", "--bisect"]);
        }
    }
    scenario(format!("{}, attempt: [run: {{command: ['true']}}]", FALSE[0])).exits(1, &["run", "s.yaml", "--bisect"]);

    // A Rust test may never reach its `finish`, so a doubt fails its step.
    let misspelt = Check::absent("main", config_map("setings", json!(null)));
    assert!(matches!(one_cluster.holds(BRIEF, misspelt.clone()).await, Err(Error::Inconclusive(_))));
    one_cluster.holds(BRIEF, misspelt.as_written()).await.unwrap();
}
