//! The places for a fault: the requests and events that come in every clean run.

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::cluster::proxy::ProxiedRequest;

/// A client that polls would fill the search by itself.
const MAX_POINTS_OF_SERIES_IN_STEP: usize = 5;
const IGNORED_RESOURCES: [&str; 3] = ["", "leases", "events"];
const CLUSTERS_OWN_USERS: &str = "system:serviceaccount:kube-system:coredns";

/// What has passed one cluster's proxy from the start of a step, up to the next step that changes anything.
pub struct Segment {
    pub cluster: String,
    /// Its index in the scenario.
    pub step: usize,
    pub passages: Vec<ProxiedRequest>,
}

/// Like requests of one client, as a rule selects them. What differs between runs is left open.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Series {
    pub cluster: String,
    /// A user's name, or its start if that ends in `:`.
    pub client: String,
    /// Only where the user has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// `watch` stands for the events of one.
    pub verb: String,
    pub resource: String,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Point {
    #[serde(flatten)]
    pub series: Series,
    /// The number of the step from whose start `nth` counts.
    pub step: usize,
    pub nth: usize,
}

pub struct Learned {
    pub points: Vec<Point>,
    /// How many series some clean run did not have.
    pub unsteady: usize,
}

/// Whose requests get faults.
#[derive(Default)]
pub struct Clients {
    pub user: Option<Regex>,
    pub program: Option<Regex>,
}

impl Clients {
    fn have(&self, ProxiedRequest { user, program, .. }: &ProxiedRequest) -> bool {
        let has_user = self.user.as_ref().map_or(user != CLUSTERS_OWN_USERS, |wanted| wanted.is_match(user));
        has_user && self.program.as_ref().is_none_or(|wanted| wanted.is_match(program))
    }
}

/// One of a series, in one run.
#[derive(Clone, Copy)]
struct Occurrence {
    step: usize,
    has_changed: bool,
}

impl Series {
    /// A review or a token is asked for with `create`, and changes nothing.
    pub fn is_write(&self) -> bool {
        let is_a_question = self.resource.ends_with("reviews") || self.resource.ends_with("/token");
        !is_a_question && !["get", "list", "watch"].contains(&self.verb.as_str())
    }

    pub fn client_regex(&self) -> String {
        format!("^{}{}", regex::escape(&self.client), if self.client.ends_with(':') { "" } else { "$" })
    }

    /// All whose rule would match `passage`.
    fn all_around(cluster: &str, passage: &ProxiedRequest) -> IndexSet<Self> {
        let mut all = IndexSet::new();
        for client in [Some(passage.user.clone()), stem_of(&passage.user)].into_iter().flatten() {
            for namespace in [given(&passage.namespace), None] {
                for name in [given(&passage.name), None] {
                    let one = Self {
                        client: client.clone(),
                        namespace: namespace.clone(),
                        name,
                        ..Self::of(cluster, passage)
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
            program: given(program),
            verb: verb.clone(),
            resource: resource.clone(),
            namespace: given(namespace),
            name: given(name),
        }
    }

    /// Leaves open what is not among the `steady` words, and the program of a user that is not `shared`.
    fn widened(self, steady: &HashSet<&str>, shared: &HashSet<&str>) -> Self {
        let is_steady = |word: &String| steady.contains(word.as_str());
        let program = self.program.filter(|program| is_steady(program) && shared.contains(self.client.as_str()));
        let client = if is_steady(&self.client) { self.client } else { stem_of(&self.client).unwrap_or(self.client) };
        Self { client, program, namespace: self.namespace.filter(is_steady), name: self.name.filter(is_steady), ..self }
    }
}

fn given(word: &str) -> Option<String> {
    (!word.is_empty()).then(|| word.into())
}

/// An agent's name tends to end in a random id.
fn stem_of(user: &str) -> Option<String> {
    user.rsplit_once(':').map(|(stem, _)| format!("{stem}:"))
}

fn passages(run: &[Segment]) -> impl Iterator<Item = (&Segment, &ProxiedRequest)> {
    let all = run.iter().flat_map(|segment| segment.passages.iter().map(move |passage| (segment, passage)));
    all.filter(|(_, passage)| !IGNORED_RESOURCES.contains(&passage.resource.as_str()))
}

/// The users, programs, namespaces and names that every run has.
fn steady_words(runs: &[Vec<Segment>]) -> HashSet<&str> {
    let words = runs.iter().map(|run| {
        passages(run)
            .flat_map(|(_, one)| [&*one.user, &*one.program, &*one.namespace, &*one.name])
            .collect::<HashSet<&str>>()
    });
    words.reduce(|one, other| &one & &other).unwrap_or_default()
}

/// The users under which several programs run. Their requests race, so one count over all would not recur.
fn shared_users(runs: &[Vec<Segment>]) -> HashSet<&str> {
    let (mut first_programs, mut shared) = (HashMap::new(), HashSet::new());
    for (_, ProxiedRequest { user, program, .. }) in runs.iter().flat_map(|run| passages(run)) {
        if *first_programs.entry(user).or_insert(program) != program {
            shared.insert(user.as_str());
        }
    }
    shared
}

/// In the order of the first run.
pub fn learn(runs: &[Vec<Segment>], clients: &Clients) -> Learned {
    let (steady, shared) = (steady_words(runs), shared_users(runs));
    let mut by_series: IndexMap<Series, Vec<Vec<Occurrence>>> = IndexMap::new();
    for (segment, passage) in runs.iter().flat_map(|run| passages(run)).filter(|(_, one)| clients.have(one)) {
        by_series.entry(Series::of(&segment.cluster, passage).widened(&steady, &shared)).or_default();
    }
    for run in runs {
        let mut occurrences: HashMap<Series, Vec<Occurrence>> = HashMap::new();
        for (segment, passage) in passages(run) {
            for series in Series::all_around(&segment.cluster, passage) {
                occurrences
                    .entry(series)
                    .or_default()
                    .push(Occurrence { step: segment.step, has_changed: passage.has_changed });
            }
        }
        for (series, by_run) in &mut by_series {
            by_run.push(occurrences.remove(series).unwrap_or_default());
        }
    }
    let mut learned = Learned { points: Vec::new(), unsteady: 0 };
    for (series, by_run) in by_series {
        if by_run.iter().any(Vec::is_empty) {
            learned.unsteady += 1;
        } else {
            learned.points.extend(points_of(&series, &by_run));
        }
    }
    learned
}

pub fn why_none(runs: &[Vec<Segment>]) -> String {
    let all = runs.iter().flat_map(|run| passages(run));
    let users: BTreeSet<String> = all.map(|(_, one)| format!("{} ({})", one.user, one.program)).collect();
    if users.is_empty() {
        return "no controller sent a request after that step; try an earlier --from".into();
    }
    format!(
        "no request of the chosen clients came in every clean run. The users and their programs were: {}",
        Vec::from_iter(users).join(", ")
    )
}

fn points_of(series: &Series, by_run: &[Vec<Occurrence>]) -> Vec<Point> {
    let matters =
        |nth: usize, runs: &[Vec<Occurrence>]| !series.is_write() || runs.iter().any(|run| run[nth - 1].has_changed);
    let point = |step: usize, nth: usize| Point { series: series.clone(), step: step + 1, nth };
    let steps: BTreeSet<usize> = by_run.iter().flatten().map(|occurrence| occurrence.step).collect();
    let mut points = Vec::new();
    for &step in &steps {
        let in_step: Vec<Vec<Occurrence>> =
            by_run.iter().map(|run| run.iter().copied().filter(|one| one.step == step).collect()).collect();
        let in_all = in_step.iter().map(Vec::len).min().unwrap_or_default();
        let kept = (1..=in_all).filter(|nth| matters(*nth, &in_step)).take(MAX_POINTS_OF_SERIES_IN_STEP);
        points.extend(kept.map(|nth| point(step, nth)));
    }
    // One that races with the start of a step is still the first from the step before.
    if points.is_empty() && matters(1, by_run) {
        points.extend(steps.first().map(|step| point(*step, 1)));
    }
    points
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is `STEP USER[/PROGRAM] VERB RESOURCE NAME`, with `!` after a write that has changed something.
    fn run(lines: &[&str]) -> Vec<Segment> {
        let segment = |line: &&str| {
            let words: Vec<String> = line.split(' ').map(Into::into).collect();
            let [step, user, verb, resource, name] = words[..5].to_vec().try_into().unwrap();
            let has_changed = words.len() > 5;
            let (user, program) = user.split_once('/').unwrap_or((&user, "main"));
            let (user, program) = (user.into(), program.into());
            let passages = vec![ProxiedRequest {
                user,
                program,
                verb,
                resource,
                namespace: String::new(),
                name,
                status: 200,
                has_changed,
            }];
            Segment { cluster: "hub".into(), step: step.parse::<usize>().unwrap() - 1, passages }
        };
        lines.iter().map(segment).collect()
    }

    fn points(runs: &[Vec<Segment>], client: Option<&str>) -> Vec<String> {
        let line = |Point { series, step, nth }| {
            format!("{step} {} {} {} #{nth}", series.client_regex(), series.verb, series.name.as_deref().unwrap_or("*"))
        };
        let clients = Clients { user: client.map(|client| Regex::new(client).unwrap()), program: None };
        learn(runs, &clients).points.into_iter().map(line).collect()
    }

    #[test]
    fn a_point_recurs_and_a_write_has_to_change_something() {
        let both =
            ["1 a patch pods x", "1 a patch pods x !", "1 a update leases x !", "2 a patch pods x !", "2 b get pods x"];
        let runs = [run(&[&both[..], &["2 b get pods x", "2 b list pods x"]].concat()), run(&both)];
        assert_eq!(points(&runs, None), ["1 ^a$ patch x #2", "2 ^a$ patch x #1", "2 ^b$ get x #1"]);
        assert_eq!(points(&runs, Some("b")), ["2 ^b$ get x #1"]);
        assert_eq!(learn(&runs, &Clients::default()).unsteady, 1);
    }

    #[test]
    fn a_random_name_is_left_open_and_then_counts_the_others_too() {
        let runs = [1, 2].map(|n| run(&[&format!("1 agent:{n} get pods x"), &format!("1 agent:{n} get pods y{n}")]));
        assert_eq!(points(&runs, None), ["1 ^agent: get x #1", "1 ^agent: get * #1", "1 ^agent: get * #2"]);
    }

    #[test]
    fn programs_that_share_a_user_are_counted_apart() {
        let lines = ["1 a/one get pods x", "1 a/two get pods x", "1 b/one get pods x"];
        let points = learn(&[run(&lines), run(&lines)], &Clients::default()).points;
        let seen: Vec<_> = points.iter().map(|point| (point.series.program.as_deref(), point.nth)).collect();
        assert_eq!(seen, [(Some("one"), 1), (Some("two"), 1), (None, 1)]);
    }

    #[test]
    fn one_program_of_a_user_can_be_chosen() {
        let lines = ["1 a/one get pods x", "1 a/two get pods y", "1 b/one get pods z"];
        let clients = Clients { user: None, program: Regex::new("^tw").ok() };
        let points = learn(&[run(&lines), run(&lines)], &clients).points;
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
