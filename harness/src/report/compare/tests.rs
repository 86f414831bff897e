use super::*;
use rstest::rstest;
use serde_json::json;

fn regressions(earlier: &[Value], later: &Value, tolerance: u32) -> Vec<String> {
    compare(earlier, later, tolerance).regressions
}

fn report(variant: &str, passed: bool, seconds: f64, p95: f64) -> Value {
    let measurement = json!({"name": "m", "subjects": 3, "stages": [{"name": "s", "reached": 3, "p95": p95}]});
    json!({"runs": [{"scenario": "a", "variant": variant, "passed": passed, "seconds": seconds, "measurements": [measurement]}]})
}

#[rstest]
#[case(report("v", true, 120.0, 14.0), None)]
#[case(report("v", false, 100.0, 10.0), Some("fails now"))]
#[case(report("v", true, 130.0, 10.0), Some("the run took 130.0s"))]
#[case(report("v", true, 100.0, 16.0), Some("p95 of m/s"))]
#[case(report("other", true, 100.0, 10.0), Some("not run"))]
fn finds_what_got_worse(#[case] new: Value, #[case] expected: Option<&str>) {
    assert_finds(&report("v", true, 100.0, 10.0), &new, expected);
}

#[test]
fn a_restored_run_is_compared_in_all_but_its_length() {
    let mut restored = report("v", true, 20.0, 10.0);
    restored["runs"][0]["restored"] = json!({"checkpoint": "joined"});
    assert_finds(&restored, &report("v", true, 100.0, 10.0), None);
    assert_finds(&restored, &report("v", true, 100.0, 16.0), Some("p95 of m/s"));
}

/// Builds a report with one run for each `(reached, subjects)`. A run with no subjects has no measurement.
fn repeats(completions: &[(u64, u64)]) -> Value {
    let run = |(reached, subjects): &(u64, u64)| match subjects {
        0 => json!({"passed": true}),
        _ => json!({"passed": true, "measurements": [
            {"name": "m", "subjects": subjects, "stages": [{"name": "s", "reached": reached}]},
        ]}),
    };
    json!({"runs": completions.iter().map(run).collect::<Value>()})
}

#[rstest]
#[case::one_is_left_behind((100, 100), &[(99, 100)], Some("m/s was reached by 99 of 100"))]
#[case::fewer_subjects((100, 100), &[(99, 99)], Some("99 of 99"))]
#[case::a_new_one_is_left_behind((100, 100), &[(100, 101)], Some("100 of 101"))]
#[case::in_one_repeat((100, 100), &[(100, 100), (0, 100), (100, 100)], Some("0 of 100"))]
#[case::missing((100, 100), &[(0, 0)], Some("m/s was not measured"))]
#[case::missing_in_one_repeat((100, 100), &[(100, 100), (0, 0)], Some("m/s was not measured"))]
#[case::more_complete((100, 100), &[(120, 120)], None)]
#[case::never_complete_and_about_as_far((40, 100), &[(35, 100)], None)]
#[case::never_complete_and_far_behind((40, 100), &[(20, 100)], Some("before by 40 of 100"))]
fn finds_a_stage_that_stops_completing(
    #[case] old: (u64, u64),
    #[case] new: &[(u64, u64)],
    #[case] expected: Option<&str>,
) {
    assert_finds(&repeats(&[old]), &repeats(new), expected);
}

#[rstest]
#[case("bundled", "none", "fails now")]
#[case("none", "none", "fails now")]
#[case("bundled", "upstream", "not run")]
fn pairs_runs_by_their_stack(#[case] old: &str, #[case] new: &str, #[case] expected: &str) {
    let report = |stack: &str, passed: bool| json!({"runs": [{"stack": stack, "passed": passed}]});
    assert_finds(&report(old, true), &report(new, false), Some(expected));
}

#[track_caller]
fn assert_finds(old: &Value, new: &Value, expected: Option<&str>) {
    let found = regressions(std::slice::from_ref(old), new, 25);
    assert_eq!(found.len(), usize::from(expected.is_some()), "{found:?}");
    assert!(expected.is_none_or(|part| found[0].contains(part)), "{found:?}");
}

/// Builds a report of one passed run from its duration, its stage's p50 and p95, and its client's request count.
fn passed_report([seconds, p50, p95, requests]: [u32; 4]) -> Value {
    let stage = json!({"name": "s", "reached": 3, "p50": p50, "p95": p95});
    let rate = json!({"client": "manager", "total": requests / 2});
    let measurement = json!({"name": "m", "subjects": 3, "stages": [stage], "requests": [rate, rate]});
    json!({"runs": [{"passed": true, "seconds": seconds, "measurements": [measurement]}]})
}

const USUAL: [u32; 4] = [100, 20, 40, 1000];

#[rstest]
#[case::p95_alone_with_one_report(&[USUAL], [100, 20, 70, 1000], &[])]
#[case::p95_alone_with_three_reports(&[USUAL; 3], [100, 20, 70, 1000], &["p95 of m/s"])]
#[case::a_whole_stage(&[USUAL], [100, 40, 80, 1000], &["p50 of m/s", "p95 of m/s"])]
#[case::within_a_slow_earlier_report(&[[140, 30, 60, 1000], USUAL], [150, 32, 66, 1000], &[])]
#[case::beyond_the_slowest_report(&[[140, 30, 60, 1000], USUAL], [180, 32, 66, 1000], &["took 180.0s, up from 140.0s"])]
#[case::more_requests_in_the_same_time(&[USUAL], [100, 20, 40, 1400], &["m/manager sent 1400 requests"])]
#[case::small_absolute_increase(&[[100, 20, 40, 10]], [100, 20, 40, 60], &[])]
fn a_regression_must_exceed_every_earlier_report(
    #[case] earlier: &[[u32; 4]],
    #[case] later: [u32; 4],
    #[case] expected: &[&str],
) {
    let earlier: Vec<Value> = earlier.iter().copied().map(passed_report).collect();
    let found = regressions(&earlier, &passed_report(later), 25);
    assert_eq!(found.len(), expected.len(), "{found:?}");
    assert!(found.iter().zip(expected).all(|(found, part)| found.contains(part)), "{found:?}");
}

#[test]
fn a_failed_run_is_not_a_baseline() {
    let earlier = [report("v", true, 100.0, 10.0), report("v", false, 900.0, 10.0)];
    assert!(regressions(&earlier, &report("v", true, 200.0, 10.0), 25)[0].contains("up from 100.0s"));
    assert!(regressions(&earlier, &report("v", false, 900.0, 10.0), 25)[0].contains("fails now"));
}

#[rstest]
#[case((1, 5), (5, 5), Some("5 of 5 runs fail, and 1 of 5 did before"))]
#[case((1, 5), (2, 5), Some("2 of 5 runs fail"))]
#[case((1, 5), (2, 10), None)]
#[case((2, 5), (1, 5), None)]
fn finds_that_more_repeats_fail(
    #[case] old: (usize, usize),
    #[case] new: (usize, usize),
    #[case] expected: Option<&str>,
) {
    let report =
        |(failed, all)| json!({"runs": Value::from_iter((0..all).map(|run| json!({"passed": run >= failed})))});
    assert_finds(&report(old), &report(new), expected);
}

/// A report with costs, in which each JSON pointer into the measurement has been given a new value.
fn with_costs(changes: &[(&str, Value)]) -> Value {
    let container =
        json!({"name": "manager", "peakMemoryBytes": 100 << 20, "totalCpuSeconds": 20, "restarts": 0, "oomKills": 0});
    let mut measurement = json!({
        "name": "m", "subjects": 3, "stages": [{"name": "s", "reached": 3, "p50": 20}],
        "machine": {"cores": 2, "loopSeconds": 0.02, "steal": 0},
        "resources": {"containers": [container], "etcdBytes": [0, null, 100 << 20]},
        "latency": {
            "requests": [{"verb": "get", "resource": "pods", "count": 500, "p99": 1}],
            "priorityLevels": [{"name": "low", "requests": 100, "waitSeconds": 20}],
        },
        "missing": [{"figure": "resources", "cause": "no Docker"}],
    });
    for (pointer, value) in changes {
        *measurement.pointer_mut(pointer).unwrap() = value.clone();
    }
    json!({"runs": [{"passed": true, "measurements": [measurement]}]})
}

const MEMORY: &str = "/resources/containers/0/peakMemoryBytes";
const CPU: &str = "/resources/containers/0/totalCpuSeconds";
const LOOP: &str = "/machine/loopSeconds";
const P50: &str = "/stages/0/p50";

#[rstest]
#[case::memory(&[(MEMORY, json!(130 << 20))], Some("peak memory of m/manager is 130.0 MiB, up from 100.0 MiB"), 0)]
#[case::less_memory(&[(MEMORY, json!(10 << 20))], None, 0)]
#[case::cpu(&[(CPU, json!(30))], Some("CPU time of m/manager is 30.0s, up from 20.0s; the machine was as fast"), 0)]
#[case::one_restart(&[("/resources/containers/0/restarts", json!(1))], Some("restarts of m/manager: 1"), 0)]
#[case::etcd(&[("/resources/etcdBytes/2", json!(200 << 20))], Some("etcd's size of m is 200.0 MiB"), 0)]
#[case::latency(&[("/latency/requests/0/p99", json!(2))], Some("p99 latency of m/get pods"), 0)]
#[case::queues(&[("/latency/priorityLevels/0/waitSeconds", json!(50))], Some("level of m/low is 500.0ms"), 0)]
#[case::unread(&[("/resources", Value::Null)], Some("etcd's size of m; no Docker"), 0)]
#[case::no_pod_list(&[("/resources/containers/0/oomKills", Value::Null)], Some("this time: OOM kills of m/all pods"), 0)]
#[case::renamed(&[("/resources/containers/0/name", json!("new"))], None, 0)]
#[case::renamed_and_larger(&[("/resources/containers/0/name", json!("new")), (MEMORY, json!(200 << 20))], Some("m/all pods"), 0)]
#[case::slower_cores(&[(LOOP, json!(0.04)), (CPU, json!(40)), (P50, json!(40))], None, 2)]
#[case::stolen_time(&[("/machine/steal", json!(0.5)), (P50, json!(40))], None, 1)]
#[case::fewer_cores_use_no_more_cpu(&[("/machine/cores", json!(1)), (CPU, json!(40)), (P50, json!(40))], Some("CPU time"), 1)]
#[case::slower_than_the_machine(&[(LOOP, json!(0.03)), (P50, json!(60))], Some("0.67 times the speed"), 0)]
#[case::a_slow_machine_excuses_no_memory(&[(LOOP, json!(0.04)), (MEMORY, json!(200 << 20))], Some("peak memory"), 0)]
#[case::a_fast_machine_hides_no_cpu_time(&[(LOOP, json!(0.01))], Some("CPU time of m/manager is 20.0s, up from 10.0s"), 0)]
#[case::an_unknown_machine_excuses_nothing(&[("/machine", Value::Null), (P50, json!(40))], Some("p50 of m/s"), 0)]
fn a_cost_is_blamed_on_the_product_or_on_the_machine(
    #[case] changes: &[(&str, Value)],
    #[case] regression: Option<&str>,
    #[case] from_the_machine: usize,
) {
    let found = compare(&[(); 3].map(|()| with_costs(&[])), &with_costs(changes), 25);
    let all = format!("{:?} and {:?}", found.regressions, found.from_the_machine);
    assert_eq!(
        (found.regressions.len(), found.from_the_machine.len()),
        (regression.iter().len(), from_the_machine),
        "{all}"
    );
    assert!(regression.is_none_or(|part| found.regressions[0].contains(part)), "{all}");
}

#[test]
fn slow_nights_excuse_nothing_on_the_usual_machine() {
    let earlier = [with_costs(&[]), with_costs(&[(LOOP, json!(0.04)), (CPU, json!(40)), (P50, json!(40))])];
    let found = regressions(&earlier, &with_costs(&[(P50, json!(45))]), 25);
    assert!(matches!(&found[..], [only] if only.contains("took 45.0s, up from 20.0s")), "{found:?}");
}

#[rstest]
#[case(2, None)]
#[case(30, Some("p99 latency"))]
fn after_one_night_a_p99_has_to_triple(#[case] seconds: u32, #[case] expected: Option<&str>) {
    assert_finds(&with_costs(&[]), &with_costs(&[("/latency/requests/0/p99", json!(seconds))]), expected);
}

#[test]
fn a_run_that_was_left_out_once_is_still_compared() {
    let earlier = [report("v", true, 100.0, 10.0), json!({"runs": []})];
    assert!(regressions(&earlier, &report("v", false, 100.0, 10.0), 25)[0].contains("fails now"));
    assert_eq!(regressions(&earlier, &json!({"runs": []}), 25), [""; 0]);
}

#[test]
fn measurements_with_one_name_are_told_apart_by_their_clusters() {
    let report = |totals: [u32; 2]| {
        let on =
            |cluster, total| json!({"name": "m", "cluster": cluster, "requests": [{"client": "c", "total": total}]});
        json!({"runs": [{"passed": true, "measurements": [on("a", totals[0]), on("b", totals[1])]}]})
    };
    assert_finds(&report([200, 2000]), &report([1900, 2000]), Some("m on a/c sent 1900"));
}
