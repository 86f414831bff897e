//! Decides from the clean runs which trials cannot matter. A rule applies only if it holds in every clean run.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::FaultKind;
use super::points::{Place, TracedPoint};
use crate::search::trace::TraceEntry;

/// A write that comes later than this after the previous one belongs to another reconcile.
const RECONCILE_GAP: f64 = 2.0;
/// A clean run waits about this long between two steps, which a trial with a held watch does not.
const WAIT_BETWEEN_STEPS: f64 = 5.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PruneRule {
    NoWriteFollows,
    SameAsHold,
    InAnEarlierHold,
    LastWrite,
    InformerList,
    LikeItsNeighbours,
}

impl PruneRule {
    pub fn needs_all_writes(self) -> bool {
        matches!(self, Self::NoWriteFollows | Self::LastWrite)
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::NoWriteFollows => "no write of the client follows this event",
            Self::SameAsHold => "with these events, the client would see the same as after a held watch",
            Self::InAnEarlierHold => "the same fault at an earlier event of this watch holds this event too",
            Self::LastWrite => "this is the last write of its reconcile, so a kill leaves nothing half written",
            Self::InformerList => "an informer retries its list, and another list of this client is tried",
            Self::LikeItsNeighbours => "it is between like requests, of which the first and the last are tried",
        }
    }
}

/// The rule that prunes each of `trials`, which are in the order of the first clean run.
pub fn rules_for(trials: &[(&TracedPoint, FaultKind)], hold: Duration) -> Vec<Option<PruneRule>> {
    let mut clients_with_a_list = HashSet::new();
    let mut rule_for = |&(traced, fault): &(&TracedPoint, FaultKind)| {
        let series = &traced.point.series;
        let client = (series.cluster.clone(), series.client_label());
        rule_for_one(traced, fault, hold.as_secs_f64())
            .filter(|rule| *rule != PruneRule::InformerList || !clients_with_a_list.insert(client))
    };
    let mut rules: Vec<Option<PruneRule>> = trials.iter().map(&mut rule_for).collect();
    prune_covered_events(trials, hold.as_secs_f64(), &mut rules);

    let mut alike: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, (traced, fault)) in trials.iter().enumerate().filter(|(index, _)| rules[*index].is_none()) {
        let (series, entry) = (&traced.point.series, traced.entry());
        let kind =
            (fault, traced.point.step, &series.cluster, series.client_label(), &entry.verb, like_resource(entry));
        alike.entry((kind, &entry.event, entry.status)).or_default().push(index);
    }
    for indexes in alike.values() {
        for three in indexes.windows(3) {
            let [before, own, after] = [0, 1, 2].map(|position| trials[three[position]].0);
            if continues(before, own) && continues(own, after) {
                rules[three[1]] = Some(PruneRule::LikeItsNeighbours);
            }
        }
    }
    rules
}

/// These two faults differ from a plain hold by what they do to all held events, so one trial covers all of them.
fn prune_covered_events(trials: &[(&TracedPoint, FaultKind)], hold: f64, rules: &mut [Option<PruneRule>]) {
    let mut latest_kept: HashMap<_, &TracedPoint> = HashMap::new();
    for (&(traced, fault), rule) in trials.iter().zip(rules) {
        if rule.is_some() || ![FaultKind::SlowWatch, FaultKind::Expiry].contains(&fault) {
            continue;
        }
        let series = &traced.point.series;
        let watch = (fault, traced.point.step, &series.cluster, series.client_label(), &series.resource);
        let covers = |earlier: &&TracedPoint| {
            // After an expiry from its creation on, the client would never know the object, and so miss no deletion.
            let hides_the_object = earlier.entry().event.as_deref() == Some("ADDED") && traced.entry().is_deletion();
            let mut delays =
                earlier.places.iter().zip(&traced.places).map(|(one, own)| own.entry().time - one.entry().time);
            !(fault == FaultKind::Expiry && hides_the_object) && delays.all(|delay| (0.0..hold).contains(&delay))
        };
        if latest_kept.get(&watch).is_some_and(covers) {
            *rule = Some(PruneRule::InAnEarlierHold);
        } else {
            latest_kept.insert(watch, traced);
        }
    }
}

/// Operators apply a workload's ServiceAccount, roles and bindings in one loop.
fn like_resource(entry: &TraceEntry) -> &str {
    let is_for_access = ["serviceaccounts", "roles", "rolebindings", "clusterroles", "clusterrolebindings"];
    if entry.event.is_none() && is_for_access.contains(&entry.resource.as_str()) { "roles" } else { &entry.resource }
}

fn rule_for_one(traced: &TracedPoint, fault: FaultKind, hold: f64) -> Option<PruneRule> {
    let always = |holds: &dyn Fn(Place) -> bool| traced.places.iter().all(|place| holds(*place));
    match fault {
        FaultKind::Hold | FaultKind::SlowWatch | FaultKind::Expiry
            if always(&|place| !is_followed_by_a_write(place, hold + WAIT_BETWEEN_STEPS)) =>
        {
            Some(PruneRule::NoWriteFollows)
        }
        FaultKind::SlowWatch if always(&|place| held_events(place, hold).len() == 1) => Some(PruneRule::SameAsHold),
        FaultKind::Expiry if always(&|place| !would_a_list_hide_any(&held_events(place, hold))) => {
            Some(PruneRule::SameAsHold)
        }
        FaultKind::Kill if always(&|place| !is_followed_by_a_write(place, RECONCILE_GAP)) => Some(PruneRule::LastWrite),
        FaultKind::Error if always(&is_list_of_an_informer) => Some(PruneRule::InformerList),
        _ => None,
    }
}

fn is_followed_by_a_write(place: Place, seconds: f64) -> bool {
    place.following(seconds).any(|later| later.is_write() && later.may_share_a_process_with(place.entry()))
}

fn held_events(place: Place<'_>, hold: f64) -> Vec<&TraceEntry> {
    let first = place.entry();
    let is_on_the_watch =
        |later: &&TraceEntry| later.event.is_some() && later.resource == first.resource && later.has_client_of(first);
    std::iter::once(first).chain(place.following(hold + WAIT_BETWEEN_STEPS).filter(is_on_the_watch)).collect()
}

/// The list after an expiry shows only each object's latest state, and not the final state of a deleted object.
fn would_a_list_hide_any(events: &[&TraceEntry]) -> bool {
    let mut objects = HashSet::new();
    events.iter().any(|event| event.is_deletion() || !objects.insert(event.object()))
}

fn is_list_of_an_informer(place: Place) -> bool {
    let list = place.entry();
    let continues_it = |later: &TraceEntry| {
        later.starts_a_watch()
            && later.has_client_of(list)
            && (&later.resource, &later.namespace) == (&list.resource, &list.namespace)
    };
    list.verb == "list" && place.following(RECONCILE_GAP).any(continues_it)
}

/// Whether two like points are part of one run of requests. Writes of different objects are not if the client wrote
/// another resource between them, because different code then makes them.
fn continues(earlier: &TracedPoint, later: &TracedPoint) -> bool {
    let (first, Place { trace, index }) = (earlier.entry(), later.places[0]);
    let interrupts = |between: &TraceEntry| {
        between.is_change() && between.has_client_of(first) && like_resource(between) != like_resource(first)
    };
    let between = trace.get(earlier.places[0].index..index).unwrap_or_default();
    !first.is_write() || earlier.point.series == later.point.series || !between.iter().any(interrupts)
}
