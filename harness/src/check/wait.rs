//! The verbs that wait on a [`Monitor`].

use tokio::sync::watch;
use tokio::time::Instant;

use super::{Monitor, Sightings};
use crate::error::{Error, Result};
use crate::scenario::{Judge, Span, Verdict};

pub async fn eventually(monitor: &mut Monitor, within: Span) -> Result<()> {
    let deadline = Instant::now() + within.0;
    while monitor.truth(0) != Some(true) {
        if Instant::now() >= deadline {
            // However short the wait, a check gets its one look.
            monitor.first_answers().await?;
            if monitor.truth(0) != Some(true) {
                return Err(Error::Failed(format!("not true within {within}\n{}", monitor.explain(0))));
            }
            break;
        }
        monitor.advance().await?;
    }
    Ok(())
}

/// `holds` if `expected`, and `never` if not. The time counts from the first answer.
pub async fn throughout(monitor: &mut Monitor, span: Span, expected: bool) -> Result<()> {
    monitor.first_answers().await?;
    let began = Instant::now();
    while monitor.truth(0) == Some(expected) {
        if began.elapsed() >= span.0 {
            return monitor.confirm_reachable().await.map_err(|gap| Error::Failed(format!("there is a gap: {gap}")));
        }
        monitor.advance().await?;
    }
    let problem = if monitor.truth(0).is_some() { format!("it was {}", !expected) } else { "there is a gap".into() };
    let at = began.elapsed().as_secs_f64();
    Err(Error::Failed(format!("had to be {expected} for {span}, and at {at:.1}s {problem}\n{}", monitor.explain(0))))
}

/// The monitor's checks are the symptom and then the healthy state. Returns the verdict and its grounds.
pub async fn judge(monitor: &mut Monitor, rules: &Judge) -> Result<(Verdict, String)> {
    const SYMPTOM: usize = 0;
    const HEALTHY: usize = 1;
    monitor.first_answers().await?;
    let began = Instant::now();
    // The verdict that the clusters show at the moment, and since when without a break.
    let (mut showing, mut since) = (Verdict::Inconclusive, began);
    let (verdict, reason) = loop {
        let state = (monitor.truth(SYMPTOM) == Some(true), monitor.truth(HEALTHY) == Some(true));
        let now_showing = match state {
            (true, false) => Verdict::Reproduced,
            (false, true) => Verdict::Healthy,
            _ => Verdict::Inconclusive,
        };
        if now_showing != showing {
            (showing, since) = (now_showing, Instant::now());
        }
        let held = since.elapsed() >= rules.span.0;
        if showing == Verdict::Healthy && held && rules.after.is_none_or(|after| began.elapsed() >= after.0) {
            break (showing, format!("the healthy state held for {}", rules.span));
        }
        if began.elapsed() >= rules.within.0 {
            break match (showing, state) {
                (Verdict::Reproduced, _) if held => {
                    (showing, format!("the symptom held through the last {}", rules.span))
                }
                (_, (true, true)) => (Verdict::Inconclusive, "the symptom and the healthy state are both true".into()),
                _ => (
                    Verdict::Inconclusive,
                    format!("neither side held through the last {} of {}", rules.span, rules.within),
                ),
            };
        }
        monitor.advance().await?;
    };
    let (verdict, reason) = match monitor.confirm_reachable().await {
        Ok(()) => (verdict, reason),
        Err(gap) => (Verdict::Inconclusive, gap),
    };
    let side = |root: usize| monitor.explain(root).replace('\n', "\n  ");
    Ok((verdict, format!("{verdict}: {reason}\nsymptom:\n  {}\nhealthy:\n  {}", side(SYMPTOM), side(HEALTHY))))
}

/// Counts each time the check turns true, for as long as it is polled. Call it after [`Monitor::first_answers`].
pub fn record(mut monitor: Monitor) -> (watch::Receiver<Sightings>, impl Future<Output = ()>) {
    let (publish, sightings) = watch::channel(Sightings::default());
    let (mut was_true, mut gap) = (false, None);
    let mut note = move |monitor: &Monitor, error: Option<String>| {
        let truth = monitor.truth(0);
        let doubt = truth.is_none().then(|| monitor.explain(0));
        // A gap stays a doubt for good. A kind that is not served yet is one only until it is.
        if monitor.in_gap() && gap.is_none() {
            gap = doubt.as_ref().map(|doubt| format!("the watch has a gap: {doubt}"));
        }
        let fired = truth == Some(true) && !was_true;
        was_true = truth.unwrap_or(was_true);
        publish.send_modify(|sightings| {
            *sightings = Sightings { count: sightings.count + usize::from(fired), doubt: gap.clone().or(doubt), error };
        });
    };
    note(&monitor, None);
    let task = async move {
        loop {
            let error = monitor.advance().await.err().map(|error| error.to_string());
            note(&monitor, error.clone());
            if error.is_some() {
                return;
            }
        }
    };
    (sightings, task)
}
