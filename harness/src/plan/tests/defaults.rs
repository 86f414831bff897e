//! Tests that files which would pass without testing anything, or would do harm, are refused before any cluster boots.

use super::*;

const WATCH: &str = "watch: {as: w, cluster: hub, object: {apiVersion: v1, kind: Pod}";

#[rstest]
#[case("variants: {new: {stacks: [bundeld]}, old: {}}\nsteps: []", "did you mean `bundled`")]
#[case("variants: {new: {stacks: [bundled, mine]}}\nsteps: []", "unknown stack `mine`")]
#[case(
    "variants: {a: {expect: healthy}}\nsteps: [attempt: [{when: 'false', stop: hub}]]",
    "no step of this `attempt` runs"
)]
#[case(&format!("steps: [{WATCH}}}]"), "nothing reads the watch `w`")]
fn a_file_that_would_test_nothing_is_refused(#[case] rest: &str, #[case] message: &str) {
    Files::scenario(rest).is_refused(message);
}

#[test]
fn an_unread_watch_and_a_custom_stack_can_be_declared() {
    Files::scenario(&format!("steps: [{WATCH}, asWritten: true}}]")).plan(&Options::new()).unwrap();
    let own_stack = Files::scenario("variants: {a: {}, b: {stacks: [mine]}}\nsteps: []");
    own_stack.with("mine/stack.yaml", "name: mine").plan(&Options::new()).unwrap();
}

#[test]
fn a_delete_in_every_namespace_is_announced_before_a_cluster_boots() {
    let files = Files::scenario("steps: [delete: {cluster: hub, all: true, object: {apiVersion: v1, kind: Secret}}]");
    let warnings = files.plan(&Options::new()).unwrap().needs.warnings;
    assert!(warnings.iter().any(|warning| warning.contains("will be refused: `all` without")), "{warnings:?}");
}
