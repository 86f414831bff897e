//! Steps inside and beside each other, and programs that outlive their step.
//!
//! One cluster serves all the scenarios here, as an existing one.

use std::process::Command;

use hubspoke::{Check, Clusters, Judge, Verdict};
use hubspoke_test_support::example;
use rstest::rstest;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const NODES: &str = "cluster: main, object: {apiVersion: v1, kind: Node}";
const FOR_EVER: &str = "eventually: {within: 1h, cluster: main, absent: {apiVersion: v1, kind: Node}}";

#[rstest]
#[tokio::test]
async fn steps_nest_race_and_live_on(#[future(awt)] mut one_cluster: Clusters) {
    let kubeconfig = one_cluster.kubeconfig("main").unwrap();
    let workdir = |steps: &str| {
        let clusters = json!({"main": {"kubeconfig": kubeconfig}});
        Workdir::with(&format!("name: s\nclusters: {clusters}\nsteps:\n{steps}"))
    };
    branches_meet(&workdir);
    a_branch_keeps_the_value_from_before(&workdir);
    a_failed_branch_ends_the_others(&workdir);
    a_background_program_ends_with_the_run(&workdir);
    a_killed_run_leaves_no_program_and_gets_a_report(&workdir);
    a_step_that_is_under_way_ends_with_a_killed_run(&workdir);
    a_program_inherits_no_way_to_another_cluster(&workdir);
    a_stack_keeps_its_names_to_itself(&workdir);
    only_built_in_limits_are_scaled(&workdir);
    settling_tells_rest_from_unrest(&workdir);
    the_library_gives_outcomes_and_trials(&workdir).await;
    rust_has_the_verbs(&mut one_cluster).await;
    a_fault_in_a_branch_gets_to_finish(&mut one_cluster).await;
}

/// `ID STATUS` of each step inside a step.
fn inner_steps(workdir: &Workdir) -> Vec<String> {
    let line = |step: &Value| format!("{} {}", step["id"].as_str().unwrap(), step["status"].as_str().unwrap());
    let mut lines: Vec<String> = workdir.report()["innerSteps"].as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

/// Each branch waits for the other, so they cannot have run in turn.
fn branches_meet(workdir: &dyn Fn(&str) -> Workdir) {
    let workdir = workdir(&format!(
        "  - parallel:
      - - run: {{command: [sh, -c, 'touch one; until [ -e two ]; do sleep 0.05; done']}}
        - save: {{as: node, value: object.metadata.name, {NODES}}}
      - - repeat: {{times: 2, steps: [run: {{command: [sh, -c, 'touch two; until [ -e one ]; do sleep 0.05; done']}}]}}
  - eventually: {{where: object.metadata.name == params.node, {NODES}}}"
    ));
    workdir.exits(0, &["run", "s.yaml", "--strict"]);
    let ids = ["1.1.1", "1.1.2", "1.2.1", "1.2.1.1.1", "1.2.1.2.1"];
    assert_eq!(inner_steps(&workdir), ids.map(|id| format!("{id} passed")));
    let page = workdir.read("hubspoke-out/report.html");
    assert_has(&page, &["<title>1.1.2. save node"]);
    let live = workdir.report();
    workdir.exits(0, &["report"]);
    assert_eq!(workdir.report(), live);
}

fn a_branch_keeps_the_value_from_before(workdir: &dyn Fn(&str) -> Workdir) {
    let workdir = workdir(&format!(
        "  - save: {{as: x, value: object.kind, {NODES}}}
  - parallel:
      - - save: {{as: x, value: object.apiVersion, {NODES}}}
        - run: {{command: [touch, replaced]}}
      - - run: {{command: [sh, -c, 'until [ -e replaced ]; do sleep 0.05; done']}}
        - run: {{command: [test, '${{x}}', '=', Node]}}
  - run: {{command: [test, '${{x}}', '=', v1]}}"
    ));
    workdir.exits(0, &["run", "s.yaml"]);
}

fn a_failed_branch_ends_the_others(workdir: &dyn Fn(&str) -> Workdir) {
    let workdir = workdir(&format!(
        "  - parallel: [[{FOR_EVER}, run: {{command: [touch, late]}}], [run: {{command: ['false']}}]]"
    ));
    assert_has(&workdir.exits(1, &["run", "s.yaml"]), &["branch 2: run false: false ended with"]);
    assert_eq!(inner_steps(&workdir), ["1.1.1 failed", "1.2.1 failed"]);
    assert!(!workdir.path("late").exists());
}

/// It writes its child's pid, and the next step waits for that.
const SERVER: &str = "  - run: {background: true, command: [sh, -c, 'sleep 3600 & echo $! >new; mv new pid; wait']}
  - run: {command: [sh, -c, 'until [ -e pid ]; do sleep 0.05; done; kill -0 $(cat pid)']}
";

fn wait_for_the_server_to_end(workdir: &Workdir) {
    let stat = format!("/proc/{}/stat", workdir.read("pid").trim());
    let has_ended = || std::fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z "));
    wait_until("the background program to end", LONG, has_ended);
}

fn a_background_program_ends_with_the_run(workdir: &dyn Fn(&str) -> Workdir) {
    let passing = workdir(&format!("{SERVER}  - eventually: {{{NODES}}}"));
    passing.exits(0, &["run", "s.yaml", "--strict"]);
    wait_for_the_server_to_end(&passing);

    let failing = workdir(&format!(
        "  - run: {{background: true, command: [sh, -c, 'echo port taken; exit 7']}}\n  - {FOR_EVER}"
    ));
    assert_has(&failing.exits(1, &["run", "s.yaml"]), &["in the background, step `run sh`", "status: 7", "port taken"]);

    let leaving = workdir("  - run: {command: [sh, -c, 'sleep 3600 >/dev/null & echo $! >pid']}");
    assert_has(&leaving.exits(0, &["run", "s.yaml"]), &["s.yaml:4: sh left sleep running", "`background: true`"]);
    wait_for_the_server_to_end(&leaving);
}

fn a_killed_run_leaves_no_program_and_gets_a_report(workdir: &dyn Fn(&str) -> Workdir) {
    let workdir = workdir(&format!("{SERVER}  - repeat: {{times: 2, steps: [{FOR_EVER}]}}"));
    let running = workdir.start(&["run", "s.yaml"]);
    wait_until("the wait", LONG, || workdir.events().iter().any(|event| event["step"] == "3.1.1"));
    running.signal(Signal::KILL);
    wait_for_the_server_to_end(&workdir);
    assert_has(&workdir.exits(0, &["report"]), &["FAIL s/default"]);
    assert_has(workdir.report()["message"].as_str().unwrap(), &["killed"]);
    assert_eq!(inner_steps(&workdir), ["3.1.1 failed"]);
}

fn a_step_that_is_under_way_ends_with_a_killed_run(workdir: &dyn Fn(&str) -> Workdir) {
    // The lease is taken an instant after the program has started.
    let script = "sleep 3600 & until pgrep -g 0 -f hubspoke-[l]ease; do :; done; echo $! >new; mv new pid; wait";
    for signal in [Signal::KILL, Signal::HUP] {
        let workdir = workdir(&format!("  - run: {{timeout: 1h, command: [sh, -c, '{script}']}}"));
        let running = workdir.start(&["run", "s.yaml"]);
        wait_until("the program", LONG, || workdir.path("pid").exists());
        running.signal(signal);
        wait_for_the_server_to_end(&workdir);
    }
}

fn a_program_inherits_no_way_to_another_cluster(workdir: &dyn Fn(&str) -> Workdir) {
    let script = r#"test "$HELM_KUBEAPISERVER,$HELM_KUBECONTEXT,$HELM_DEBUG" = ,own,1"#;
    let workdir = workdir(&format!("  - run: {{env: {{HELM_KUBECONTEXT: own}}, command: [sh, -c, '{script}']}}"));
    let inherited = [("HELM_KUBEAPISERVER", "https://127.0.0.1:1"), ("HELM_KUBECONTEXT", "other"), ("HELM_DEBUG", "1")];
    exits(0, workdir.command(&["run", "s.yaml"]).envs(inherited));
}

fn only_built_in_limits_are_scaled(workdir: &dyn Fn(&str) -> Workdir) {
    let late = "run: {timeout: 100ms, command: [sleep, '3600']}";
    let in_a_stack = workdir("  - install: {cluster: main, component: c}");
    in_a_stack.write("stack.yaml", format!("{{name: own, components: {{c: {{steps: [{late}]}}}}}}"));
    let run = |workdir: &Workdir, status, scale, flag| {
        exits(status, workdir.command(&["run", "s.yaml", flag]).env("HUBSPOKE_TIME_SCALE", scale))
    };
    assert_has(&run(&in_a_stack, 1, "2.5", "--stack=."), &["did not end within 250ms"]);
    assert_has(&run(&workdir(&format!("  - {late}")), 1, "2.5", "--stack=bundled"), &["did not end within 100ms"]);
    assert_has(&run(&in_a_stack, 2, "2x", "--stack=."), &["HUBSPOKE_TIME_SCALE is `2x`"]);
}

/// The `false` ends the branch that keeps changing the ConfigMap.
fn settling_tells_rest_from_unrest(workdir: &dyn Fn(&str) -> Workdir) {
    let restless = workdir(&format!(
        "  - parallel:
      - - settle: {{clusters: [main], for: 2s, atMost: 1s}}
        - run: {{command: ['false']}}
      - - repeat:
            times: 300
            as: n
            steps:
              - apply: {{cluster: main, manifest: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, data: {{n: 'v${{n}}'}}}}}}
              - holds: {{for: 100ms, {NODES}}}"
    ));
    restless.exits(1, &["run", "s.yaml"]);
    assert_has(&restless.report()["innerSteps"].to_string(), &["still change, such as ConfigMap default/a on main"]);
    // The node's Lease is renewed in that time.
    let calm = workdir("  - settle: {clusters: [main], for: 11s}");
    assert_has(&calm.exits(0, &["run", "s.yaml"]), &["nothing has changed for 11s"]);
}

/// If the stack's watch, which never fires, replaced the scenario's, the `never` would pass.
fn a_stack_keeps_its_names_to_itself(workdir: &dyn Fn(&str) -> Workdir) {
    let workdir = workdir(&format!(
        "  - watch: {{as: w, {NODES}}}\n  - install: {{cluster: main, component: c}}\n  - never: {{for: 1ms, seen: w}}"
    ));
    let steps = "[watch: {as: w, cluster: main, absent: {apiVersion: v1, kind: Node}}, never: {for: 1ms, seen: w}]";
    workdir.write("stack.yaml", format!("{{name: own, components: {{c: {{steps: {steps}}}}}}}"));
    assert_has(&workdir.exits(1, &["run", "s.yaml", "--stack=."]), &["never seen w", "it was true"]);
    assert_eq!(inner_steps(&workdir), ["2.1 passed", "2.2 passed"]);
}

async fn the_library_gives_outcomes_and_trials(workdir: &dyn Fn(&str) -> Workdir) {
    let judge = format!("{{within: 1s, for: 100ms, healthy: [{{{NODES}}}], symptom: [{{count: 0, {NODES}}}]}}");
    let workdir = workdir(&format!(
        "  - judge: {judge}\nvariants: {{wrong: {{expect: reproduced}}, right: {{expect: healthy}}}}"
    ));
    let outcomes = hubspoke::play(workdir.path("s.yaml"), &options()).await.unwrap();
    let seen: Vec<_> =
        outcomes.iter().map(|outcome| (outcome.variant.as_str(), outcome.verdict, outcome.passed())).collect();
    assert_eq!(seen, [("wrong", Some(Verdict::Healthy), false), ("right", Some(Verdict::Healthy), true)]);
    assert!(outcomes[0].directory.join("events.jsonl").is_file());

    workdir.write("tests/s.yaml", std::fs::read(workdir.path("s.yaml")).unwrap());
    let tested = exits(101, Command::new(example("trials")).current_dir(workdir.path("")));
    assert_has(&tested, &["s::right ... ok", "s::wrong ... FAILED", "expected reproduced"]);
}

async fn rust_has_the_verbs(main: &mut Clusters) {
    let workdir = Workdir::new();
    workdir.write("files/a.txt", "a");
    let stage = json!({"name": "made", "object": config_map("files", Value::Null), "by": "object.metadata.name"});
    main.measure("uploads", "main", [stage]).await.unwrap();
    main.upload("main", "default", "files", &[workdir.path("files")]).await.unwrap();
    main.load("main", &["shell"]).await.unwrap();
    main.settle(&["main"]).await.unwrap();
    main.approve("main", json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest"}))
        .await
        .unwrap();
    assert_has(&main.account_kubeconfig("main", "default", "default").await.unwrap(), &["\"token\""]);
    main.step(json!({"run": {"cluster": "main", "command": ["sleep", "3600"], "background": true}})).await.unwrap();

    main.named("start").apply("main", shell_pod("talker", "echo hello; read -r")).await.unwrap();
    let said = Check::log("main", "default", "app=talker", "hello").since("start");
    let judge = Judge::within(LONG).hold(BRIEF).after(BRIEF).symptom(has("files").recent(BRIEF));
    assert_eq!(main.decide(judge.healthy(has("files")).healthy(said)).await, Ok(Verdict::Healthy));

    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "talker"}});
    pod["status"] = json!({"nominatedNodeName": ""});
    main.step(json!({"patch": {"cluster": "main", "object": pod, "subresource": "status"}})).await.unwrap();
    let config_maps = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default"}});
    main.step(json!({"delete": {"cluster": "main", "object": config_maps, "all": true}})).await.unwrap();
    main.never(BRIEF, has("files")).await.unwrap();
}

/// The `start` is under way when the other branch fails.
async fn a_fault_in_a_branch_gets_to_finish(main: &mut Clusters) {
    main.stop("main").await.unwrap();
    let late = json!({"apply": {"cluster": "main", "manifest": config_map("late", json!({}))}});
    let branches = [vec![json!({"start": "main"}), late], vec![json!({"run": {"command": ["false"]}})]];
    fails(main.parallel(branches).await, &["branch 2"]);
    main.never(BRIEF, has("late")).await.unwrap();
}
