//! Finds the points at which a fault can be injected: the requests and watch events that occur in every clean run.

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::cluster::proxy::ProxiedRequest;

/// Without this limit, the requests of one polling client would fill the whole search.
const MAX_POINTS_OF_SERIES_IN_STEP: usize = 5;
const IGNORED_RESOURCES: [&str; 3] = ["", "leases", "events"];
/// CoreDNS and kind's storage provisioner belong to the cluster, and not to the system under test.
const CLUSTER_ADDON_USERS: [&str; 2] = [
    "system:serviceaccount:kube-system:coredns",
    "system:serviceaccount:local-path-storage:local-path-provisioner-service-account",
];

/// The requests that passed one cluster's proxy between the start of a step and the next step that changes anything.
pub struct JournalSegment {
    pub cluster: String,
    /// The index of the step in the user's scenario.
    pub step: usize,
    pub requests: Vec<ProxiedRequest>,
}

/// Similar requests of one client, as a proxy rule selects them. A name that differs between runs is `None`, which
/// matches any name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct RequestSeries {
    pub cluster: String,
    /// A username, or a prefix of usernames if it ends in `:`.
    pub client: String,
    /// Set only if several programs share the username.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// For `watch`, the series consists of the watch's events.
    pub verb: String,
    pub resource: String,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

/// The `nth` request or event of a series. A trial's ID is a hash of this struct's JSON.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct FaultPoint {
    #[serde(flatten)]
    pub series: RequestSeries,
    /// The step from whose start `nth` counts. Numbered from 1, unlike [`JournalSegment::step`].
    pub step: usize,
    pub nth: usize,
}

pub struct DiscoveredPoints {
    pub points: Vec<FaultPoint>,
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
    fn include(&self, ProxiedRequest { user, program, .. }: &ProxiedRequest) -> bool {
        let has_user =
            self.user.as_ref().map_or(!CLUSTER_ADDON_USERS.contains(&user.as_str()), |wanted| wanted.is_match(user));
        has_user && self.program.as_ref().is_none_or(|wanted| wanted.is_match(program))
    }
}

/// One request or event of a series, in one run.
#[derive(Clone, Copy)]
struct SeriesOccurrence {
    step: usize,
    has_changed: bool,
}

impl RequestSeries {
    /// Reviews and token requests use the verb `create`, but change nothing.
    pub fn is_write(&self) -> bool {
        let is_read_only = self.resource.ends_with("reviews") || self.resource.ends_with("/token");
        !is_read_only && !["get", "list", "watch"].contains(&self.verb.as_str())
    }

    pub fn client_regex(&self) -> String {
        format!("^{}{}", regex::escape(&self.client), if self.client.ends_with(':') { "" } else { "$" })
    }

    /// Every series whose rule would match `request`.
    fn all_matching(cluster: &str, request: &ProxiedRequest) -> IndexSet<Self> {
        let mut all = IndexSet::new();
        for client in [Some(request.user.clone()), username_prefix(&request.user)].into_iter().flatten() {
            for namespace in [non_empty(&request.namespace), None] {
                for name in [non_empty(&request.name), None] {
                    let one = Self {
                        client: client.clone(),
                        namespace: namespace.clone(),
                        name,
                        ..Self::of(cluster, request)
                    };
                    all.extend([Self { program: None, ..one.clone() }, one]);
                }
            }
        }
        all
    }

    fn of(
        cluster: &str,
        ProxiedRequest { user, program, verb, resource, namespace, name, .. }: &ProxiedRequest,
    ) -> Self {
        Self {
            cluster: cluster.into(),
            client: user.clone(),
            program: non_empty(program),
            verb: verb.clone(),
            resource: resource.clone(),
            namespace: non_empty(namespace),
            name: non_empty(name),
        }
    }

    /// Replaces each name that is not `stable` with a wildcard. Drops the program unless the username is `shared`.
    fn with_wildcards(self, stable: &HashSet<&str>, shared: &HashSet<&str>) -> Self {
        let is_stable = |word: &String| stable.contains(word.as_str());
        let program = self.program.filter(|program| is_stable(program) && shared.contains(self.client.as_str()));
        let client =
            if is_stable(&self.client) { self.client } else { username_prefix(&self.client).unwrap_or(self.client) };
        Self { client, program, namespace: self.namespace.filter(is_stable), name: self.name.filter(is_stable), ..self }
    }
}

fn non_empty(word: &str) -> Option<String> {
    (!word.is_empty()).then(|| word.into())
}

/// The username up to its last `:`. An agent's username often ends in a random ID.
fn username_prefix(user: &str) -> Option<String> {
    user.rsplit_once(':').map(|(prefix, _)| format!("{prefix}:"))
}

fn relevant_requests(run: &[JournalSegment]) -> impl Iterator<Item = (&JournalSegment, &ProxiedRequest)> {
    let all = run.iter().flat_map(|segment| segment.requests.iter().map(move |request| (segment, request)));
    all.filter(|(_, request)| !IGNORED_RESOURCES.contains(&request.resource.as_str()))
}

/// The users, programs, namespaces and names that occur in every run.
fn stable_names(runs: &[Vec<JournalSegment>]) -> HashSet<&str> {
    let words = runs.iter().map(|run| {
        relevant_requests(run)
            .flat_map(|(_, request)| [&*request.user, &*request.program, &*request.namespace, &*request.name])
            .collect::<HashSet<&str>>()
    });
    words.reduce(|one, other| &one & &other).unwrap_or_default()
}

/// The usernames that several programs share. Those programs race, so a count over all their requests would select a
/// different request in each run.
fn shared_users(runs: &[Vec<JournalSegment>]) -> HashSet<&str> {
    let (mut first_programs, mut shared) = (HashMap::new(), HashSet::new());
    for (_, ProxiedRequest { user, program, .. }) in runs.iter().flat_map(|run| relevant_requests(run)) {
        if *first_programs.entry(user).or_insert(program) != program {
            shared.insert(user.as_str());
        }
    }
    shared
}

/// Finds the points that all `runs` have, in the order of the first run.
pub fn discover(runs: &[Vec<JournalSegment>], clients: &Clients) -> DiscoveredPoints {
    let (stable, shared) = (stable_names(runs), shared_users(runs));
    let mut by_series: IndexMap<RequestSeries, Vec<Vec<SeriesOccurrence>>> = IndexMap::new();
    for (segment, request) in
        runs.iter().flat_map(|run| relevant_requests(run)).filter(|(_, request)| clients.include(request))
    {
        by_series.entry(RequestSeries::of(&segment.cluster, request).with_wildcards(&stable, &shared)).or_default();
    }
    for run in runs {
        let mut occurrences: HashMap<RequestSeries, Vec<SeriesOccurrence>> = HashMap::new();
        for (segment, request) in relevant_requests(run) {
            for series in RequestSeries::all_matching(&segment.cluster, request) {
                occurrences
                    .entry(series)
                    .or_default()
                    .push(SeriesOccurrence { step: segment.step, has_changed: request.has_changed });
            }
        }
        for (series, by_run) in &mut by_series {
            by_run.push(occurrences.remove(series).unwrap_or_default());
        }
    }
    let mut discovered = DiscoveredPoints { points: Vec::new(), unstable_series: 0 };
    for (series, by_run) in by_series {
        if by_run.iter().any(Vec::is_empty) {
            discovered.unstable_series += 1;
        } else {
            discovered.points.extend(points_of(&series, &by_run));
        }
    }
    discovered
}

/// Explains to the user why `runs` have no point.
pub fn why_none(runs: &[Vec<JournalSegment>]) -> String {
    let all = runs.iter().flat_map(|run| relevant_requests(run));
    let users: BTreeSet<String> = all.map(|(_, request)| format!("{} ({})", request.user, request.program)).collect();
    if users.is_empty() {
        return "no controller sent a request after that step; try an earlier --from".into();
    }
    format!(
        "no request of the chosen clients occurred in every clean run. The users and their programs were: {}",
        Vec::from_iter(users).join(", ")
    )
}

fn points_of(series: &RequestSeries, by_run: &[Vec<SeriesOccurrence>]) -> Vec<FaultPoint> {
    let is_worth_a_fault = |nth: usize, runs: &[Vec<SeriesOccurrence>]| {
        !series.is_write() || runs.iter().any(|run| run[nth - 1].has_changed)
    };
    let point = |step: usize, nth: usize| FaultPoint { series: series.clone(), step: step + 1, nth };
    let steps: BTreeSet<usize> = by_run.iter().flatten().map(|occurrence| occurrence.step).collect();
    let mut points = Vec::new();
    for &step in &steps {
        let in_step: Vec<Vec<SeriesOccurrence>> =
            by_run.iter().map(|run| run.iter().copied().filter(|one| one.step == step).collect()).collect();
        let in_all = in_step.iter().map(Vec::len).min().unwrap_or_default();
        let kept = (1..=in_all).filter(|nth| is_worth_a_fault(*nth, &in_step)).take(MAX_POINTS_OF_SERIES_IN_STEP);
        points.extend(kept.map(|nth| point(step, nth)));
    }
    // A request that races with the start of a step falls into different steps. It is still the first of its series
    // when counted from the earliest of them.
    if points.is_empty() && is_worth_a_fault(1, by_run) {
        points.extend(steps.first().map(|step| point(*step, 1)));
    }
    points
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is `STEP USER[/PROGRAM] VERB RESOURCE NAME`, with `!` after a write that has changed something.
    fn run(lines: &[&str]) -> Vec<JournalSegment> {
        let segment = |line: &&str| {
            let words: Vec<String> = line.split(' ').map(Into::into).collect();
            let [step, user, verb, resource, name] = words[..5].to_vec().try_into().unwrap();
            let has_changed = words.len() > 5;
            let (user, program) = user.split_once('/').unwrap_or((&user, "main"));
            let (user, program) = (user.into(), program.into());
            let requests = vec![ProxiedRequest {
                user,
                program,
                verb,
                resource,
                namespace: String::new(),
                name,
                status: 200,
                has_changed,
            }];
            JournalSegment { cluster: "hub".into(), step: step.parse::<usize>().unwrap() - 1, requests }
        };
        lines.iter().map(segment).collect()
    }

    fn points(runs: &[Vec<JournalSegment>], client: Option<&str>) -> Vec<String> {
        let line = |FaultPoint { series, step, nth }| {
            format!("{step} {} {} {} #{nth}", series.client_regex(), series.verb, series.name.as_deref().unwrap_or("*"))
        };
        let clients = Clients { user: client.map(|client| Regex::new(client).unwrap()), program: None };
        discover(runs, &clients).points.into_iter().map(line).collect()
    }

    #[test]
    fn a_point_recurs_and_a_write_has_to_change_something() {
        let both =
            ["1 a patch pods x", "1 a patch pods x !", "1 a update leases x !", "2 a patch pods x !", "2 b get pods x"];
        let runs = [run(&[&both[..], &["2 b get pods x", "2 b list pods x"]].concat()), run(&both)];
        assert_eq!(points(&runs, None), ["1 ^a$ patch x #2", "2 ^a$ patch x #1", "2 ^b$ get x #1"]);
        assert_eq!(points(&runs, Some("b")), ["2 ^b$ get x #1"]);
        assert_eq!(discover(&runs, &Clients::default()).unstable_series, 1);
    }

    #[test]
    fn a_random_name_becomes_a_wildcard_that_also_counts_other_names() {
        let runs = [1, 2].map(|n| run(&[&format!("1 agent:{n} get pods x"), &format!("1 agent:{n} get pods y{n}")]));
        assert_eq!(points(&runs, None), ["1 ^agent: get x #1", "1 ^agent: get * #1", "1 ^agent: get * #2"]);
    }

    #[test]
    fn programs_that_share_a_user_are_counted_apart() {
        let lines = ["1 a/one get pods x", "1 a/two get pods x", "1 b/one get pods x"];
        let points = discover(&[run(&lines), run(&lines)], &Clients::default()).points;
        let seen: Vec<_> = points.iter().map(|point| (point.series.program.as_deref(), point.nth)).collect();
        assert_eq!(seen, [(Some("one"), 1), (Some("two"), 1), (None, 1)]);
    }

    #[test]
    fn one_program_of_a_user_can_be_chosen() {
        let lines = ["1 a/one get pods x", "1 a/two get pods y", "1 b/one get pods z"];
        let clients = Clients { user: None, program: Regex::new("^tw").ok() };
        let points = discover(&[run(&lines), run(&lines)], &clients).points;
        let seen: Vec<_> =
            points.iter().map(|one| (one.series.program.as_deref(), one.series.name.as_deref())).collect();
        assert_eq!(seen, [(Some("two"), Some("y"))]);
        assert!(why_none(&[run(&lines)]).ends_with("a (one), a (two), b (one)"));
    }

    #[test]
    fn a_request_that_races_with_a_step_counts_from_the_earlier_one() {
        let runs = [run(&["3 a watch pods x"]), run(&["2 a watch pods x"])];
        assert_eq!(points(&runs, None), ["2 ^a$ watch x #1"]);
    }
}
