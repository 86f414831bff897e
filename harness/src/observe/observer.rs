//! What the checks of one run share: its clusters, its watches, the starts of its steps, and its doubts.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use futures::future::join_all;
use indexmap::IndexMap;
use serde_json::Value;
use tokio::time::Instant;

use super::counter::{Counter, Occasion};
use super::logs::{self, Followers, Start};
use super::monitor::Source;
use super::scope::Named;
use super::{Author, Monitor, NameScope, SharedBoard, Vantage, recorder};
use crate::env::Cluster;
use crate::error::{Error, Result};
use crate::host::lock;
use crate::spec::{Check, ClusterLog, Count, Form, LogQuery, Selection};
use crate::verdict::{Board, Census, Change, Doubt, Suspicion};

#[derive(Default)]
pub struct Observer {
    vantages: Mutex<IndexMap<String, Arc<Vantage>>>,
    watches: Mutex<Named<Watch>>,
    step_starts: Mutex<Named<Instant>>,
    followers: Mutex<Vec<Follower>>,
    census: Arc<Mutex<Census>>,
    suspicions: Mutex<Vec<Suspicion>>,
}

/// A log that is being followed, for as long as its scope lives.
struct Follower {
    cluster: String,
    counter: Weak<Counter>,
}

#[derive(Clone)]
struct Watch {
    name: String,
    counter: Arc<Counter>,
    /// `None` for a rule, which has no check.
    board: Option<SharedBoard>,
}

/// The leaves that listen to one source.
#[derive(Default)]
struct Audience {
    leaves: Vec<usize>,
    selections: Vec<Selection>,
    counts: Vec<Count>,
}

impl Audience {
    /// One for each different selection.
    fn by_selection(self) -> Vec<Self> {
        let mut parts: Vec<Self> = Vec::new();
        for (leaf, selection) in self.leaves.into_iter().zip(self.selections) {
            match parts.iter_mut().find(|part| part.selections[0] == selection) {
                Some(part) => part.leaves.push(leaf),
                None => parts.push(Self { leaves: vec![leaf], selections: vec![selection], counts: Vec::new() }),
            }
        }
        parts
    }
}

impl Observer {
    pub fn add(&self, cluster: &Arc<Cluster>) -> Arc<Vantage> {
        let vantage = Arc::new(Vantage::new(cluster.clone()));
        lock(&self.vantages).insert(cluster.name.clone(), vantage.clone());
        vantage
    }

    pub fn vantage(&self, cluster: &str) -> Result<Arc<Vantage>> {
        lock(&self.vantages).get(cluster).cloned().ok_or_else(|| missing(cluster))
    }

    pub fn vantages(&self) -> Vec<Arc<Vantage>> {
        lock(&self.vantages).values().cloned().collect()
    }

    /// Notes that the step `name` starts now, and follows the logs that will be counted from there.
    pub async fn mark(&self, name: &str, logs: Vec<ClusterLog>, author: Author<'_>) {
        let now = Instant::now();
        lock(&self.step_starts).insert(name, author, now);
        let mut started = Vec::new();
        for ClusterLog { cluster, query } in logs {
            if let Ok(vantage) = self.vantage(&cluster) {
                started.push(self.follow(vantage, &query, Start::Now(now), author.scope.followers()));
            }
        }
        // The step must not remove a pod before its log is open.
        join_all(started.iter().map(|counter| counter.catch_up(Occasion::Check))).await;
    }

    /// For a step that an earlier run has played.
    pub fn mark_past(&self, name: &str, start: Instant, author: Author<'_>) {
        lock(&self.step_starts).insert(name, author, start);
    }

    fn follow(&self, vantage: Arc<Vantage>, query: &LogQuery, start: Start, followers: &Followers) -> Arc<Counter> {
        let cluster = vantage.cluster.name.clone();
        followers.get_or_start(&cluster, query, start.instant(), || {
            let counter = logs::follow(vantage, query.clone(), start);
            let mut all = lock(&self.followers);
            all.retain(|follower| follower.counter.strong_count() > 0);
            all.push(Follower { cluster: cluster.clone(), counter: Arc::downgrade(&counter) });
            counter
        })
    }

    /// Reads all that there is to read, before a fault takes the cluster's API server down.
    pub async fn before_shutdown(&self, cluster: &str) {
        let mut counters = Vec::new();
        for follower in lock(&self.followers).iter().filter(|follower| follower.cluster == cluster) {
            counters.extend(follower.counter.upgrade());
        }
        counters.extend(lock(&self.watches).values().map(|watch| watch.counter.clone()));
        join_all(counters.iter().map(|counter| counter.catch_up(Occasion::Shutdown))).await;
    }

    pub fn monitor(&self, checks: &[Check], scope: &NameScope) -> Result<Monitor> {
        let board = Board::new(checks);
        let mut audiences: IndexMap<String, (&Check, Audience)> = IndexMap::new();
        for (index, leaf) in board.leaves().enumerate() {
            let (_, audience) = audiences.entry(subject(leaf)).or_insert((leaf, Audience::default()));
            audience.leaves.push(index);
            match leaf {
                Check::Seen { count, .. } => audience.counts.push(*count),
                Check::On { form, .. } => match &**form {
                    Form::Log { count, .. } => audience.counts.push(*count),
                    Form::Objects { partial, .. } | Form::Every { partial, .. } => {
                        audience.selections.push(Selection::of(partial));
                    }
                },
                Check::Any(_) | Check::All(_) => {}
            }
        }
        let mut sources = Vec::new();
        for (leaf, audience) in audiences.into_values() {
            sources.extend(self.source(leaf, audience, scope)?);
        }
        Ok(Monitor::new(board, sources))
    }

    fn source(&self, leaf: &Check, audience: Audience, scope: &NameScope) -> Result<Option<Source>> {
        let counter = match (leaf, leaf.log_query()) {
            (Check::Seen { watch, .. }, _) => {
                lock(&self.watches).get(watch, scope).ok_or_else(|| missing(watch))?.counter.clone()
            }
            (Check::On { cluster, .. }, Some(query)) => match &query.since {
                Some(step) => {
                    let since = *lock(&self.step_starts).get(step, scope).ok_or_else(|| missing(step))?;
                    self.follow(self.vantage(cluster)?, query, Start::Past(since), scope.followers())
                }
                None => self.follow(self.vantage(cluster)?, query, Start::Now(Instant::now()), &Followers::default()),
            },
            (Check::On { cluster, .. }, None) => {
                return Ok(Some(objects_source(self.vantage(cluster)?, self.census.clone(), audience)));
            }
            (Check::Any(_) | Check::All(_), _) => return Ok(None),
        };
        Ok(Some(counter.source(audience.leaves, &audience.counts)))
    }

    /// Starts a `watch`. The future that it returns ends with the watch's error, if it ever has one.
    pub async fn watch(
        &self,
        name: &str,
        author: Author<'_>,
        monitor: Monitor,
        earlier_count: Option<usize>,
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        let board = Some(monitor.board.clone());
        let counter = recorder::record(monitor, earlier_count).await?;
        let (mut tally, name) = (counter.tally.clone(), name.to_owned());
        lock(&self.watches).insert(&name, author, Watch { name: name.clone(), counter, board });
        Ok(async move {
            // A watch that another has replaced ends without an error.
            let Ok(ended) = tally.wait_for(|tally| tally.error.is_some()).await else { return Ok(()) };
            Err(Error::Failed(format!("watch `{name}`: {}", ended.error.as_deref().unwrap_or_default())))
        })
    }

    /// Lets `seen` read the firings of a rule.
    pub fn watch_rule(&self, name: &str, author: Author<'_>, counter: Arc<Counter>) {
        lock(&self.watches).insert(name, author, Watch { name: name.into(), counter, board: None });
    }

    /// By name. Of two watches with one name, the lower.
    pub fn watch_counts(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for watch in lock(&self.watches).values() {
            let count = watch.counter.tally.borrow().count;
            let lowest = counts.entry(watch.name.clone()).or_insert(count);
            *lowest = count.min(*lowest);
        }
        counts
    }

    /// A function that notes an object as one that `cluster` has had.
    pub fn census_taker(&self, cluster: &str) -> impl Fn(&Value) + Send + use<> {
        let (census, cluster) = (self.census.clone(), cluster.to_owned());
        move |object| lock(&census).note(&cluster, object)
    }

    /// Keeps the doubts that `find` has about a pass until the run ends, since a later step may clear them.
    pub fn suspect(&self, find: impl FnOnce(&Census) -> Vec<Suspicion>) {
        let found = find(&lock(&self.census));
        lock(&self.suspicions).extend(found);
    }

    /// Brings every watch to its end. Returns the warnings that are left.
    pub async fn conclude(&self) -> Result<Vec<String>> {
        // One with no board is a rule's, and the runner ends that.
        let watches: Vec<Watch> = lock(&self.watches).values().filter(|watch| watch.board.is_some()).cloned().collect();
        join_all(watches.iter().map(|watch| watch.counter.catch_up(Occasion::Check))).await;
        let mut warnings = Vec::new();
        for watch in watches {
            let (name, Some(board)) = (&watch.name, &watch.board) else { continue };
            let (tally, board) = (watch.counter.tally.borrow().clone(), lock(board));
            if let Some(cause) = tally.error.or(board.misfit()) {
                return Err(Error::Failed(format!("watch `{name}`: {cause}")));
            }
            match tally.doubt {
                _ if tally.count > 0 => {}
                Some(Doubt::NotYet(cause)) => warnings.push(format!("watch `{name}` could never fire: {cause}")),
                _ => self.suspect(|census| board.suspicions(0, census)),
            }
        }
        warnings.extend(self.doubts());
        Ok(warnings)
    }

    /// A warning for each suspicion that nothing has cleared so far.
    pub fn doubts(&self) -> Vec<String> {
        let census = lock(&self.census);
        lock(&self.suspicions).iter().filter_map(|suspicion| census.warning(suspicion)).collect()
    }
}

fn missing(name: &str) -> Error {
    Error::Failed(format!("there is no `{name}` at this point"))
}

/// Leaves with the same subject share a source.
fn subject(leaf: &Check) -> String {
    match leaf {
        Check::On { cluster, form } => match &**form {
            Form::Log { query, .. } => logs::subject(cluster, query),
            Form::Objects { partial, .. } | Form::Every { partial, .. } => {
                format!("objects {cluster} {} {}", partial.api_version(), partial.kind())
            }
        },
        other => other.to_string(),
    }
}

/// One feed for all leaves on a kind, so that they see one sequence of events.
fn objects_source(vantage: Arc<Vantage>, census: Arc<Mutex<Census>>, audience: Audience) -> Source {
    let mut widest = audience.selections[0].clone();
    for selection in &audience.selections {
        widest.widen(selection);
    }
    let is_wider = audience.selections.iter().any(|selection| *selection != widest);
    let (cluster, noted) = (vantage.cluster.name.clone(), census.clone());
    let overhear = move |change: &Change| {
        for object in change.objects() {
            lock(&noted).note(&cluster, object);
        }
    };
    let mut source = Source::of_feed(audience.leaves.clone(), vantage.feed(widest), overhear);
    if is_wider {
        source.narrower = Some(Box::new(move || {
            audience
                .by_selection()
                .into_iter()
                .map(|part| objects_source(vantage.clone(), census.clone(), part))
                .collect()
        }));
    }
    source
}
