//! Defines the trace of a run, which is the journals of all its proxies in the order of time, and the series by which
//! requests are matched across runs.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::proxy::ProxiedRequest;

const IGNORED_RESOURCES: [&str; 3] = ["", "leases", "events"];

/// A request or a watch event.
#[derive(Clone, Debug)]
pub struct TraceEntry {
    /// The cluster whose API server was called.
    pub cluster: String,
    /// The cluster in which the client runs.
    pub runs_on: String,
    /// The index in the user's scenario of the step from whose start this entry is counted.
    pub step: usize,
    pub request: ProxiedRequest,
}

impl std::ops::Deref for TraceEntry {
    type Target = ProxiedRequest;

    fn deref(&self) -> &ProxiedRequest {
        &self.request
    }
}

impl TraceEntry {
    /// Discovery, Leases and Events have no effect on the state that a search compares.
    pub fn is_relevant(&self) -> bool {
        !IGNORED_RESOURCES.contains(&self.resource.as_str())
    }

    /// Reviews and token requests use the verb `create`, but change nothing.
    pub fn is_write(&self) -> bool {
        let is_read_only = self.resource.ends_with("reviews") || self.resource.ends_with("/token");
        !is_read_only && !["get", "list", "watch"].contains(&self.verb.as_str())
    }

    pub fn is_change(&self) -> bool {
        self.is_write() && self.has_changed
    }

    pub fn is_deletion(&self) -> bool {
        self.verb == "delete" && self.has_changed || self.event.as_deref() == Some("DELETED")
    }

    pub fn starts_a_watch(&self) -> bool {
        self.verb == "watch" && self.event.is_none()
    }

    /// `namespace/name`, or only the name of a cluster-scoped object.
    pub fn object(&self) -> String {
        format!("{}/{}", self.namespace, self.name).trim_start_matches('/').into()
    }

    pub fn has_client_of(&self, other: &Self) -> bool {
        (&self.cluster, &self.user, &self.program) == (&other.cluster, &other.user, &other.program)
    }

    /// An agent has a different user on each cluster that it calls, so there only its program and its place are known.
    pub fn may_share_a_process_with(&self, other: &Self) -> bool {
        self.process() == other.process() && (self.cluster != other.cluster || self.user == other.user)
    }

    pub fn process(&self) -> Process {
        Process { runs_on: self.runs_on.clone(), program: self.program.clone() }
    }
}

/// What is known about a client's process whichever cluster it calls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    pub runs_on: String,
    pub program: String,
}

/// Similar requests of one client, as a proxy rule selects them. A name that differs between runs is `None`, which
/// matches any name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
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

impl RequestSeries {
    pub fn client_regex(&self) -> String {
        format!("^{}{}", regex::escape(&self.client), if self.client.ends_with(':') { "" } else { "$" })
    }

    /// The keys by which both an `inject` rule and a `requests` check select this series.
    pub fn selectors(&self) -> Value {
        let mut keys = json!({"client": self.client_regex(), "verb": self.verb, "resource": self.resource});
        for (key, value) in [("program", &self.program), ("namespace", &self.namespace), ("name", &self.name)] {
            if let Some(value) = value {
                keys[key] = value.as_str().into();
            }
        }
        keys
    }

    /// The client as users read it.
    pub fn client_label(&self) -> String {
        let wildcard = if self.client.ends_with(':') { "*" } else { "" };
        let program = self.program.as_ref().map(|program| format!(" ({program})")).unwrap_or_default();
        format!("{}{wildcard}{program}", self.client)
    }

    /// Such as `configmaps default/*`.
    pub fn object_label(&self) -> String {
        let parts = [self.namespace.as_deref(), self.name.as_deref().or(Some("*"))];
        format!("{} {}", self.resource, Vec::from_iter(parts.into_iter().flatten()).join("/"))
    }

    pub fn has_client_of(&self, other: &Self) -> bool {
        (&self.cluster, &self.client, &self.program) == (&other.cluster, &other.client, &other.program)
    }

    /// Every series whose rule would match `entry`.
    pub fn all_matching(entry: &TraceEntry) -> IndexSet<Self> {
        let mut all = IndexSet::new();
        for client in [Some(entry.user.clone()), username_prefix(&entry.user)].into_iter().flatten() {
            for namespace in [non_empty(&entry.namespace), None] {
                for name in [non_empty(&entry.name), None] {
                    let one = Self { client: client.clone(), namespace: namespace.clone(), name, ..Self::of(entry) };
                    all.extend([Self { program: None, ..one.clone() }, one]);
                }
            }
        }
        all
    }

    fn of(TraceEntry { cluster, request, .. }: &TraceEntry) -> Self {
        Self {
            cluster: cluster.clone(),
            client: request.user.clone(),
            program: non_empty(&request.program),
            verb: request.verb.clone(),
            resource: request.resource.clone(),
            namespace: non_empty(&request.namespace),
            name: non_empty(&request.name),
        }
    }
}

/// The names that are the same in all clean runs.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StableNames {
    /// Users, programs, namespaces and names.
    names: BTreeSet<String>,
    /// The usernames that several programs share. Those programs race, so a count over all their requests would select
    /// a different request in each run.
    shared_users: BTreeSet<String>,
}

impl StableNames {
    pub fn of(runs: &[Vec<TraceEntry>]) -> Self {
        let words =
            |entry: &TraceEntry| [&entry.user, &entry.program, &entry.namespace, &entry.name].map(String::clone);
        let by_run = runs.iter().map(|run| BTreeSet::from_iter(run.iter().flat_map(words)));
        let (mut first_programs, mut shared_users) = (HashMap::new(), BTreeSet::new());
        for entry in runs.iter().flatten() {
            if *first_programs.entry(&entry.user).or_insert(&entry.program) != &entry.program {
                shared_users.insert(entry.user.clone());
            }
        }
        Self { names: by_run.reduce(|one, other| &one & &other).unwrap_or_default(), shared_users }
    }

    /// The series of `entry`, with a wildcard for each name that is not stable.
    pub fn series_of(&self, entry: &TraceEntry) -> RequestSeries {
        let RequestSeries { cluster, client, program, verb, resource, namespace, name } = RequestSeries::of(entry);
        let is_stable = |word: &String| self.names.contains(word);
        let program = program.filter(|program| is_stable(program) && self.shared_users.contains(&client));
        let client = if is_stable(&client) { client } else { username_prefix(&client).unwrap_or(client) };
        let (namespace, name) = (namespace.filter(is_stable), name.filter(is_stable));
        RequestSeries { cluster, client, program, verb, resource, namespace, name }
    }
}

fn non_empty(word: &str) -> Option<String> {
    (!word.is_empty()).then(|| word.into())
}

/// The username up to its last `:`. An agent's username often ends in a random ID.
fn username_prefix(user: &str) -> Option<String> {
    user.rsplit_once(':').map(|(prefix, _)| format!("{prefix}:"))
}

/// Parses a trace for a test. Each line is `STEP USER[/PROGRAM] VERB RESOURCE NAME`, where the verb may be an event's
/// type. Then come, in any order: `!` for a change, `@SECONDS`, `on:CLUSTER`, a status, `rv` for a precondition and
/// `cached` for a client that accepts stale lists. By default an entry comes 10 ms after the previous one.
#[cfg(test)]
pub fn trace_of(lines: &[&str]) -> Vec<TraceEntry> {
    let mut time = 0.0;
    let entry = |line: &&str| {
        let words: Vec<&str> = line.split(' ').collect();
        let (&[step, user, verb, resource, name], flags) = words.split_first_chunk().unwrap();
        let after = |prefix: &str| flags.iter().find_map(|flag| flag.strip_prefix(prefix));
        time = after("@").map_or(time + 0.01, |time| time.parse().unwrap());
        let (user, program) = user.split_once('/').unwrap_or((user, user.split(':').next().unwrap()));
        let event = verb.starts_with(char::is_uppercase).then(|| verb.to_owned());
        let request = ProxiedRequest {
            time,
            user: user.into(),
            program: program.into(),
            verb: if event.is_some() { "watch" } else { verb }.into(),
            resource: resource.into(),
            name: name.into(),
            status: flags.iter().find_map(|flag| flag.parse().ok()).unwrap_or(200),
            event,
            has_changed: flags.contains(&"!"),
            has_precondition: flags.contains(&"rv"),
            accepts_stale_lists: flags.contains(&"cached"),
            ..Default::default()
        };
        let (cluster, step) = (after("on:").unwrap_or("hub").into(), step.parse::<usize>().unwrap() - 1);
        TraceEntry { cluster, runs_on: "hub".into(), step, request }
    };
    lines.iter().map(entry).collect()
}
