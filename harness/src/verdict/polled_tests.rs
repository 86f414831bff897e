//! Tests the truth of the checks that poll, of `not`, and of a `where` that reads the time.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use rstest::rstest;
use serde_json::{Value, json};

use super::{Change, CheckState, CheckUpdate, Claim, FiringTracker, Reading, SeenObjects, ServedKind, UnknownReason};
use crate::expr::Clock;
use crate::shape::Schema;
use crate::spec::Check;

const EXEC: &str = "exec: {namespace: a, selector: b, command: [c]}";
const HTTP: &str = "http: {namespace: a, selector: b, port: 80}";
const METRIC: &str = "metric: {namespace: a, selector: b, port: 80, name: c}";
const USAGE: &str = "usage: {namespace: a, selector: b}";
const REQUESTS: &str = "requests: {client: a}";

fn check(text: &str) -> Check {
    serde_json::from_value(serde_saphyr::from_str(text).unwrap()).unwrap()
}

/// Each reading is the check's variable, or null for a pod that gave no answer.
fn after_poll(form: &str, options: &str, readings: Value) -> CheckState {
    let mut state = CheckState::new(&[check(&format!("{{cluster: hub, {form}, {options}}}"))]);
    let readings = readings.as_array().unwrap().iter().map(|fields| Reading::new("pod".into(), Ok(fields.clone())));
    state.apply(&[0], &CheckUpdate::Polled(Ok(readings.collect())), Duration::ZERO).unwrap();
    state
}

fn exited(code: i32, stdout: &str) -> Value {
    json!({"exitCode": code, "stdout": stdout, "stderr": ""})
}

fn response(status: u16, body: &str) -> Value {
    json!({"status": status, "body": body, "headers": {"content-type": "text/plain"}})
}

#[rstest]
#[case(EXEC, "", json!([exited(0, "")]), "true")]
#[case(EXEC, "", json!([exited(1, "")]), "false")]
#[case::no_pod(EXEC, "count: 0", json!([]), "unknown")]
#[case::missing_program(EXEC, "", json!([exited(127, "")]), "unknown")]
#[case::unexpected_failure(EXEC, "where: result.stdout != ''", json!([exited(1, "")]), "unknown")]
#[case::stderr_is_no_guard(EXEC, "where: result.stderr != ''", json!([exited(3, "")]), "unknown")]
#[case::killed(EXEC, "", json!([exited(137, "")]), "unknown")]
#[case::expected_failure(EXEC, "where: result.exitCode == 1", json!([exited(1, "")]), "true")]
#[case::some_pod(EXEC, "", json!([null, exited(0, "")]), "true")]
#[case::a_silent_pod_may_match(EXEC, "", json!([null, exited(1, "")]), "unknown")]
#[case::count(EXEC, "count: 2", json!([exited(0, ""), exited(1, "")]), "false")]
#[case(HTTP, "", json!([response(204, "")]), "true")]
#[case(HTTP, "", json!([response(503, "")]), "false")]
#[case::error_page(HTTP, "where: response.body == 'a'", json!([response(404, "")]), "unknown")]
#[case::header(HTTP, "where: \"response.headers['Content-Type'] == 'text/plain'\"", json!([response(200, "")]), "true")]
#[case::missing_key(HTTP, "where: yaml(response.body).redy == 1", json!([response(200, "ready: 1")]), "unknown")]
#[case(METRIC, "where: metric.value > 1", json!([{"value": 1.5}]), "true")]
#[case(METRIC, "where: metric.value == 2.0", json!([{"value": 2}]), "true")]
#[case::no_growth(METRIC, "where: metric.growth > 1", json!([{"value": 5}]), "unknown")]
#[case::not_exposed(METRIC, "where: has(metric.value)", json!([null]), "unknown")]
#[case(USAGE, "where: usage.memory > '1Ki' && usage.cpu < '600m'", json!([{"memory": 1025, "cpu": 0.5}]), "true")]
#[case(USAGE, "where: usage.memoryGrowth > quantity('1Ki')", json!([{"memoryGrowth": -5}]), "false")]
#[case(REQUESTS, "", json!([{"count": 0, "atLeast": 0}]), "false")]
#[case(REQUESTS, "where: requests.rate < 1", json!([{"count": 0, "atLeast": 0, "rate": 0.0}]), "true")]
#[case(REQUESTS, "count: {max: 2}", json!([{"count": 3, "atLeast": 3}]), "false")]
#[case::lost_log(REQUESTS, "count: {max: 2}", json!([{"atLeast": 1}]), "unknown")]
#[case::enough_in_a_lost_log(REQUESTS, "", json!([{"atLeast": 1}]), "true")]
fn readings_decide_a_check(#[case] form: &str, #[case] options: &str, #[case] readings: Value, #[case] truth: &str) {
    let state = after_poll(form, options, readings);
    assert_eq!(state.truth(0).word(), truth, "{}", state.explain(0));
    assert!(state.explain(0).contains("polled every 1s"));
}

#[rstest]
#[case::line_break(EXEC, "where: result.stdout == 'broken'", exited(0, "broken\n"), true)]
#[case::other_text(EXEC, "where: result.stdout == 'broken'", exited(0, "fine\n"), false)]
#[case::wrong_path(HTTP, "where: response.status == 500", response(404, ""), true)]
#[case::no_credentials(HTTP, "where: response.status != 500", response(403, ""), true)]
#[case::status_only_named(HTTP, "where: response.status > 400", response(400, ""), true)]
#[case::expected_status(HTTP, "where: response.status == 404", response(404, ""), false)]
#[case::as_written(HTTP, "where: response.status == 500, asWritten: true", response(404, ""), false)]
fn a_pass_may_be_doubtful(
    #[case] form: &str,
    #[case] options: &str,
    #[case] reading: Value,
    #[case] is_doubtful: bool,
) {
    let mistakes =
        after_poll(form, options, json!([reading])).likely_mistakes(0, &SeenObjects::default(), Claim::Throughout);
    assert_eq!(!mistakes.is_empty(), is_doubtful, "{mistakes:?}");
}

#[test]
fn a_wrong_path_is_no_symptom() {
    let state = after_poll(HTTP, "", json!([response(404, "")]));
    assert!(!state.likely_mistakes(0, &SeenObjects::default(), Claim::Symptom).is_empty());
}

fn send(state: &mut CheckState, change: Change) {
    state.apply(&[0], &CheckUpdate::Objects(change), Duration::ZERO).unwrap();
}

fn serve(state: &mut CheckState) {
    send(state, Change::Served(ServedKind { schema: Schema::unknown(), namespaced: true, resolved: None }));
}

#[test]
fn not_keeps_unknown_and_counts_the_opposite_edges() {
    let (mut state, mut firings) =
        (CheckState::new(&[check("not: {cluster: hub, object: pods}")]), FiringTracker::default());
    let pod = Arc::new(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}));
    serve(&mut state);
    let gap = Change::Unknown(UnknownReason::Gap("down".into()));
    let mut seen = Vec::new();
    for change in [Change::Listed(vec![pod.clone()]), gap, Change::Deleted(pod), Change::Resumed] {
        send(&mut state, change);
        firings.evaluate(&state);
        seen.push((state.truth(0).word(), firings.match_count.count));
    }
    assert_eq!(seen, [("false", 0), ("unknown", 0), ("unknown", 1), ("true", 1)]);
}

#[test]
fn a_check_on_the_time_turns_true_without_an_event() {
    let (mut expired, seconds) =
        (check("{cluster: hub, object: pods, where: now() > timestamp(object.until)}"), Arc::new(AtomicI64::new(0)));
    let (Check::On { form, .. }, time) = (&mut expired, seconds.clone()) else { unreachable!() };
    let filter = form.filter_mut().unwrap();
    *filter =
        filter.with_clock(Clock(Arc::new(move || jiff::Timestamp::from_second(time.load(Ordering::Relaxed)).unwrap())));
    let mut state = CheckState::new(&[expired]);
    serve(&mut state);
    send(
        &mut state,
        Change::Listed(vec![json!({"apiVersion": "v1", "kind": "Pod", "until": "1970-01-01T00:01:00Z"}).into()]),
    );
    assert_eq!(state.truth(0).word(), "false");
    seconds.store(61, Ordering::Relaxed);
    state.tick(Duration::from_secs(61)).unwrap();
    assert_eq!(state.truth(0).word(), "true");
}
