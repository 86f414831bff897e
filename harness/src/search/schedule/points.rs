//! Finds the points at which a fault can be injected: the requests and watch events that occur in every clean run.

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::IndexSet;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::search::trace::{RequestSeries, StableNames, TraceEntry};

/// Without this limit, the requests of one polling client would fill the whole search.
const MAX_POINTS_OF_SERIES_IN_STEP: usize = 5;
/// CoreDNS and kind's storage provisioner belong to the cluster, and not to the system under test.
const CLUSTER_ADDON_USERS: [&str; 2] = [
    "system:serviceaccount:kube-system:coredns",
    "system:serviceaccount:local-path-storage:local-path-provisioner-service-account",
];

/// The `nth` request or event of a series. A trial's ID is a hash of this struct's JSON.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct FaultPoint {
    #[serde(flatten)]
    pub series: RequestSeries,
    /// The step from whose start `nth` counts. Numbered from 1, unlike [`TraceEntry::step`].
    pub step: usize,
    pub nth: usize,
}

/// A point, with its place in each clean run.
#[derive(Clone)]
pub struct TracedPoint<'a> {
    pub point: FaultPoint,
    pub places: Vec<Place<'a>>,
}

/// One entry of a trace.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub trace: &'a [TraceEntry],
    pub index: usize,
}

impl<'a> Place<'a> {
    pub fn entry(self) -> &'a TraceEntry {
        &self.trace[self.index]
    }

    /// The entries that follow within `seconds`.
    pub fn following(self, seconds: f64) -> impl Iterator<Item = &'a TraceEntry> {
        self.trace[self.index + 1..].iter().take_while(move |later| later.time <= self.entry().time + seconds)
    }
}

impl<'a> TracedPoint<'a> {
    /// The point's entry in the first clean run.
    pub fn entry(&self) -> &'a TraceEntry {
        self.places[0].entry()
    }
}

pub struct DiscoveredPoints<'a> {
    /// In the order of the first run.
    pub points: Vec<TracedPoint<'a>>,
    /// The number of series that were missing from at least one clean run.
    pub unstable_series: usize,
}

/// Selects the clients whose requests get faults.
#[derive(Default)]
pub struct Clients {
    pub user: Option<Regex>,
    pub program: Option<Regex>,
}

impl Clients {
    fn include(&self, entry: &TraceEntry) -> bool {
        let user = entry.user.as_str();
        let has_user = self.user.as_ref().map_or(!CLUSTER_ADDON_USERS.contains(&user), |wanted| wanted.is_match(user));
        has_user && self.program.as_ref().is_none_or(|wanted| wanted.is_match(&entry.program))
    }
}

/// Finds the points that all `runs` have.
pub fn discover<'a>(runs: &'a [Vec<TraceEntry>], names: &StableNames, clients: &Clients) -> DiscoveredPoints<'a> {
    let chosen = runs.iter().flatten().filter(|entry| !entry.starts_a_watch() && clients.include(entry));
    let all_series: IndexSet<RequestSeries> = chosen.map(|entry| names.series_of(entry)).collect();
    let mut places_by_run: Vec<_> = runs.iter().map(|run| places_by_series(run)).collect();
    let (mut points, mut unstable_series) = (Vec::new(), 0);
    for series in all_series {
        let by_run: Vec<Vec<Place>> =
            places_by_run.iter_mut().map(|run| run.remove(&series).unwrap_or_default()).collect();
        if by_run.iter().any(Vec::is_empty) {
            unstable_series += 1;
        } else {
            points.extend(points_of(&series, &by_run));
        }
    }
    // A series with a wildcard also counts the requests for stable names, which have points of their own.
    points.sort_by_key(|one| {
        (one.places[0].index, one.point.series.name.is_none(), one.point.series.namespace.is_none())
    });
    let mut seen = HashSet::new();
    points.retain(|one| seen.insert(Vec::from_iter(one.places.iter().map(|place| place.index))));
    DiscoveredPoints { points, unstable_series }
}

fn places_by_series(trace: &[TraceEntry]) -> HashMap<RequestSeries, Vec<Place<'_>>> {
    let mut places: HashMap<_, Vec<_>> = HashMap::new();
    // A rule does not count the requests that one of the scenario's own rules has taken.
    for (index, entry) in trace.iter().enumerate().filter(|(_, entry)| !entry.starts_a_watch() && !entry.is_faulted) {
        for series in RequestSeries::all_matching(entry) {
            places.entry(series).or_default().push(Place { trace, index });
        }
    }
    places
}

/// Explains to the user why `runs` have no point.
pub fn why_none(runs: &[Vec<TraceEntry>]) -> String {
    let users: BTreeSet<String> =
        runs.iter().flatten().map(|entry| format!("{} ({})", entry.user, entry.program)).collect();
    if users.is_empty() {
        return "no controller sent a request after that step; try an earlier --from".into();
    }
    format!(
        "no request of the chosen clients occurred in every clean run. The users and their programs were: {}",
        Vec::from_iter(users).join(", ")
    )
}

fn points_of<'a>(series: &RequestSeries, by_run: &[Vec<Place<'a>>]) -> Vec<TracedPoint<'a>> {
    let point = |step: usize, nth: usize, runs: &[Vec<Place<'a>>]| {
        let places: Vec<Place> = runs.iter().map(|run| run[nth - 1]).collect();
        let is_worth_a_fault = places.iter().any(|place| !place.entry().is_write() || place.entry().has_changed);
        is_worth_a_fault
            .then(|| TracedPoint { point: FaultPoint { series: series.clone(), step: step + 1, nth }, places })
    };
    let steps: BTreeSet<usize> = by_run.iter().flatten().map(|place| place.entry().step).collect();
    let mut points = Vec::new();
    for &step in &steps {
        let in_step: Vec<Vec<Place>> =
            by_run.iter().map(|run| run.iter().copied().filter(|place| place.entry().step == step).collect()).collect();
        let in_all = in_step.iter().map(Vec::len).min().unwrap_or_default();
        points.extend((1..=in_all).filter_map(|nth| point(step, nth, &in_step)).take(MAX_POINTS_OF_SERIES_IN_STEP));
    }
    // A request that races with the start of a step falls into different steps. It is still the first of its series
    // when counted from the earliest of them.
    if points.is_empty() {
        points.extend(steps.first().and_then(|step| point(*step, 1, by_run)));
    }
    points
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::trace::trace_of as run;

    fn discovered(runs: &[Vec<TraceEntry>], clients: &Clients) -> Vec<FaultPoint> {
        discover(runs, &StableNames::of(runs), clients).points.into_iter().map(|one| one.point).collect()
    }

    fn points(runs: &[Vec<TraceEntry>], client: Option<&str>) -> Vec<String> {
        let line = |FaultPoint { series, step, nth }| {
            format!("{step} {} {} {} #{nth}", series.client_regex(), series.verb, series.name.as_deref().unwrap_or("*"))
        };
        let clients = Clients { user: client.map(|client| Regex::new(client).unwrap()), program: None };
        discovered(runs, &clients).into_iter().map(line).collect()
    }

    #[test]
    fn a_point_recurs_and_a_write_has_to_change_something() {
        let both =
            ["1 a patch pods x", "1 a patch pods x !", "1 a watch pods x", "2 a patch pods x !", "2 b get pods x"];
        let runs = [run(&[&both[..], &["2 b get pods x", "2 b list pods x"]].concat()), run(&both)];
        assert_eq!(points(&runs, None), ["1 ^a$ patch x #2", "2 ^a$ patch x #1", "2 ^b$ get x #1"]);
        assert_eq!(points(&runs, Some("b")), ["2 ^b$ get x #1"]);
        assert_eq!(discover(&runs, &StableNames::of(&runs), &Clients::default()).unstable_series, 1);
    }

    #[test]
    fn a_random_name_becomes_a_wildcard_that_also_counts_other_names() {
        let runs = [1, 2].map(|n| run(&[&format!("1 agent:{n} get pods x"), &format!("1 agent:{n} get pods y{n}")]));
        assert_eq!(points(&runs, None), ["1 ^agent: get x #1", "1 ^agent: get * #2"]);
    }

    #[test]
    fn programs_that_share_a_user_are_counted_apart() {
        let lines = ["1 a/one get pods x", "1 a/two get pods x", "1 b/one get pods x"];
        let points = discovered(&[run(&lines), run(&lines)], &Clients::default());
        let seen: Vec<_> = points.iter().map(|point| (point.series.program.as_deref(), point.nth)).collect();
        assert_eq!(seen, [(Some("one"), 1), (Some("two"), 1), (None, 1)]);
    }

    #[test]
    fn one_program_of_a_user_can_be_chosen() {
        let lines = ["1 a/one get pods x", "1 a/two get pods y", "1 b/one get pods z"];
        let points = discovered(&[run(&lines), run(&lines)], &Clients { user: None, program: Regex::new("^tw").ok() });
        let seen: Vec<_> =
            points.iter().map(|one| (one.series.program.as_deref(), one.series.name.as_deref())).collect();
        assert_eq!(seen, [(Some("two"), Some("y"))]);
        assert!(why_none(&[run(&lines)]).ends_with("a (one), a (two), b (one)"));
    }

    #[test]
    fn a_request_that_races_with_a_step_counts_from_the_earlier_one() {
        let runs = [run(&["3 a ADDED pods x"]), run(&["2 a ADDED pods x"])];
        assert_eq!(points(&runs, None), ["2 ^a$ watch x #1"]);
    }
}
