//! A log check counts every line since its step, or says that it could not.

use hubspoke::{Check, Clusters};
use rstest::rstest;
use serde_json::{Value, json};

use crate::support::*;

const STAY: &str = "read -r";

fn pod(name: &str, script: &str) -> Value {
    let mut pod = shell_pod(name, script);
    pod["metadata"]["labels"] = json!({"app": "talker"});
    pod["spec"]["terminationGracePeriodSeconds"] = 0.into();
    pod
}

fn named(name: &str, status: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"}, "status": status})
}

fn lines(regex: &str, count: Value) -> Value {
    let log = json!({"namespace": "default", "selector": "app=talker", "matches": regex, "since": "start"});
    json!({"cluster": "main", "log": log, "count": count})
}

fn step(verb: &str, mut check: Value, key: &str, span: &str) -> Value {
    check[key] = span.into();
    json!({verb: check})
}

#[test]
fn lines_are_counted_through_a_replaced_pod_restarts_and_a_rebuild() {
    let apply = |pod: Value| json!({"apply": {"cluster": "main", "manifest": pod}});
    let reach =
        |name, status| step("eventually", json!({"cluster": "main", "object": named(name, status)}), "within", "2m");
    let running = |name| reach(name, json!({"phase": "Running"}));
    let exactly = |regex, count: usize| step("holds", lines(regex, count.into()), "for", "1ms");
    let mut finishing = pod("finishing", "echo done; echo done; echo done");
    finishing["spec"]["restartPolicy"] = "Never".into();
    let kill = json!({"kill": {"cluster": "main", "namespace": "default", "selector": "app=talker"}});
    let restarted = |count| reach("new", json!({"containerStatuses": [{"restartCount": count, "ready": true}]}));
    let mut start = apply(pod("old", &format!("echo panic; {STAY}")));
    start["name"] = "start".into();
    let steps = json!([
        start,
        running("old"),
        apply(finishing),
        reach("finishing", json!({"phase": "Succeeded"})),
        {"delete": {"cluster": "main", "object": named("old", json!({}))}},
        apply(pod("new", &format!("echo hello; printf '%100000s\\n' 'a long last line'; {STAY}"))),
        running("new"),
        kill, restarted(1), kill, restarted(2), kill, restarted(3),
        exactly("panic", 1),
        exactly("done", 3),
        exactly("hello", 4),
        {"outage": "main"},
        {"restore": "main"},
        {"destroy": "main"},
        {"create": "main"},
        apply(pod("old", &format!("echo panic; {STAY}"))),
        step("eventually", lines("panic", 2.into()), "within", "2m"),
        exactly("hello", 4),
    ]);
    let scenario = json!({"name": "s", "clusters": {"main": {}}, "steps": steps});
    Workdir::with(&scenario.to_string()).exits(0, &["run", "s.yaml", "--stack", &greeter_stack()]);
}

#[rstest]
#[tokio::test]
async fn a_backlog_is_read_and_a_lost_log_is_a_gap(#[future(awt)] mut one_cluster: Clusters) {
    let main = &mut one_cluster;
    let log = |regex| Check::log("main", "default", "app=talker", regex);
    let running = |name| Check::object("main", named(name, json!({"phase": "Running"})));
    let chatter = pod("chatty", &format!("printf 'reconciled %s\\n' {{1..100000}}; echo panic; {STAY}"));
    main.step(json!({"name": "start", "apply": {"cluster": "main", "manifest": chatter}})).await.unwrap();
    main.eventually(LONG, running("chatty")).await.unwrap();
    main.eventually(LONG, log("panic").since("start")).await.unwrap();
    // Another query, so that all is read anew.
    fails(main.never(BRIEF, log("^panic").since("start")).await, &["it was true"]);

    // A test in Rust does not say ahead what it will ask, so nobody reads this log in time.
    main.delete("main", named("chatty", json!({}))).await.unwrap();
    main.apply("main", pod("quiet", STAY)).await.unwrap();
    main.eventually(LONG, running("quiet")).await.unwrap();
    fails(main.never(BRIEF, log("panic$").since("start")).await, &["gap", "default/chatty was gone"]);
    fails(main.never(BRIEF, log("panic").since("start")).await, &["it was true"]);
    main.never(BRIEF, log("panic")).await.unwrap();
}
