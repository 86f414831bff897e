//! Tests the tree of steps: its IDs, its deferred steps, and which steps may be nested.

use super::*;

fn plan(rest: &str) -> Plan {
    Files::scenario(rest).plan(&Options::new()).unwrap()
}

const LOAD: &str = "load: {cluster: hub, images: ['${images.late}']}";
const NODES: &str = "cluster: hub, object: {apiVersion: v1, kind: Node}";

#[test]
fn an_image_that_only_a_third_round_names_is_needed() {
    let plan = plan(&format!(
        "images: {{late: {{}}}}\nsteps: [repeat: {{times: 3, as: i, steps: [{{when: params.i == 2, {LOAD}}}]}}]"
    ));
    assert_eq!(json!(plan.needs.images), json!({"hub": ["late"]}));
    assert_eq!(outline(&plan, json!({})), ["1 repeat 3 times", "1.3.1 load hub"]);
}

#[test]
fn a_mistake_in_a_third_round_is_found() {
    Files::scenario("steps: [repeat: {times: 3, as: i, steps: [{when: params.i == 2, start: hub}]}]")
        .is_refused("is not stopped");
}

#[test]
fn ids_follow_rounds_branches_and_calls() {
    let files = Files::scenario(
        "stack: .\nsteps: [stop: hub, parallel: [[start: hub], [repeat: {times: 2, steps: [install: {cluster: spoke, component: c}]}]]]",
    );
    let files = files.with("stack.yaml", "{name: own, components: {c: {steps: [run: {command: ['in-${run}']}]}}}");
    let expected = [
        "1 stop hub",
        "2 parallel in 2 branches",
        "2.1.1 start hub",
        "2.2.1 repeat 2 times",
        "2.2.1.1.1 install c on spoke",
        "2.2.1.1.1.1 run in-run",
        "2.2.1.2.1 install c on spoke",
        "2.2.1.2.1.1 run in-run",
    ];
    assert_eq!(outline(&files.plan(&Options::new()).unwrap(), json!({})), expected);
}

#[rstest]
#[case::in_text("run: {command: ['a-${x}']}", true)]
#[case::in_a_name("{name: 'a-${x}', stop: hub}", true)]
#[case::in_a_when("{when: params.x == 'saved', stop: hub}", true)]
#[case::in_a_where("eventually: {where: 'object.metadata.name == params.x[0]', NODES}", true)]
#[case::in_a_value("save: {as: y, value: params.x, NODES}", true)]
#[case::in_a_stage(
    "measure: {as: m, cluster: hub, stages: [{name: s, by: params.x, object: {apiVersion: v1, kind: Pod}}]}",
    true
)]
#[case::another_param("eventually: {where: object.metadata.name == params.xy, NODES}", false)]
fn a_step_that_reads_a_saved_value_is_deferred(#[case] step: &str, #[case] is_deferred: bool) {
    let plan = plan(&format!("params: {{xy: a}}\nsteps: [{}, {}]", save("x"), step.replace("NODES", NODES)));
    assert_eq!(matches!(plan.steps[1].kind, StepKind::Deferred(_)), is_deferred);
}

#[test]
fn a_saved_value_decides_the_rounds_and_where_the_counter_ends() {
    let repeat = "repeat: {times: '${n}', as: i, steps: [run: {command: ['in-${i}']}]}";
    let plan = plan(&format!("steps: [{}, {repeat}, run: {{command: ['after-${{i}}']}}]", save("n")));
    let expected = ["2 repeat 2 times", "2.1.1 run in-0", "2.2.1 run in-1", "3 run after-1"];
    assert_eq!(outline(&plan, json!({"n": 2, "i": 1}))[1..], expected);
}

#[test]
fn a_step_that_a_saved_value_enables_gets_its_images_at_run_time() {
    let files =
        Files::scenario(&format!("images: {{late: {{}}}}\nsteps: [{}, {{when: params.x == 'on', {LOAD}}}]", save("x")));
    let plan = files.plan(&Options::new()).unwrap();
    assert_eq!(plan.needs.image_keys().count(), 0);
    let StepKind::Deferred(deferred) = &plan.steps[1].kind else { panic!("it needs a runtime value") };
    let known = KnownValues { saved: json!({"x": "on"}).as_object().cloned().unwrap(), ..KnownValues::default() };
    assert_eq!(
        json!(deferred.resolve(&plan.steps[1], &plan.inputs, &known).unwrap().1.images),
        json!({"hub": ["late"]})
    );

    let overridden = files.plan(&Options::new().image("late", "mine")).unwrap();
    assert_eq!(json!(overridden.needs.images), json!({"hub": ["late"]}), "so that it fails the run if it never runs");
}

#[test]
fn after_a_disabled_save_a_param_keeps_its_default_or_has_no_value() {
    let steps = |params: &str| {
        let maybe = format!("{{when: params.x == 'on', {}}}", save("y"));
        plan(&format!("params: {params}\nsteps: [{}, {maybe}, run: {{command: ['${{y}}']}}]", save("x")))
    };
    assert_eq!(outline(&steps("{y: default}"), json!({"x": "on", "y": "found"}))[2], "3 run found");
    assert_eq!(outline(&steps("{y: default}"), json!({"x": "off"}))[1], "3 run default");

    let plan = steps("{}");
    let StepKind::Deferred(deferred) = &plan.steps[2].kind else { panic!("it needs a runtime value") };
    let error = deferred.resolve(&plan.steps[2], &plan.inputs, &KnownValues::default()).map(drop).unwrap_err();
    assert!(error.to_string().contains("`y` has no value"), "{error}");
}

#[test]
fn a_file_is_read_again_just_before_its_step_runs() {
    let files = applying(&config_map("{name: planned}"));
    let plan = files.plan(&Options::new()).unwrap();
    let _files = files.with("m.yaml", &config_map("{name: rewritten}"));
    assert_eq!(objects(&plan)[0]["metadata"]["name"], "rewritten");
}

#[test]
fn a_log_is_followed_from_the_step_of_its_own_round() {
    let log = "eventually: {cluster: hub, log: {namespace: a, selector: 'n=${i}', matches: c, since: go}}";
    let plan =
        plan(&format!("steps: [repeat: {{times: 3, as: i, steps: [{{name: go, run: {{command: [ls]}}}}, {log}]}}]"));
    let followed = plan.needs.since.iter().map(|(step, check)| {
        format!("{step} {}", check.read(&KnownValues::default()).unwrap().log_query().unwrap().selector)
    });
    assert_eq!(followed.collect::<Vec<_>>(), ["1.1.1 n=0", "1.2.1 n=1", "1.3.1 n=2"]);
}

#[rstest]
#[case::flat("parallel: [stop: hub, stop: spoke]", "this branch is not a list")]
#[case::alone("parallel: [[stop: hub, stop: spoke]]", "two or more lists")]
#[case::empty("parallel: [[stop: hub], []]", "not a list with a step in it")]
#[case::a_map("parallel: {a: [stop: hub]}", "two or more lists")]
#[case::same_fault("parallel: [[outage: hub], [restore: hub]]", "put those steps into one branch")]
#[case::node_down("parallel: [[partition: [hub, spoke]], [stop: spoke]]", "put those steps into one branch")]
#[case::same_value("parallel: [[SAVE], [SAVE]]", "two branches save `x`")]
#[case::others_value("parallel: [[SAVE], [run: {command: ['${x}']}]]", "unknown param `x`")]
#[case::others_watch("parallel: [[watch: {as: w, NODES}], [eventually: {seen: w}]]", "unknown earlier watch")]
#[case::same_name("parallel: [[{name: a, stop: hub}], [{name: a, stop: spoke}]]", "already named `a`")]
#[case::conditional_check("{when: 'true', parallel: [[stop: spoke], [eventually: {NODES}]]}", "`when` goes on actions")]
#[case::background_timeout("run: {command: [ls], background: true, timeout: 1s}", "takes no `timeout`")]
fn invalid_and_racy_steps_are_refused(#[case] step: &str, #[case] message: &str) {
    Files::scenario(&format!("steps: [{}]", step.replace("SAVE", &save("x")).replace("NODES", NODES)))
        .is_refused(message);
}

#[test]
fn the_steps_after_the_branches_see_all_that_they_did() {
    let branches = format!("parallel: [[{}, stop: spoke], [watch: {{as: w, {NODES}}}, outage: hub]]", save("x"));
    let plan = plan(&format!(
        "steps: [{branches}, start: spoke, restore: hub, run: {{command: ['${{x}}']}}, eventually: {{seen: w}}]"
    ));
    assert_eq!(outline(&plan, json!({"x": "found"}))[7], "4 run found");
    assert_eq!(plan.needs.warnings, [""; 0]);
}
