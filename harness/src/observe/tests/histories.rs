//! Runs the windows on random histories with delays, gaps and relists, and compares them with a reference that reads
//! the history directly.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::simulation::*;
use crate::error::Error;
use crate::observe::counter::CatchUpReason;
use crate::observe::recorder;
use crate::spec::{Judge, Verdict};
use crate::verdict::{EventuallyWindow, JudgeWindow, ThroughoutWindow};

const HORIZON: u64 = 12_000;

#[derive(Clone, Debug)]
enum Formula {
    Object(char, Option<u8>),
    Absent(char, Option<u8>),
    Any(Vec<Formula>),
    All(Vec<Formula>),
}

impl Formula {
    fn written(&self, kind: usize) -> Value {
        let each = |all: &[Self]| all.iter().map(|one| one.written(kind)).collect::<Vec<_>>();
        match self {
            Self::Object(name, value) => json!({"cluster": "main", "object": partial(kind, *name, *value)}),
            Self::Absent(name, value) => json!({"cluster": "main", "absent": partial(kind, *name, *value)}),
            Self::Any(all) => json!({"any": each(all)}),
            Self::All(all) => json!({"all": each(all)}),
        }
    }

    /// The reference result: the formula's truth after the first `version` writes.
    fn truth(&self, history: &ServerHistory, kind: usize, version: usize) -> bool {
        let exists = |name: char, wanted: Option<u8>| {
            history.value(version, kind, name).is_some_and(|value| wanted.is_none_or(|wanted| wanted == value))
        };
        match self {
            Self::Object(name, value) => exists(*name, *value),
            Self::Absent(name, value) => !exists(*name, *value),
            Self::Any(all) => all.iter().any(|one| one.truth(history, kind, version)),
            Self::All(all) => all.iter().all(|one| one.truth(history, kind, version)),
        }
    }

    /// The formula's truth in each state from the time `from` to the time `to`.
    fn truths(&self, history: &ServerHistory, kind: usize, from: u64, to: u64) -> Vec<bool> {
        (history.version_at(from)..=history.version_at(to)).map(|version| self.truth(history, kind, version)).collect()
    }
}

fn names() -> impl Strategy<Value = char> {
    prop::char::range('a', 'b')
}

fn formulas() -> impl Strategy<Value = Formula> {
    let leaf = (names(), prop::option::of(0..2_u8), any::<bool>()).prop_map(|(name, value, absent)| {
        if absent { Formula::Absent(name, value) } else { Formula::Object(name, value) }
    });
    leaf.prop_recursive(2, 6, 2, |inner| {
        let some = prop::collection::vec(inner, 1..3);
        prop_oneof![some.clone().prop_map(Formula::Any), some.prop_map(Formula::All)]
    })
}

fn histories() -> impl Strategy<Value = ServerHistory> {
    // A blip is undone a millisecond later, which no list can show.
    let write = (prop_oneof![Just(0), 1..HORIZON], 0..2_usize, names(), prop::option::of(0..2_u8), any::<bool>());
    let kinds = prop::sample::select(vec![
        ServerFault::Outage,
        ServerFault::Restart,
        ServerFault::Expiry,
        ServerFault::Stall,
        ServerFault::Throttle,
    ]);
    let fault = (1..HORIZON, 1..4000_u64, kinds).prop_map(|(at, length, fault)| (at..at + length, fault));
    let lag = || prop_oneof![0..20_u64, 0..6000_u64];
    let parts = (prop::collection::vec(write, 0..10), [lag(), lag()], prop::collection::vec(fault, 0..3));
    parts.prop_map(|(mut writes, lags, faults)| {
        writes.sort();
        let mut history = ServerHistory { writes: Vec::new(), lags, faults };
        for (at, kind, name, value, is_blip) in writes {
            let before = history.value(history.writes.len(), kind, name);
            let at = at.max(history.writes.last().map_or(0, |last| last.at));
            history.writes.push(SimulatedWrite { at, kind, name, value });
            history.writes.extend(is_blip.then_some(SimulatedWrite { at: at + 1, kind, name, value: before }));
        }
        history
    })
}

/// Returns the outcome, and how many milliseconds it took.
fn in_virtual_time<T>(work: impl AsyncFnOnce() -> T) -> (T, u64) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let began = Instant::now();
        (work().await, began.elapsed().as_millis() as u64)
    })
}

fn loses_nothing(history: &ServerHistory) -> bool {
    history.faults.iter().all(|(_, fault)| *fault == ServerFault::Throttle)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Default::default() })]

    #[test]
    fn holds_and_never(history in histories(), apples in formulas(), pears in formulas(), expected: bool, length in 1..HORIZON) {
        let both = json!({if expected { "all" } else { "any" }: [apples.written(0), pears.written(1)]});
        let (outcome, took) = in_virtual_time(async || {
            history.monitor(&[check(both)]).run(ThroughoutWindow::new(span(length), expected)).await.unwrap()
        });
        let held = |until| ![apples.truths(&history, 0, 0, until), pears.truths(&history, 1, 0, until)].concat().contains(&!expected);
        match outcome {
            Ok(()) => prop_assert!(held(length)),
            Err(message) => prop_assert!(!held(took) || !loses_nothing(&history), "{message}"),
        }
    }

    #[test]
    fn eventually(history in histories(), formula in formulas(), within in 1..HORIZON) {
        let (outcome, took) = in_virtual_time(async || {
            history.monitor(&[check(formula.written(0))]).run(EventuallyWindow::new(span(within))).await.unwrap()
        });
        let was_true = |until| formula.truths(&history, 0, 0, until).contains(&true);
        match outcome {
            Ok(()) => prop_assert!(was_true(took)),
            Err(Error::Failed(message)) => prop_assert!(!was_true(within), "unknown is never false: {message}"),
            Err(message) => prop_assert!(!was_true(within) || !loses_nothing(&history), "{message}"),
        }
    }

    #[test]
    fn a_watch(history in histories(), formula in formulas(), read_at in 1..HORIZON) {
        let (match_count, took) = in_virtual_time(async || {
            let watch = recorder::record(history.resuming_monitor(&[check(formula.written(0))]), None).await.unwrap();
            sleep(span(read_at).0).await;
            watch.catch_up(CatchUpReason::Check).await;
            watch.match_count.borrow().clone()
        });
        let firings = |until| [vec![false], formula.truths(&history, 0, 0, until)].concat().windows(2).filter(|pair| !pair[0] && pair[1]).count();
        prop_assert!(match_count.count <= firings(took));
        prop_assert!(match_count.count >= firings(read_at) || match_count.unknown_reason.is_some());
        prop_assert!(match_count.unknown_reason.is_none() || !loses_nothing(&history));
    }

    #[test]
    fn the_judge(history in histories(), symptom in formulas(), healthy in formulas(), kind in 0..2_usize, length in 100..4000_u64) {
        let within = HORIZON / 2;
        let rules = json!({"within": format!("{within}ms"), "for": format!("{length}ms"), "symptom": [symptom.written(0)], "healthy": [healthy.written(kind)]});
        let rules: Judge = serde_json::from_value(rules).unwrap();
        let ((verdict, explanation), took) = in_virtual_time(async || {
            history.monitor(&JudgeWindow::sides(&rules)).run(JudgeWindow::new(&rules)).await.unwrap()
        });
        let shows = |is_healthy: bool, from: u64, to: u64| {
            !symptom.truths(&history, 0, from, to).contains(&is_healthy) && !healthy.truths(&history, kind, from, to).contains(&!is_healthy)
        };
        let held_until = |is_healthy: bool, end: u64| shows(is_healthy, end - length, end);
        match verdict {
            Verdict::Healthy => prop_assert!((length..=took).any(|end| held_until(true, end)), "{explanation}"),
            Verdict::Reproduced => prop_assert!((within..=took).any(|end| held_until(false, end)), "{explanation}"),
            Verdict::Inconclusive => prop_assert!(!loses_nothing(&history) || !shows(true, 0, took) && !shows(false, 0, took), "{explanation}"),
        }
    }
}
