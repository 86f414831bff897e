use super::*;
use rstest::rstest;
use serde_json::json;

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
