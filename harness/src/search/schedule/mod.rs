//! Decides which faults to inject at which points, and in what order. Every function here is pure.

pub mod points;
mod prune;
mod shard;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::HashMap;
use std::time::Duration;

pub use prune::PruneRule;
pub use shard::Shard;
pub use trial::{FaultKind, Trial};

use super::trace::{Process, RequestSeries, TraceEntry};
use points::{FaultPoint, Place, TracedPoint};

/// The number of runs without a fault from which the points are discovered.
pub const CLEAN_RUNS: usize = 3;

pub struct ScheduledTrial {
    pub trial: Trial,
    pub process: Process,
    pub pruned_by: Option<PruneRule>,
}

/// The faults that a real cluster can have at a point, each with a penalty: the higher it is, the less likely the fault
/// finds a bug.
fn faults_at(entry: &TraceEntry) -> &'static [(FaultKind, usize)] {
    use FaultKind::{Conflict, Error, Expiry, Hold, Kill, LostAnswer, SlowWatch};
    match entry.verb.as_str() {
        "watch" => &[(Hold, 0), (SlowWatch, 2), (Expiry, 2)],
        "list" => &[(Error, 2)],
        _ if entry.has_precondition => &[(Error, 0), (Conflict, 1), (LostAnswer, 1), (Kill, 1)],
        _ if entry.is_write() => &[(Error, 0), (LostAnswer, 1), (Kill, 1)],
        _ => &[(Error, 1)],
    }
}

/// Lists the trials for `points`, with those most likely to find a bug first. `hold` is how long a watch is held.
///
/// A trial moves back if it differs from an earlier trial of the same step only in its object or its timing. In another
/// step the same fault reaches other code: a watch that first reports an object's creation later reports its deletion.
///
/// Trials of equal rank alternate between steps, clients and kinds of fault, so that a short search covers them all.
pub fn in_order(points: &[TracedPoint], hold: Duration) -> Vec<ScheduledTrial> {
    let stale = stale_restart_points(points);
    let faults = points.iter().flat_map(|one| faults_at(one.entry()).iter().map(move |fault| (one, *fault)));
    let faults: Vec<_> = faults.chain(stale.iter().map(|one| (one, (FaultKind::StaleRestart, 2)))).collect();
    let pruned = prune::rules_for(&Vec::from_iter(faults.iter().map(|(one, (fault, _))| (*one, *fault))), hold);

    let mut similar: HashMap<_, usize> = HashMap::new();
    let mut turns: HashMap<_, usize> = HashMap::new();
    let mut ranked = Vec::new();
    for ((traced, (fault, penalty)), pruned_by) in faults.into_iter().zip(pruned) {
        let FaultPoint { series: RequestSeries { cluster, client, program, verb, resource, .. }, step, .. } =
            &traced.point;
        let earlier = similar.entry((step, cluster, client, program, verb, resource, fault)).or_default();
        let rank = *earlier + penalty;
        let turn = turns.entry((rank, step, cluster, client, program, fault)).or_default();
        let (trial, process) = (Trial::new(fault, traced.point.clone()), traced.entry().process());
        ranked.push(((rank, *turn, fault), ScheduledTrial { trial, process, pruned_by }));
        *earlier += 1;
        *turn += 1;
    }
    ranked.sort_by_key(|(place, _)| *place);
    ranked.into_iter().map(|(_, trial)| trial).collect()
}

/// Each client's last write in each step, after which a view from the step's start is the furthest behind.
///
/// If the client saw a deletion in its previous step, the view also goes back to that step. It then takes an object
/// that has been created again for the one that was being deleted.
fn stale_restart_points<'a>(points: &[TracedPoint<'a>]) -> Vec<TracedPoint<'a>> {
    let writes = Vec::from_iter(points.iter().filter(|one| one.entry().is_write() && one.entry().accepts_stale_lists));
    let mut stale = Vec::new();
    for (index, write) in writes.iter().enumerate() {
        let FaultPoint { series, step, .. } = &write.point;
        if !writes[index + 1..]
            .iter()
            .any(|later| later.point.step == *step && later.point.series.has_client_of(series))
        {
            stale.push((*write).clone());
            stale.extend(counted_from_previous_deletion(write));
        }
    }
    stale
}

fn counted_from_previous_deletion<'a>(write: &TracedPoint<'a>) -> Option<TracedPoint<'a>> {
    let counted = |&Place { trace, index }: &Place| {
        let own = trace[..index].iter().filter(|earlier| earlier.has_client_of(&trace[index]));
        let step = own.clone().map(|earlier| earlier.step).filter(|step| *step + 1 < write.point.step).max()?;
        own.clone().find(|earlier| earlier.step == step && earlier.is_deletion())?;
        let is_counted = |earlier: &&TraceEntry| {
            earlier.step >= step && RequestSeries::all_matching(earlier).contains(&write.point.series)
        };
        Some((step + 1, own.filter(is_counted).count() + 1))
    };
    let (step, nth) = counted(&write.places[0])?;
    let point = FaultPoint { step, nth, ..write.point.clone() };
    write.places.iter().all(|place| counted(place) == Some((step, nth))).then(|| TracedPoint { point, ..write.clone() })
}
