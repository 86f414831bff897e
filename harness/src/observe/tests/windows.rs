//! Tests each window and the judge, one behaviour at a time.

use std::time::Duration;

use rstest::rstest;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::simulation::*;
use crate::error::{Error, ErrorKind};
use crate::observe::counter::{CatchUpReason, Counter};
use crate::observe::watcher::Recovery;
use crate::observe::{Monitor, recorder};
use crate::spec::{Count, Judge, Verdict};
use crate::verdict::{Change, CheckState, EventuallyWindow, JudgeWindow, MatchCount, ThroughoutWindow};

async fn never(history: &ServerHistory, written: Value, millis: u64) -> Result<(), String> {
    history
        .monitor(&[check(written)])
        .run(ThroughoutWindow::new(span(millis), false))
        .await
        .unwrap()
        .map_err(|error| error.to_string())
}

async fn eventually(history: &ServerHistory, written: Value, millis: u64) -> Result<(), String> {
    history
        .monitor(&[check(written)])
        .run(EventuallyWindow::new(span(millis)))
        .await
        .unwrap()
        .map_err(|error| error.to_string())
}

/// Runs a judge whose symptom is the value 0, and whose healthy state is the value 1.
async fn judge(history: &ServerHistory, changes: Value) -> (Verdict, String) {
    let mut rules = json!({"within": "20s", "for": "5s", "symptom": [is(0)], "healthy": [is(1)]});
    rules.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let rules: Judge = serde_json::from_value(rules).unwrap();
    history.monitor(&JudgeWindow::sides(&rules)).run(JudgeWindow::new(&rules)).await.unwrap()
}

fn slow(writes: &[SimulatedWrite]) -> ServerHistory {
    ServerHistory { lags: [8000, 0], ..ServerHistory::of(writes) }
}

fn with_fault(writes: &[SimulatedWrite], time: std::ops::Range<u64>, fault: ServerFault) -> ServerHistory {
    ServerHistory { faults: vec![(time, fault)], ..ServerHistory::of(writes) }
}

#[tokio::test(start_paused = true)]
async fn never_waits_for_an_event_that_is_still_queued() {
    let blip = slow(&[set(0, 0), set(1900, 1), set(1901, 0)]);
    assert!(never(&blip, is(1), 2000).await.unwrap_err().contains("it was true"));
    never(&blip, is(2), 2000).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_event_after_the_barrier_is_outside_the_window() {
    let noise = SimulatedWrite { kind: 1, ..set(1000, 0) };
    never(&ServerHistory::of(&[set(0, 0), noise, set(2500, 1)]), is(1), 2000).await.unwrap();
}

#[rstest]
#[tokio::test(start_paused = true)]
async fn a_broken_watch_is_a_gap(
    #[values(ServerFault::Outage, ServerFault::Expiry, ServerFault::Stall)] fault: ServerFault,
) {
    let history = with_fault(&[set(0, 0)], 1000..1100, fault);
    assert!(never(&history, is(1), 60_000).await.unwrap_err().contains("gap"));
}

#[tokio::test(start_paused = true)]
async fn a_stall_hides_nothing_from_a_short_window() {
    let writes = [set(0, 0), set(1500, 1), set(1501, 0)];
    let passing = with_fault(&writes, 1000..1100, ServerFault::Stall);
    assert!(never(&passing, is(1), 2000).await.unwrap_err().contains("it was true"));
    let lasting = with_fault(&writes, 1000..100_000, ServerFault::Stall);
    assert!(never(&lasting, is(1), 2000).await.unwrap_err().contains("stalled"));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_watch_loses_nothing() {
    let history = with_fault(&[set(0, 0), set(1500, 1), set(1501, 0)], 1000..4000, ServerFault::Throttle);
    assert!(never(&history, is(1), 2000).await.unwrap_err().contains("it was true"));
    never(&history, is(2), 2000).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn leaves_on_one_kind_are_updated_together() {
    let flips: Vec<SimulatedWrite> = (0..40).map(|index| set(index * 10, index as u8 % 2)).collect();
    never(&ServerHistory::of(&flips), json!({"all": [is(0), is(1)]}), 1000).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn eventually_counts_a_timely_event_that_arrives_late() {
    eventually(&slow(&[set(0, 0), set(900, 1)]), is(1), 1000).await.unwrap();
    let message = eventually(&slow(&[set(0, 0), set(5000, 1)]), is(1), 1000).await.unwrap_err();
    assert!(message.contains("value: expected 1, found 0"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn eventually_does_not_trust_a_watcher_that_is_behind() {
    let pear = json!({"cluster": "main", "object": partial(1, 'a', None)});
    let history = slow(&[set(0, 0), set(100, 1), SimulatedWrite { kind: 1, ..set(200, 0) }]);
    eventually(&history, json!({"all": [is(0), pear]}), 3000).await.unwrap_err();
    eventually(&history, json!({"all": [is(1), pear]}), 3000).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn eventually_continues_through_an_outage() {
    eventually(&with_fault(&[set(0, 0), set(2000, 1)], 1000..5000, ServerFault::Outage), is(1), 10_000).await.unwrap();
}

#[rstest]
#[case::stays_broken(ServerHistory::of(&[set(0, 0)]), Verdict::Reproduced, "symptom held")]
#[case::recovers(ServerHistory::of(&[set(0, 0), set(12_000, 1)]), Verdict::Healthy, "healthy state held")]
#[case::recovers_too_late(ServerHistory::of(&[set(0, 0), set(18_000, 1)]), Verdict::Inconclusive, "neither")]
#[case::neither(ServerHistory::of(&[set(0, 2)]), Verdict::Inconclusive, "neither")]
#[case::relapse_arrives_late(slow(&[set(0, 1), set(4900, 0)]), Verdict::Reproduced, "symptom held")]
#[case::recovery_arrives_late(slow(&[set(0, 0), set(19_000, 1)]), Verdict::Inconclusive, "neither")]
#[case::outage_at_the_end(with_fault(&[set(0, 0)], 19_000..90_000, ServerFault::Outage), Verdict::Inconclusive, "unknown")]
#[case::gap_in_the_last_span(with_fault(&[set(0, 0)], 17_000..17_100, ServerFault::Expiry), Verdict::Inconclusive, "neither")]
#[tokio::test(start_paused = true)]
async fn the_judge(#[case] history: ServerHistory, #[case] verdict: Verdict, #[case] reason: &str) {
    let (given, explanation) = judge(&history, json!({})).await;
    assert!(given == verdict && explanation.contains(reason), "{explanation}");
}

#[tokio::test(start_paused = true)]
async fn the_judge_needs_the_other_side_known_false() {
    let history = ServerHistory::of(&[set(0, 1)]);
    let (verdict, explanation) = judge(&history, json!({"symptom": [is(1)]})).await;
    assert!(verdict == Verdict::Inconclusive && explanation.contains("both true"), "{explanation}");

    let mut unclear = is(1);
    unclear["where"] = "[{'x': true}, {}].filter(item, item.x).size() > 0".into();
    let (verdict, explanation) = judge(&history, json!({"symptom": [unclear]})).await;
    assert!(verdict == Verdict::Inconclusive && explanation.contains("a side is unknown"), "{explanation}");
}

#[tokio::test(start_paused = true)]
async fn the_judge_ends_early_only_when_healthy_and_once_after_has_passed() {
    let history = ServerHistory::of(&[set(0, 1), set(8000, 0)]);
    let began = Instant::now();
    assert_eq!(judge(&history, json!({})).await.0, Verdict::Healthy);
    assert!(began.elapsed() < Duration::from_secs(8));
    assert_eq!(judge(&history, json!({"after": "10s"})).await.0, Verdict::Reproduced);
}

#[rstest]
#[case::a_lasting_symptom(8000, true, Verdict::Reproduced)]
#[case::a_shorter_one(4000, true, Verdict::Healthy)]
#[case::only_on_request(8000, false, Verdict::Healthy)]
#[tokio::test(start_paused = true)]
async fn an_early_judge_does_not_wait_for_its_deadline(
    #[case] recovers_at: u64,
    #[case] early: bool,
    #[case] verdict: Verdict,
) {
    let history = ServerHistory::of(&[set(0, 0), set(recovers_at, 1)]);
    assert_eq!(judge(&history, json!({"early": early})).await.0, verdict);
}

#[tokio::test(start_paused = true)]
async fn an_early_judge_waits_for_after() {
    let history = ServerHistory::of(&[set(0, 0), set(8000, 1)]);
    assert_eq!(judge(&history, json!({"early": true, "after": "10s"})).await.0, Verdict::Healthy);
}

/// True if `count` objects took the value 0 in the last 10 s.
fn recently_zero(count: usize) -> Value {
    let mut check = is(0);
    (check["recent"], check["count"]) = ("10s".into(), count.into());
    check
}

#[rstest]
#[tokio::test(start_paused = true)]
async fn a_wait_for_no_recent_object_observes_the_whole_period(
    #[values(recently_zero(0), json!({"not": recently_zero(1)}))] quiet: Value,
) {
    let history = ServerHistory::of(&[set(0, 0)]);
    let message = eventually(&history, quiet.clone(), 5000).await.unwrap_err();
    assert!(message.contains("unknown") && message.contains("watched for less than 10s"), "{message}");
    eventually(&history, quiet.clone(), 11_000).await.unwrap();

    let changes_later = ServerHistory::of(&[set(0, 0), set(8000, 1)]);
    let early = json!({"early": true, "symptom": [is(0), quiet]});
    assert_eq!(judge(&changes_later, early).await.0, Verdict::Healthy);
    let swapped = json!({"symptom": [is(1)], "healthy": [is(0), quiet]});
    assert_eq!(judge(&changes_later, swapped).await.0, Verdict::Reproduced);
}

#[tokio::test(start_paused = true)]
async fn a_symptom_with_recent_is_false_only_after_the_whole_period() {
    let (history, began) = (ServerHistory::of(&[set(0, 0)]), Instant::now());
    let rules = json!({"symptom": [recently_zero(1)], "healthy": [is(0)]});
    assert_eq!(judge(&history, rules).await.0, Verdict::Healthy);
    assert!(began.elapsed() >= Duration::from_secs(15));
}

#[tokio::test(start_paused = true)]
async fn a_claim_about_the_step_itself_does_not_wait_for_the_period_of_recent() {
    let history = ServerHistory::of(&[set(0, 0)]);
    never(&history, recently_zero(1), 1000).await.unwrap();
    let holds = ThroughoutWindow::new(span(1000), true);
    history.monitor(&[check(recently_zero(0))]).run(holds).await.unwrap().unwrap();
    eventually(&ServerHistory::of(&[set(0, 1), set(500, 0)]), recently_zero(1), 1000).await.unwrap();
}

fn seen_monitor(counter: &std::sync::Arc<Counter>, count: usize) -> Monitor {
    let check_state = CheckState::new(&[check(json!({"seen": "it", "count": count}))]);
    Monitor::new(check_state, vec![counter.source(vec![0], &[Count { min: count, max: Some(count) }])])
}

#[tokio::test(start_paused = true)]
async fn seen_counts_a_firing_that_has_not_arrived_yet() {
    let watch =
        recorder::record(slow(&[set(0, 0), set(100, 1), set(101, 0)]).monitor(&[check(is(1))]), None).await.unwrap();
    sleep(Duration::from_millis(200)).await;
    let message = seen_monitor(&watch, 0).run(EventuallyWindow::new(span(100))).await.unwrap().unwrap_err().to_string();
    assert!(message.contains("fired 1 times") && message.contains("on Apple a"), "{message}");
}

#[rstest]
#[case::nothing_happened(ServerFault::Restart, is(2), Some(0))]
#[case::replayed_by_the_watch(ServerFault::Outage, is(1), Some(1))]
#[case::read_from_the_revisions(ServerFault::Restart, is(1), Some(1))]
#[case::compacted(ServerFault::Expiry, is(2), None)]
#[case::the_order_of_two_checks_is_lost(ServerFault::Restart, json!({"all": [is(1), is(2)]}), None)]
#[tokio::test(start_paused = true)]
async fn a_watch_stays_known_only_if_it_has_missed_nothing(
    #[case] fault: ServerFault,
    #[case] written: Value,
    #[case] count: Option<usize>,
) {
    let history = with_fault(&[set(0, 0), set(2000, 1), set(2001, 0)], 1000..3000, fault);
    let watch = recorder::record(history.resuming_monitor(&[check(written)]), None).await.unwrap();
    sleep(Duration::from_secs(60)).await;
    let match_count = watch.match_count.borrow().clone();
    assert_eq!(match_count.unknown_reason.is_none().then_some(match_count.count), count, "{match_count:?}");
}

#[rstest]
#[case(0..0, ErrorKind::Failed)]
#[case(1000..1100, ErrorKind::Inconclusive)]
#[case(1000..9000, ErrorKind::Inconclusive)]
#[tokio::test(start_paused = true)]
async fn only_a_check_that_is_known_to_be_false_is_a_symptom(
    #[case] outage: std::ops::Range<u64>,
    #[case] kind: ErrorKind,
) {
    let history = with_fault(&[set(0, 0), set(2000, 2)], outage, ServerFault::Outage);
    let eventually = history.monitor(&[check(is(1))]).run(EventuallyWindow::new(span(4000))).await.unwrap();
    let holds = history.monitor(&[check(is(0))]).run(ThroughoutWindow::new(span(4000), true)).await.unwrap();
    assert_eq!([eventually.unwrap_err().kind(), holds.unwrap_err().kind()], [kind; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_keeps_its_error_for_the_end_of_the_run() {
    let wrong_type =
        json!({"cluster": "main", "object": {"apiVersion": "fruit.test/v1", "kind": "Apple", "value": true}});
    let watch = recorder::record(slow(&[set(100, 1)]).monitor(&[check(wrong_type)]), None).await.unwrap();
    sleep(Duration::from_millis(200)).await;
    watch.catch_up(CatchUpReason::Check).await;
    assert!(
        watch
            .match_count
            .borrow()
            .error
            .as_ref()
            .is_some_and(|error| matches!(error, Error::Input(cause) if cause.contains("wrong type")))
    );
}

#[tokio::test(start_paused = true)]
async fn a_burst_passes_through_every_count() {
    let counter = Counter::start(async |mut sender| {
        sender.match_count.send_replace(MatchCount::default());
        sender.requests.recv().await;
        sleep(Duration::from_millis(100)).await;
        sender.match_count.send_replace(MatchCount { count: 9, ..Default::default() });
        while sender.requests.recv().await.is_some() {}
    });
    seen_monitor(&counter, 3).run(ThroughoutWindow::new(span(1000), false)).await.unwrap().unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_resuming_watcher_replays_the_events_of_an_outage() {
    let history = with_fault(&[set(0, 0), set(2000, 1), set(2001, 0)], 1000..3000, ServerFault::Outage);
    let mut watcher = history.watcher(0, Recovery::Resume);
    let mut values = Vec::new();
    loop {
        match watcher.next().await {
            Change::Resumed => break,
            change => values.extend(change.objects().iter().map(|object| object["value"].clone())),
        }
    }
    assert_eq!(values, [0, 1, 0]);
}
