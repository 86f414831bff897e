//! Each window and the judge, one behaviour at a time.

use std::time::Duration;

use rstest::rstest;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::simulation::*;
use crate::error::{Error, ErrorKind};
use crate::observe::counter::{Counter, Occasion};
use crate::observe::feed::Recovery;
use crate::observe::{Monitor, recorder};
use crate::spec::{Count, Judge, Verdict};
use crate::verdict::{Change, CheckState, Eventually, Judging, MatchCount, Throughout};

async fn never(history: &History, written: Value, millis: u64) -> Result<(), String> {
    history
        .monitor(&[check(written)])
        .run(Throughout::new(span(millis), false))
        .await
        .unwrap()
        .map_err(|error| error.to_string())
}

async fn eventually(history: &History, written: Value, millis: u64) -> Result<(), String> {
    history
        .monitor(&[check(written)])
        .run(Eventually::new(span(millis)))
        .await
        .unwrap()
        .map_err(|error| error.to_string())
}

/// The symptom is the value 0, and health the value 1.
async fn judge(history: &History, changes: Value) -> (Verdict, String) {
    let mut rules = json!({"within": "20s", "for": "5s", "symptom": [is(0)], "healthy": [is(1)]});
    rules.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let rules: Judge = serde_json::from_value(rules).unwrap();
    history.monitor(&Judging::sides(&rules)).run(Judging::new(&rules)).await.unwrap()
}

fn slow(writes: &[Write]) -> History {
    History { lags: [8000, 0], ..History::of(writes) }
}

fn with_fault(writes: &[Write], time: std::ops::Range<u64>, fault: Fault) -> History {
    History { faults: vec![(time, fault)], ..History::of(writes) }
}

#[tokio::test(start_paused = true)]
async fn never_waits_for_an_event_that_is_still_queued() {
    let blip = slow(&[set(0, 0), set(1900, 1), set(1901, 0)]);
    assert!(never(&blip, is(1), 2000).await.unwrap_err().contains("it was true"));
    never(&blip, is(2), 2000).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn what_comes_after_the_barrier_is_outside_the_window() {
    let noise = Write { kind: 1, ..set(1000, 0) };
    never(&History::of(&[set(0, 0), noise, set(2500, 1)]), is(1), 2000).await.unwrap();
}

#[rstest]
#[tokio::test(start_paused = true)]
async fn a_broken_watch_is_a_gap(#[values(Fault::Outage, Fault::Expiry, Fault::Stall)] fault: Fault) {
    let history = with_fault(&[set(0, 0)], 1000..1100, fault);
    assert!(never(&history, is(1), 60_000).await.unwrap_err().contains("gap"));
}

#[tokio::test(start_paused = true)]
async fn a_stall_hides_nothing_from_a_short_window() {
    let writes = [set(0, 0), set(1500, 1), set(1501, 0)];
    let passing = with_fault(&writes, 1000..1100, Fault::Stall);
    assert!(never(&passing, is(1), 2000).await.unwrap_err().contains("it was true"));
    let lasting = with_fault(&writes, 1000..100_000, Fault::Stall);
    assert!(never(&lasting, is(1), 2000).await.unwrap_err().contains("stalled"));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_watch_loses_nothing() {
    let history = with_fault(&[set(0, 0), set(1500, 1), set(1501, 0)], 1000..4000, Fault::Throttle);
    assert!(never(&history, is(1), 2000).await.unwrap_err().contains("it was true"));
    never(&history, is(2), 2000).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn leaves_on_one_kind_see_no_state_that_never_was() {
    let flips: Vec<Write> = (0..40).map(|index| set(index * 10, index as u8 % 2)).collect();
    never(&History::of(&flips), json!({"all": [is(0), is(1)]}), 1000).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn eventually_counts_what_happened_in_time_and_was_heard_late() {
    eventually(&slow(&[set(0, 0), set(900, 1)]), is(1), 1000).await.unwrap();
    let message = eventually(&slow(&[set(0, 0), set(5000, 1)]), is(1), 1000).await.unwrap_err();
    assert!(message.contains("value: expected 1, found 0"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn eventually_does_not_trust_a_feed_that_is_behind() {
    let pear = json!({"cluster": "main", "object": partial(1, 'a', None)});
    let history = slow(&[set(0, 0), set(100, 1), Write { kind: 1, ..set(200, 0) }]);
    eventually(&history, json!({"all": [is(0), pear]}), 3000).await.unwrap_err();
    eventually(&history, json!({"all": [is(1), pear]}), 3000).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn eventually_goes_on_through_an_outage() {
    eventually(&with_fault(&[set(0, 0), set(2000, 1)], 1000..5000, Fault::Outage), is(1), 10_000).await.unwrap();
}

#[rstest]
#[case::stays_broken(History::of(&[set(0, 0)]), Verdict::Reproduced, "symptom held")]
#[case::recovers(History::of(&[set(0, 0), set(12_000, 1)]), Verdict::Healthy, "healthy state held")]
#[case::recovers_too_late(History::of(&[set(0, 0), set(18_000, 1)]), Verdict::Inconclusive, "neither")]
#[case::neither(History::of(&[set(0, 2)]), Verdict::Inconclusive, "neither")]
#[case::relapse_is_heard_late(slow(&[set(0, 1), set(4900, 0)]), Verdict::Reproduced, "symptom held")]
#[case::recovery_is_heard_late(slow(&[set(0, 0), set(19_000, 1)]), Verdict::Inconclusive, "neither")]
#[case::outage_at_the_end(with_fault(&[set(0, 0)], 19_000..90_000, Fault::Outage), Verdict::Inconclusive, "unknown")]
#[case::gap_in_the_last_span(with_fault(&[set(0, 0)], 17_000..17_100, Fault::Expiry), Verdict::Inconclusive, "neither")]
#[tokio::test(start_paused = true)]
async fn the_judge(#[case] history: History, #[case] verdict: Verdict, #[case] reason: &str) {
    let (given, grounds) = judge(&history, json!({})).await;
    assert!(given == verdict && grounds.contains(reason), "{grounds}");
}

#[tokio::test(start_paused = true)]
async fn the_judge_needs_the_other_side_known_false() {
    let history = History::of(&[set(0, 1)]);
    let (verdict, grounds) = judge(&history, json!({"symptom": [is(1)]})).await;
    assert!(verdict == Verdict::Inconclusive && grounds.contains("both true"), "{grounds}");

    let mut unclear = is(1);
    unclear["where"] = "[{'x': true}, {}].filter(item, item.x).size() > 0".into();
    let (verdict, grounds) = judge(&history, json!({"symptom": [unclear]})).await;
    assert!(verdict == Verdict::Inconclusive && grounds.contains("a side is unknown"), "{grounds}");
}

#[tokio::test(start_paused = true)]
async fn the_judge_ends_early_only_on_health_and_not_before_after() {
    let history = History::of(&[set(0, 1), set(8000, 0)]);
    let began = Instant::now();
    assert_eq!(judge(&history, json!({})).await.0, Verdict::Healthy);
    assert!(began.elapsed() < Duration::from_secs(8));
    assert_eq!(judge(&history, json!({"after": "10s"})).await.0, Verdict::Reproduced);
}

fn reading(counter: &std::sync::Arc<Counter>, count: usize) -> Monitor {
    let check_state = CheckState::new(&[check(json!({"seen": "it", "count": count}))]);
    Monitor::new(check_state, vec![counter.source(vec![0], &[Count { min: count, max: Some(count) }])])
}

#[tokio::test(start_paused = true)]
async fn what_has_just_happened_has_been_seen() {
    let watch =
        recorder::record(slow(&[set(0, 0), set(100, 1), set(101, 0)]).monitor(&[check(is(1))]), None).await.unwrap();
    sleep(Duration::from_millis(200)).await;
    let message = reading(&watch, 0).run(Eventually::new(span(100))).await.unwrap().unwrap_err().to_string();
    assert!(message.contains("fired 1 times") && message.contains("on Apple a"), "{message}");
}

#[rstest]
#[case::nothing_happened(Fault::Restart, is(2), Some(0))]
#[case::replayed_by_the_watch(Fault::Outage, is(1), Some(1))]
#[case::read_from_the_revisions(Fault::Restart, is(1), Some(1))]
#[case::compacted(Fault::Expiry, is(2), None)]
#[case::the_order_of_two_checks_is_lost(Fault::Restart, json!({"all": [is(1), is(2)]}), None)]
#[tokio::test(start_paused = true)]
async fn a_watch_goes_on_only_if_it_has_missed_nothing(
    #[case] fault: Fault,
    #[case] written: Value,
    #[case] count: Option<usize>,
) {
    let history = with_fault(&[set(0, 0), set(2000, 1), set(2001, 0)], 1000..3000, fault);
    let watch = recorder::record(history.resuming_monitor(&[check(written)]), None).await.unwrap();
    sleep(Duration::from_secs(60)).await;
    let tally = watch.tally.borrow().clone();
    assert_eq!(tally.doubt.is_none().then_some(tally.count), count, "{tally:?}");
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
    let history = with_fault(&[set(0, 0), set(2000, 2)], outage, Fault::Outage);
    let eventually = history.monitor(&[check(is(1))]).run(Eventually::new(span(4000))).await.unwrap();
    let holds = history.monitor(&[check(is(0))]).run(Throughout::new(span(4000), true)).await.unwrap();
    assert_eq!([eventually.unwrap_err().kind(), holds.unwrap_err().kind()], [kind; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_keeps_its_error_for_the_end_of_the_run() {
    let wrong_type =
        json!({"cluster": "main", "object": {"apiVersion": "fruit.test/v1", "kind": "Apple", "value": true}});
    let watch = recorder::record(slow(&[set(100, 1)]).monitor(&[check(wrong_type)]), None).await.unwrap();
    sleep(Duration::from_millis(200)).await;
    watch.catch_up(Occasion::Check).await;
    assert!(
        watch
            .tally
            .borrow()
            .error
            .as_ref()
            .is_some_and(|error| matches!(error, Error::Input(cause) if cause.contains("wrong type")))
    );
}

#[tokio::test(start_paused = true)]
async fn a_burst_passes_through_every_count() {
    let counter = Counter::start(async |mut counting| {
        counting.tally.send_replace(MatchCount::default());
        counting.asks.recv().await;
        sleep(Duration::from_millis(100)).await;
        counting.tally.send_replace(MatchCount { count: 9, ..Default::default() });
        while counting.asks.recv().await.is_some() {}
    });
    reading(&counter, 3).run(Throughout::new(span(1000), false)).await.unwrap().unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_feed_that_resumes_tells_what_happened_during_an_outage() {
    let history = with_fault(&[set(0, 0), set(2000, 1), set(2001, 0)], 1000..3000, Fault::Outage);
    let mut feed = history.feed(0, Recovery::Resume);
    let mut values = Vec::new();
    loop {
        match feed.next().await {
            Change::Resumed => break,
            change => values.extend(change.objects().iter().map(|object| object["value"].clone())),
        }
    }
    assert_eq!(values, [0, 1, 0]);
}
