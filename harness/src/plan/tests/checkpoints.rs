//! Tests where a checkpoint is allowed, and what its hash depends on.

use super::*;

const SEEN: &str = "cluster: hub, object: {apiVersion: v1, kind: Namespace}";

fn before_checkpoint(steps: &str) -> Files {
    let steps = steps.replace("SEEN", SEEN);
    Files::scenario(&format!(
        "variants: {{only: {{expect: healthy}}}}\nsteps: [{steps}, checkpoint: here, {}]",
        judge()
    ))
}

fn judge() -> String {
    format!("judge: {{symptom: [{{{SEEN}, count: 0}}], healthy: [{{{SEEN}}}]}}")
}

#[rstest]
#[case::a_judge(&judge(), "a restored run would not have this verdict")]
#[case::a_watch("watch: {as: w, SEEN}", "would not have this watch's count")]
#[case::a_measurement("measure: {as: m, cluster: hub}", "would not have this measurement")]
#[case::a_budget("measure: {as: m, cluster: hub, budgets: [p99: 1s]}", "its budgets would not be checked")]
#[case::a_fleet("fleet: {hub: hub, count: 1}", "virtual spokes live in memory")]
#[case::a_command("run: {command: [make]}", "list the files that this command reads")]
#[case::a_missing_file("run: {command: [make], reads: [Makefile]}", "Makefile, which does not exist")]
#[case::a_moving_chart(
    "helm: {cluster: hub, release: r, namespace: n, chart: c, repo: 'https://charts.example'}",
    "give an exact `version`"
)]
#[case::a_saved_condition(
    "save: {as: name, SEEN, value: object.metadata.name}, {when: params.name == 'a', kill: {cluster: hub, namespace: n, selector: a=b}}",
    "only the run knows"
)]
#[case::a_command_in_a_pod(
    "eventually: {cluster: hub, exec: {namespace: n, selector: a=b, command: [touch, /ready]}}",
    "this check may change a pod"
)]
#[case::a_fault("partition: [hub, spoke]", "a fault is active here")]
#[case::inside_a_step("repeat: {times: 1, steps: [checkpoint: inner]}", "not inside another")]
#[case::its_own_name("checkpoint: here", "already named `here`")]
fn a_checkpoint_after_a_step_that_cannot_be_skipped_is_refused(#[case] steps: &str, #[case] message: &str) {
    before_checkpoint(steps).is_refused(message);
}

#[rstest]
#[case("partition: [hub, spoke], heal: [hub, spoke]")]
#[case("run: {command: [make], reads: []}")]
#[case("{when: 'false', run: {command: [make]}}")]
#[case("checkpoint: earlier")]
fn other_steps_may_come_before_a_checkpoint(#[case] steps: &str) {
    let plan = before_checkpoint(steps).plan(&Options::new()).unwrap();
    assert_eq!(plan.needs.checkpoints.last().unwrap().name, "here");
}

#[test]
fn a_log_cannot_be_counted_from_before_a_checkpoint() {
    let scenario = |since: &str| {
        Files::scenario(&format!(
            "steps:
  - {{name: before, eventually: {{{SEEN}}}}}
  - {{name: itself, checkpoint: here}}
  - never: {{for: 1s, cluster: hub, log: {{namespace: n, selector: a=b, matches: x, since: {since}}}}}"
        ))
    };
    scenario("before").is_refused("checkpoint");
    scenario("itself").plan(&Options::new()).unwrap();
}

const KEYED: &str = "params: {early: a, late: a, filed: a}
steps:
  - apply: {cluster: hub, file: m.yaml}
  - eventually: {cluster: hub, object: {apiVersion: v1, kind: Namespace, metadata: {name: '${early}'}}}
  - checkpoint: here
  - eventually: {cluster: spoke, object: {apiVersion: v1, kind: Namespace, metadata: {name: '${late}'}}}";

fn digest(scenario: &str, name_in_file: &str, options: &Options) -> String {
    let files = Files::scenario(scenario).with("m.yaml", &config_map(&format!("{{name: '{name_in_file}'}}")));
    let plan = files.plan(options).unwrap();
    plan.inputs_of_steps(plan.needs.checkpoints[0].step.top()).definition_hash()
}

#[test]
fn only_the_steps_before_a_checkpoint_change_its_hash() {
    let first = digest(KEYED, "${filed}", &Options::new());
    assert_eq!(first, digest(KEYED, "${filed}", &set("late", "b")));
    assert_eq!(first, digest(&KEYED.replace("cluster: spoke", "cluster: hub"), "${filed}", &Options::new()));

    assert_ne!(first, digest(KEYED, "${filed}", &set("early", "b")));
    assert_ne!(first, digest(KEYED, "${filed}", &set("filed", "b")));
    assert_ne!(first, digest(KEYED, "other", &Options::new()));
    assert_ne!(
        first,
        digest(&KEYED.replace("cluster: hub, file", "cluster: spoke, file"), "${filed}", &Options::new())
    );
}
