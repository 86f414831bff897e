//! Tests which edits make `--reuse` treat a step as changed.

use super::*;
use crate::actions::Changes;

const CHECK: &str = "eventually: {cluster: hub, object: {apiVersion: v1, kind: Node}}";
const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: '${p}'}}";

fn first_step(step: &str, manifest: &str, options: &Options) -> (Changes, String) {
    let files = Files::scenario(&format!("params: {{p: a, other: a}}\nsteps: [{step}]")).with("m.yaml", manifest);
    let inputs = files.plan(options).unwrap().steps.remove(0).inputs;
    (inputs.changes, inputs.effect_hash())
}

#[rstest]
#[case::renamed("{stop: hub}", "{name: n, stop: hub}", true)]
#[case::reordered("{install: {cluster: hub, component: hub}}", "{install: {component: hub, cluster: hub}}", true)]
#[case::spelled_out("{run: {command: [echo, '${p}']}}", "{run: {command: [echo, a]}}", true)]
#[case::a_check_inside("{repeat: {times: 2, steps: [run: {command: [a]}]}}", &format!("{{repeat: {{times: 2, steps: [run: {{command: [a]}}, {CHECK}]}}}}"), true)]
#[case::another_cluster("{stop: hub}", "{stop: spoke}", false)]
#[case::another_verb("{stop: hub}", "{destroy: hub}", false)]
#[case::turned_off("{stop: hub}", "{when: 'false', stop: hub}", false)]
#[case::more_rounds(
    "{repeat: {times: 2, steps: [run: {command: [a]}]}}",
    "{repeat: {times: 3, steps: [run: {command: [a]}]}}",
    false
)]
fn the_effect_hash_follows_what_a_step_does(#[case] one: &str, #[case] other: &str, #[case] is_same: bool) {
    let [one, other] = [one, other].map(|step| first_step(step, MAP, &Options::new()));
    assert_eq!(one == other, is_same);
}

#[test]
fn the_effect_hash_follows_the_files_and_params_that_the_step_reads() {
    let apply =
        |manifest: &str, options: Options| first_step("apply: {cluster: hub, file: m.yaml}", manifest, &options);
    let first = apply(MAP, Options::new());
    assert_eq!(first, apply(&format!("# A remark.\n{MAP}"), Options::new().set("other", "b")));
    assert_ne!(first, apply(MAP, Options::new().set("p", "b")));
    assert_ne!(first, apply(&MAP.replace("k:", "l:"), Options::new()));
}

#[test]
fn a_check_changes_nothing() {
    assert_eq!(first_step(CHECK, MAP, &Options::new()).0, Changes::Nothing);
}
