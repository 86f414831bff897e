//! Computes the percentiles, rates and curves of a measurement from the times at which subjects reached its stages.
//! A subject is what `measure` follows through the stages, such as one spoke.

use std::collections::{BTreeSet, HashMap};

use crate::events::{Measurement, StageTimes, Straggler};

const CURVE_POINTS: f64 = 120.0;
const SHORTEST_INTERVAL: f64 = 2.0;
const MAX_STRAGGLERS: usize = 10;

/// The period in which one subject had passed all earlier stages, but had not reached this one.
#[derive(Clone, Copy)]
struct StageWait {
    from: f64,
    /// The end of the measurement, if the subject never reached the stage.
    to: f64,
    has_reached: bool,
}

/// `arrivals` has a map for each stage: from a subject to its arrival time, in seconds from the start.
pub fn summarize(names: &[&str], arrivals: &[HashMap<String, f64>], seconds: f64) -> Measurement {
    let subjects: BTreeSet<&String> = arrivals.iter().flat_map(HashMap::keys).collect();
    let mut waits_by_stage = vec![Vec::new(); names.len()];
    let mut stragglers = Vec::new();
    for subject in &subjects {
        let waits = waits_of(subject, arrivals, seconds);
        stragglers.extend(straggler(subject, &waits, names));
        for (stage, wait) in waits_by_stage.iter_mut().zip(waits) {
            stage.push(wait);
        }
    }
    stragglers.sort_by(|one, other| {
        other.waiting_for.is_some().cmp(&one.waiting_for.is_some()).then(other.seconds.total_cmp(&one.seconds))
    });
    stragglers.truncate(MAX_STRAGGLERS);

    let interval_seconds = (seconds / CURVE_POINTS).max(SHORTEST_INTERVAL).ceil();
    let mut stages = Vec::new();
    for (index, waits) in waits_by_stage.iter().enumerate() {
        let curve = curve(&arrivals[index], seconds, interval_seconds);
        stages.push(StageTimes { curve, ..stage_times(names[index], arrivals[index].len(), waits) });
    }
    let bottleneck = slowest(&stages);
    Measurement {
        seconds,
        subjects: subjects.len(),
        stages,
        bottleneck,
        stragglers,
        interval_seconds,
        ..Default::default()
    }
}

/// The subject's wait for each stage, up to the first stage that it has not reached.
fn waits_of(subject: &str, arrivals: &[HashMap<String, f64>], end: f64) -> Vec<StageWait> {
    let mut waits = Vec::new();
    // Stages may be reached out of order, so each is timed from the latest arrival at an earlier stage.
    let mut latest = 0.0_f64;
    for stage in arrivals {
        let Some(reached) = stage.get(subject) else {
            waits.push(StageWait { from: latest, to: end, has_reached: false });
            break;
        };
        waits.push(StageWait { from: latest, to: reached.max(latest), has_reached: true });
        latest = reached.max(latest);
    }
    waits
}

fn straggler(subject: &str, waits: &[StageWait], names: &[&str]) -> Option<Straggler> {
    let last = waits.last()?;
    Some(if last.has_reached {
        Straggler { subject: subject.into(), waiting_for: None, seconds: last.to }
    } else {
        Straggler {
            subject: subject.into(),
            waiting_for: Some(names[waits.len() - 1].into()),
            seconds: last.to - last.from,
        }
    })
}

fn stage_times(name: &str, reached: usize, waits: &[StageWait]) -> StageTimes {
    let mut lengths: Vec<f64> = waits.iter().filter(|wait| wait.has_reached).map(|wait| wait.to - wait.from).collect();
    lengths.sort_by(f64::total_cmp);
    let busy_seconds = total_busy_seconds(waits);
    StageTimes {
        name: name.into(),
        reached,
        waiting: waits.len() - lengths.len(),
        p50: percentile(&lengths, 50),
        p95: percentile(&lengths, 95),
        max: percentile(&lengths, 100),
        per_minute: (busy_seconds > 0.0).then(|| reached as f64 * 60.0 / busy_seconds),
        curve: Vec::new(),
    }
}

pub fn percentile(sorted: &[f64], percent: usize) -> Option<f64> {
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted.get(rank.checked_sub(1)?).copied()
}

/// The total time during which at least one subject was waiting.
fn total_busy_seconds(waits: &[StageWait]) -> f64 {
    let mut waits = waits.to_vec();
    waits.sort_by(|one, other| one.from.total_cmp(&other.from));
    let (mut length, mut covered_to) = (0.0, 0.0_f64);
    for wait in waits {
        length += (wait.to - wait.from.max(covered_to)).max(0.0);
        covered_to = covered_to.max(wait.to);
    }
    length
}

fn curve(arrivals: &HashMap<String, f64>, seconds: f64, interval: f64) -> Vec<usize> {
    let reached_by = |step: u32| arrivals.values().filter(|at| **at <= f64::from(step) * interval).count();
    (0..=(seconds / interval).ceil() as u32).map(reached_by).collect()
}

fn slowest(stages: &[StageTimes]) -> Option<String> {
    let rate = |stage: &StageTimes| stage.per_minute.unwrap_or_default();
    let rated = stages.iter().filter(|stage| stage.per_minute.is_some());
    Some(rated.min_by(|one, other| rate(one).total_cmp(&rate(other)))?.name.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slowest_stage_is_the_bottleneck() {
        let approved: HashMap<String, f64> = (1..=20).map(|n| (format!("c{n}"), f64::from(n))).collect();
        let deployed = HashMap::from([("c1".to_owned(), 2.0)]);
        let summary = summarize(&["approved", "deployed"], &[approved, deployed], 100.0);
        let [first, second] = &summary.stages[..] else { panic!("two stages") };
        assert_eq!((first.p50, first.p95, first.max), (Some(10.0), Some(19.0), Some(20.0)));
        assert_eq!((second.reached, second.waiting, second.max), (1, 19, Some(1.0)));
        assert_eq!((first.per_minute, second.per_minute), (Some(60.0), Some(60.0 / 99.0)));
        assert_eq!(summary.bottleneck.as_deref(), Some("deployed"));
        assert_eq!((summary.stragglers[0].subject.as_str(), summary.stragglers[0].seconds), ("c2", 98.0));
        assert_eq!(first.curve[..3], [0, 2, 4]);
    }
}
