//! Tests `include`, and the references of the checks that poll.

use rstest::rstest;

use super::*;

const MAP: &str = "apply: {cluster: hub, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: '${name}'}}}";

fn names(files: &Files) -> Vec<Value> {
    files.objects().iter().map(|object| object["metadata"]["name"].clone()).collect()
}

#[test]
fn an_included_file_has_its_own_params_and_its_own_directory() {
    let steps = format!("[include: lib/a.yaml, include: {{file: lib/a.yaml, with: {{name: '${{name}}-2'}}}}, {MAP}]");
    let files = Files::scenario(&format!("params: {{name: outer}}\nsteps: {steps}"))
        .with("lib/a.yaml", "params: {name: inner}\nsteps: [include: b.yaml]")
        .with("lib/b.yaml", &format!("- {MAP}"));
    assert_eq!(names(&files), ["inner", "outer-2", "outer"]);
}

#[test]
fn an_edit_of_an_included_file_changes_the_step() {
    let files = Files::scenario("params: {name: a}\nsteps: [include: a.yaml]").with("a.yaml", &format!("- {MAP}"));
    let hash = |files: &Files| files.plan(&Options::new()).unwrap().steps[0].inputs.effect_hash();
    let before = hash(&files);
    assert_ne!(hash(&files.with("a.yaml", &format!("- {MAP}\n- {MAP}"))), before);
}

#[rstest]
#[case("include: missing.yaml", "", "s.yaml:3: cannot read")]
#[case("include: a.yaml", "- include: a.yaml", "includes itself")]
#[case("include: a.yaml", "steps: []", "needs a list of steps")]
#[case("include: a.yaml", "name: s\nsteps: [stop: hub]", "unknown key `name`")]
#[case("include: a.yaml", "- stop: hub\n- stop: hbu", "a.yaml:2: unknown cluster")]
#[case("include: a.yaml", "params: {name: }\nsteps: [stop: hub]", "`with` needs `name`")]
#[case("include: {file: a.yaml, with: {nmae: b}}", "params: {name: a}\nsteps: [stop: hub]", "did you mean `name`")]
#[case("include: a.yaml, stop: '${own}'", "params: {own: hub}\nsteps: [outage: hub]", "unknown param `own`")]
#[case("{when: 'true', include: a.yaml}", "- eventually: {cluster: hub, object: pods}", "`when` goes on actions only")]
fn a_mistake_in_an_include_is_named(#[case] steps: &str, #[case] included: &str, #[case] message: &str) {
    Files::scenario(&format!("steps: [{steps}]")).with("a.yaml", included).is_refused(message);
}

#[rstest]
#[case("eventually: {cluster: hub, requests: {client: a, since: later}}", "unknown earlier step `later`")]
#[case("never: {for: 1s, cluster: hub, requests: {client: a}, where: requests.rat > 1}", "did you mean `rate`")]
#[case("never: {for: 1s, cluster: hub, requests: {client: a}, where: object.rate > 1}", "unknown name `object`")]
#[case("never: {for: 1s, cluster: hub, object: csr, where: \"certificate(object.a).isuer == ''\"}", "`issuer`")]
#[case("never: {for: 1s, cluster: hub, object: pods/a/b}", "no object can be named")]
#[case("save: {as: a, cluster: hub, requests: {client: a}, value: requests.cuont}", "did you mean `count`")]
#[case("save: {as: a, not: {cluster: hub, object: pods}, value: object}", "`save` reads from one")]
#[case("run: {as: a, background: true, command: [ls]}", "cannot save its output")]
fn a_mistake_in_a_check_is_found_before_the_run(#[case] step: &str, #[case] message: &str) {
    Files::scenario(&format!("steps: [{step}]")).is_refused(message);
}
