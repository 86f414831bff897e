use rstest::rstest;
use serde_json::{Value, json};

use super::*;
use crate::events::{BudgetStatus, Latency, MissingFigure, RequestLatency, StageTimes};

const MIB: u64 = 1 << 20;

/// 100 subjects finish at an even rate. The manager's CPU time and requests are linear, and its memory is quadratic.
fn measurement() -> Measurement {
    let curve = vec![0, 25, 50, 75, 100];
    let manager = ContainerResources {
        name: "Deployment ocm/manager: app".into(),
        memory_bytes: [50, 56, 75, 106, 150].map(|mebibytes| Some(mebibytes * MIB)).into(),
        cpu_seconds: [0.0, 1.0, 2.0, 3.0, 4.0].map(Some).into(),
        peak_memory_bytes: Some(150 * MIB),
        total_cpu_seconds: Some(4.0),
        ..Default::default()
    };
    let rate = |client: &str, verb: &str| RequestRate {
        client: client.into(),
        verb: verb.into(),
        resource: "secrets".into(),
        total: 400,
        series: vec![100; 4],
        ..Default::default()
    };
    let row =
        |verb: &str, p99| RequestLatency { verb: verb.into(), resource: "secrets".into(), p99, ..Default::default() };
    Measurement {
        subjects: 100,
        stages: vec![StageTimes { reached: 100, curve: curve.clone(), ..Default::default() }],
        resources: Some(Resources { subjects: curve, containers: vec![manager], ..Default::default() }),
        requests: vec![rate("manager", "get"), rate("manager", "list"), rate("agent", "get")],
        latency: Latency { requests: Some(vec![row("get", 0.1), row("list", 2.0)]), ..Default::default() },
        ..Default::default()
    }
}

#[track_caller]
fn assert_gives(budget: Value, measurement: &Measurement, status: BudgetStatus, part: &str) {
    let results = evaluate(&[serde_json::from_value(budget).unwrap()], measurement);
    assert!(matches!(&results[..], [only] if only.status == status && only.message.contains(part)), "{results:?}");
}

#[rstest]
#[case(json!({"container": "manager", "memoryPerSubject": "1Mi"}), Met, "1.0 MiB for each subject")]
#[case(json!({"container": "manager", "memoryPerSubject": "1000Ki"}), Exceeded, "the limit is 1000.0 KiB")]
#[case(json!({"container": "manager", "cpuPerSubject": "39ms"}), Exceeded, "40.0ms for each")]
#[case(json!({"container": "manager", "linear": "cpu"}), Met, "2.0s for the first half")]
#[case(json!({"container": "manager", "linear": "memory"}), Exceeded, "75.0 MiB for the second")]
#[case(json!({"container": "manger", "linear": "cpu"}), Unknown, "choose from: Deployment ocm/manager: app")]
#[case(json!({"client": "manager", "requestsPerSubject": 8}), Met, "of manager: 8 for each")]
#[case(json!({"client": "manager", "verb": "get", "requestsPerSubject": 3.9}), Exceeded, "get requests of manager: 4")]
#[case(json!({"requestsPerSubject": 11}), Exceeded, "all clients: 12")]
#[case(json!({"client": "agent", "linear": "requests"}), Met, "200 for the first half")]
#[case(json!({"client": "manger", "requestsPerSubject": 8}), Unknown, "the clients are: agent, manager")]
#[case(json!({"resource": "secret", "requestsPerSubject": 8}), Unknown, "no client sent secret requests")]
#[case(json!({"p99": "1s"}), Exceeded, "list secrets")]
#[case(json!({"verb": "get", "p99": "1s"}), Met, "100.0ms")]
#[case(json!({"verb": "patch", "p99": "1s"}), Unknown, "no client sent patch requests")]
fn each_limit_is_met_exceeded_or_unknown(#[case] budget: Value, #[case] status: BudgetStatus, #[case] part: &str) {
    assert_gives(budget, &measurement(), status, part);
}

#[test]
fn subjects_that_were_already_there_do_not_share_the_cost() {
    let measurement = Measurement { finished_at_start: 90, ..measurement() };
    assert_gives(json!({"client": "agent", "requestsPerSubject": 10}), &measurement, Exceeded, "40 for each");
    let measurement = Measurement { finished_at_start: 100, ..measurement };
    assert_gives(json!({"client": "agent", "requestsPerSubject": 10}), &measurement, Unknown, "0 of 0");
}

#[test]
fn an_unfinished_rollout_can_exceed_a_budget_but_not_meet_one() {
    let mut measurement = measurement();
    measurement.stages[0].reached = 50;
    assert_gives(json!({"client": "agent", "requestsPerSubject": 3}), &measurement, Exceeded, "4 for each");
    assert_gives(json!({"client": "agent", "requestsPerSubject": 99}), &measurement, Unknown, "50 of 100");
    assert_gives(json!({"client": "agent", "linear": "requests"}), &measurement, Unknown, "50 of 100");
}

#[test]
fn a_container_that_restarted_can_exceed_a_budget_but_not_meet_one() {
    let mut measurement = measurement();
    measurement.resources.as_mut().unwrap().containers[0].incomplete = Some("it restarted".into());
    assert_gives(json!({"container": "app", "memoryPerSubject": "1Ki"}), &measurement, Exceeded, "1.0 MiB");
    assert_gives(json!({"container": "app", "memoryPerSubject": "1Gi"}), &measurement, Unknown, "it restarted");
}

#[test]
fn a_missing_figure_gives_its_cause() {
    let missing = ["resources", Measurement::REQUESTS].map(|figure| MissingFigure::new(figure, "no node")).into();
    let measurement = Measurement { missing, ..Default::default() };
    for budget in [json!({"container": ".", "linear": "cpu"}), json!({"p99": "1s"}), json!({"requestsPerSubject": 1})] {
        assert_gives(budget, &measurement, Unknown, "missing: no node");
    }
}

#[test]
fn only_an_exceeded_budget_is_a_false_claim() {
    let check = |statuses: &[BudgetStatus]| {
        let results = statuses.iter().map(|status| BudgetResult { status: *status, message: String::new() });
        check_are_met(&[("join".into(), results.collect())])
    };
    assert!(matches!(check(&[Met, Unknown, Exceeded]), Err(Error::Failed(_))));
    assert!(matches!(check(&[Met, Unknown]), Err(Error::Inconclusive(_))));
    assert_eq!(check(&[Met]), Ok(()));
}
