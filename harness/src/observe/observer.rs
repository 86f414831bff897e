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
use super::{Author, Monitor, NameScope, Recovery, SharedBoard, Vantage, close_objects, recorder};
use crate::env::Cluster;
use crate::error::{Error, Result};
use crate::host::lock;
use crate::spec::{Check, ClusterLog, Count, Form, LogQuery, Selection};
use crate::verdict::{Board, Census, Change, Claim, Doubt, Suspicion, Tracking};

#[derive(Default)]
pub struct Observer {
    vantages: Mutex<IndexMap<String, Arc<Vantage>>>,
    watches: Mutex<Named<Watch>>,
    step_starts: Mutex<Named<Instant>>,
    followers: Mutex<Vec<Follower>>,
    census: Arc<Mutex<Census>>,
    /// Those that a later step may still clear.
    suspicions: Mutex<Vec<(CheckOrigin, Suspicion)>>,
}

/// Where a check is written.
#[derive(Clone)]
pub struct CheckOrigin {
    /// The number of the scenario's own step that it is, or is in.
    pub step: usize,
    /// `file:line`.
    pub place: String,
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
    /// `None` if nothing doubts it: it is a stack's, or it has `asWritten`.
    origin: Option<CheckOrigin>,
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

    pub fn monitor(&self, checks: &[Check], scope: &NameScope, recovery: Recovery) -> Result<Monitor> {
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
            sources.extend(self.source(leaf, audience, scope, recovery)?);
        }
        Ok(Monitor::new(board, sources))
    }

    fn source(
        &self,
        leaf: &Check,
        audience: Audience,
        scope: &NameScope,
        recovery: Recovery,
    ) -> Result<Option<Source>> {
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
                return Ok(Some(objects_source(self.vantage(cluster)?, self.census.clone(), audience, recovery)));
            }
            (Check::Any(_) | Check::All(_), _) => return Ok(None),
        };
        Ok(Some(counter.source(audience.leaves, &audience.counts)))
    }

    /// From now on, `monitor` notes the objects and the values that its checks just miss.
    pub async fn track_near_misses(&self, monitor: &mut Monitor, tracking: Tracking) -> Result<()> {
        let selections = {
            let mut board = lock(&monitor.board);
            board.track_near_misses(tracking);
            board.unproven_selections(&lock(&self.census))
        };
        let mut searches = Vec::new();
        for (cluster, selection) in selections {
            let (vantage, board) = (self.vantage(&cluster)?, monitor.board.clone());
            searches.push(close_objects::watch(vantage, selection, board));
        }
        monitor.searches = join_all(searches).await;
        Ok(())
    }

    /// Starts a `watch`. The future that it returns ends with the watch's error, if it ever has one.
    pub async fn watch(
        &self,
        name: &str,
        author: Author<'_>,
        monitor: Monitor,
        origin: Option<CheckOrigin>,
        earlier_count: Option<usize>,
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        let board = Some(monitor.board.clone());
        let counter = recorder::record(monitor, earlier_count).await?;
        let (mut tally, name) = (counter.tally.clone(), name.to_owned());
        lock(&self.watches).insert(&name, author, Watch { name: name.clone(), counter, board, origin });
        Ok(async move {
            // A watch that another has replaced ends without an error.
            let Ok(ended) = tally.wait_for(|tally| tally.error.is_some()).await else { return Ok(()) };
            ended.error.clone().map_or(Ok(()), |error| Err(error.within(format!("watch `{name}`"))))
        })
    }

    /// Lets `seen` read the firings of a rule.
    pub fn watch_rule(&self, name: &str, author: Author<'_>, counter: Arc<Counter>) {
        lock(&self.watches).insert(name, author, Watch { name: name.into(), counter, board: None, origin: None });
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

    /// Fails on a suspicion that `find` has about a result. Those that a later step may clear are kept for the end of the run.
    pub fn suspect(
        &self,
        origin: &CheckOrigin,
        board: &SharedBoard,
        find: impl FnOnce(&Board, &Census) -> Vec<Suspicion>,
    ) -> Result<()> {
        let (board, census) = (lock(board), lock(&self.census));
        let found = find(&board, &census);
        if let Some(message) = found.iter().find(|one| !one.can_be_cleared()).and_then(|one| one.message(&census)) {
            return Err(Error::Inconclusive(message));
        }
        lock(&self.suspicions).extend(found.into_iter().map(|suspicion| (origin.clone(), suspicion)));
        Ok(())
    }

    /// The message for a typo that may be why the only check of `board` has failed.
    pub fn typo_in(&self, board: &SharedBoard, claim: Claim) -> Option<String> {
        let (board, census) = (lock(board), lock(&self.census));
        board.suspicions(0, &census, claim).first()?.message(&census)
    }

    /// Brings every watch to its end. Fails if a check is still doubtful.
    pub async fn conclude(&self) -> Result<()> {
        // One with no board is a rule's, and the runner ends that.
        let watches: Vec<Watch> = lock(&self.watches).values().filter(|watch| watch.board.is_some()).cloned().collect();
        join_all(watches.iter().map(|watch| watch.counter.catch_up(Occasion::Check))).await;
        for watch in watches {
            self.conclude_watch(&watch).map_err(|error| error.within(format!("watch `{}`", watch.name)))?;
        }
        self.check_doubts()
    }

    fn conclude_watch(&self, Watch { counter, board, origin, .. }: &Watch) -> Result<()> {
        let (tally, Some(board)) = (counter.tally.borrow().clone(), board) else { return Ok(()) };
        if let Some(error) = tally.error.or(lock(board).misfit().map(Error::Input)) {
            return Err(error);
        }
        match (origin, tally.doubt) {
            (None, _) => Ok(()),
            (Some(_), Some(Doubt::NotYet(cause))) if tally.count == 0 => Err(Error::Inconclusive(format!(
                "it could never fire: {cause}\nIf the watch is meant as it is, add `asWritten: true` to it"
            ))),
            (Some(origin), _) => {
                self.suspect(origin, board, |board, census| board.suspicions(0, census, Claim::Throughout))
            }
        }
    }

    /// Fails on the first suspicion that nothing has cleared so far.
    pub fn check_doubts(&self) -> Result<()> {
        match self.doubts().into_iter().next() {
            Some((origin, message)) => Err(Error::Inconclusive(format!("{}: {message}", origin.place))),
            None => Ok(()),
        }
    }

    /// The same, and forgets them all.
    pub fn take_doubts(&self) -> Result<()> {
        let result = self.check_doubts();
        lock(&self.suspicions).clear();
        result
    }

    /// The message for each suspicion that nothing has cleared so far.
    pub fn doubts(&self) -> Vec<(CheckOrigin, String)> {
        let census = lock(&self.census);
        lock(&self.suspicions)
            .iter()
            .filter_map(|(origin, one)| Some((origin.clone(), one.message(&census)?)))
            .collect()
    }
}

fn missing(name: &str) -> Error {
    Error::Input(format!("there is no `{name}` at this point"))
}

/// Leaves with the same subject share a source.
fn subject(leaf: &Check) -> String {
    match leaf {
        Check::On { cluster, form, .. } => match &**form {
            Form::Log { query, .. } => logs::subject(cluster, query),
            Form::Objects { partial, .. } | Form::Every { partial, .. } => {
                format!("objects {cluster} {} {}", partial.api_version(), partial.kind())
            }
        },
        other => other.to_string(),
    }
}

/// One feed for all leaves on a kind, so that they see one sequence of events.
fn objects_source(vantage: Arc<Vantage>, census: Arc<Mutex<Census>>, audience: Audience, recovery: Recovery) -> Source {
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
    let mut source = Source::of_feed(audience.leaves.clone(), vantage.feed(widest, recovery), overhear);
    if is_wider {
        source.narrower = Some(Box::new(move || {
            audience
                .by_selection()
                .into_iter()
                .map(|part| objects_source(vantage.clone(), census.clone(), part, recovery))
                .collect()
        }));
    }
    source
}
