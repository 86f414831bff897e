//! Holds what the checks of one run share: cluster observers, watches, the start times of steps, and likely mistakes.
//! It also connects each check to its source of updates.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, Weak};

use futures::future::join_all;
use indexmap::IndexMap;
use serde_json::Value;
use tokio::time::Instant;

use super::counter::{CatchUpReason, Counter};
use super::logs::{self, LogFollowers, LogStart};
use super::monitor::UpdateSource;
use super::poll::{self, Baseline, PollStart, baseline_key};
use super::scope::ScopedNames;
use super::{ClusterObserver, Monitor, NameOwner, NameScope, Recovery, SharedCheckState, close_objects, recorder};
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::host::lock;
use crate::spec::{Check, ClusterQuery, Count, LogQuery, Probe, Selection};
use crate::verdict::{Change, CheckState, Claim, LikelyMistake, NearMissTracking, SeenObjects, UnknownReason};

#[derive(Default)]
pub struct RunObserver {
    cluster_observers: Mutex<IndexMap<String, Arc<ClusterObserver>>>,
    watches: Mutex<ScopedNames<NamedWatch>>,
    step_starts: Mutex<ScopedNames<Instant>>,
    followers: Mutex<Vec<FollowedLog>>,
    /// By the start of a step and the key of a probe: what the probe read at that step.
    baselines: Mutex<HashMap<(Instant, String), Baseline>>,
    seen_objects: Arc<Mutex<SeenObjects>>,
    /// The likely mistakes that a later step may still rule out.
    likely_mistakes: Mutex<Vec<(CheckOrigin, LikelyMistake)>>,
}

/// Where a check is written.
#[derive(Clone)]
pub struct CheckOrigin {
    /// The number of the scenario's top-level step that contains the check.
    pub step: usize,
    /// `file:line`.
    pub place: String,
}

/// A log that is being followed for as long as its scope exists.
struct FollowedLog {
    cluster: String,
    counter: Weak<Counter>,
}

#[derive(Clone)]
struct NamedWatch {
    name: String,
    counter: Arc<Counter>,
    /// `None` for a rule, which has no check.
    check_state: Option<SharedCheckState>,
    /// `None` if the watch is not checked for mistakes, because it belongs to a stack or has `asWritten`.
    origin: Option<CheckOrigin>,
}

/// The leaves that share one source.
#[derive(Default)]
struct LeafGroup {
    leaves: Vec<usize>,
    selections: Vec<Selection>,
    counts: Vec<Count>,
}

impl LeafGroup {
    /// Splits the group into one group for each distinct selection.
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

impl RunObserver {
    pub fn add(&self, cluster: &Arc<Cluster>) -> Arc<ClusterObserver> {
        let observer = Arc::new(ClusterObserver::new(cluster.clone()));
        lock(&self.cluster_observers).insert(cluster.name.clone(), observer.clone());
        observer
    }

    pub fn cluster_observer(&self, cluster: &str) -> Result<Arc<ClusterObserver>> {
        lock(&self.cluster_observers).get(cluster).cloned().ok_or_else(|| not_found(cluster))
    }

    pub fn cluster_observers(&self) -> Vec<Arc<ClusterObserver>> {
        lock(&self.cluster_observers).values().cloned().collect()
    }

    /// Records that the step `name` starts now, and prepares the `later` checks that count from this step.
    pub async fn record_step_start(&self, name: &str, later: Vec<Check>, owner: NameOwner<'_>) {
        let now = Instant::now();
        lock(&self.step_starts).insert(name, owner, now);
        let mut preparations = Vec::new();
        for (cluster, query) in later.iter().filter_map(Check::query) {
            if let Ok(observer) = self.cluster_observer(cluster) {
                preparations.push(self.prepare_since(observer, query, now, owner.scope));
            }
        }
        // The step must not remove a pod before its log is open, or change a figure before it is read.
        join_all(preparations).await;
    }

    async fn prepare_since(
        &self,
        observer: Arc<ClusterObserver>,
        query: &ClusterQuery,
        now: Instant,
        scope: &NameScope,
    ) {
        match query {
            ClusterQuery::Log { query, .. } => {
                self.follow(observer, query, LogStart::Now(now), scope.followers())
                    .catch_up(CatchUpReason::Check)
                    .await;
            }
            ClusterQuery::Polled(query) => {
                let baseline = Box::pin(poll::take_baseline(&observer, &query.probe)).await;
                let key = baseline_key(&observer.cluster.name, &query.probe);
                lock(&self.baselines).extend(key.map(|key| (now, key)).zip(baseline));
            }
            ClusterQuery::Objects { .. } | ClusterQuery::Every { .. } => {}
        }
    }

    /// Records the start of a step that an earlier run executed.
    pub fn restore_step_start(&self, name: &str, start: Instant, owner: NameOwner<'_>) {
        lock(&self.step_starts).insert(name, owner, start);
    }

    fn follow(
        &self,
        observer: Arc<ClusterObserver>,
        query: &LogQuery,
        start: LogStart,
        followers: &LogFollowers,
    ) -> Arc<Counter> {
        let cluster = observer.cluster.name.clone();
        followers.get_or_start(&cluster, query, start.instant(), || {
            let counter = logs::follow(observer, query.clone(), start);
            let mut all = lock(&self.followers);
            all.retain(|follower| follower.counter.strong_count() > 0);
            all.push(FollowedLog { cluster: cluster.clone(), counter: Arc::downgrade(&counter) });
            counter
        })
    }

    /// Catches up on all logs and watches before a fault stops the cluster's API server.
    pub async fn before_shutdown(&self, cluster: &str) {
        self.catch_up_counters(cluster, CatchUpReason::Shutdown).await;
    }

    /// Like [`Self::before_shutdown`], for a step that removes pods while the API server stays up.
    pub async fn before_pods_are_lost(&self, cluster: &str) {
        self.catch_up_counters(cluster, CatchUpReason::Check).await;
    }

    async fn catch_up_counters(&self, cluster: &str, reason: CatchUpReason) {
        let mut counters = Vec::new();
        for follower in lock(&self.followers).iter().filter(|follower| follower.cluster == cluster) {
            counters.extend(follower.counter.upgrade());
        }
        counters.extend(lock(&self.watches).values().map(|watch| watch.counter.clone()));
        join_all(counters.iter().map(|counter| counter.catch_up(reason))).await;
    }

    pub fn monitor(&self, checks: &[Check], scope: &NameScope, recovery: Recovery) -> Result<Monitor> {
        let check_state = CheckState::new(&self.with_cluster_clocks(checks)?);
        let mut groups: IndexMap<String, (&Check, LeafGroup)> = IndexMap::new();
        for (index, leaf) in check_state.leaves().enumerate() {
            let (_, group) = groups.entry(source_key(leaf, index)).or_insert((leaf, LeafGroup::default()));
            group.leaves.push(index);
            if let Check::Seen { count, .. } = leaf {
                group.counts.push(*count);
            }
            match leaf.query() {
                Some((_, ClusterQuery::Log { count, .. })) => group.counts.push(*count),
                Some((_, query)) => group.selections.extend(query.partial().map(Selection::of)),
                None => {}
            }
        }
        let mut sources = Vec::new();
        for (leaf, group) in groups.into_values() {
            sources.extend(self.source(leaf, group, scope, recovery)?);
        }
        Ok(Monitor::new(check_state, sources))
    }

    fn with_cluster_clocks(&self, checks: &[Check]) -> Result<Vec<Check>> {
        let mut checks = checks.to_vec();
        for leaf in checks.iter_mut().flat_map(Check::leaves_mut) {
            if let Check::On { cluster, form, .. } = leaf
                && let Some(filter) = form.filter_mut()
            {
                *filter = self.cluster_observer(cluster)?.with_clock(filter);
            }
        }
        Ok(checks)
    }

    fn source(
        &self,
        leaf: &Check,
        group: LeafGroup,
        scope: &NameScope,
        recovery: Recovery,
    ) -> Result<Option<UpdateSource>> {
        if let Check::Seen { watch, .. } = leaf {
            let counter = lock(&self.watches).get(watch, scope).ok_or_else(|| not_found(watch))?.counter.clone();
            return Ok(Some(counter.source(group.leaves, &group.counts)));
        }
        let Some((cluster, query)) = leaf.query() else { return Ok(None) };
        let observer = self.cluster_observer(cluster)?;
        let start_of = |step: &String| lock(&self.step_starts).get(step, scope).copied().ok_or_else(|| not_found(step));
        let since = query.since().map(start_of).transpose()?;
        Ok(Some(match query {
            ClusterQuery::Log { query, .. } => {
                let counter = match since {
                    Some(since) => self.follow(observer, query, LogStart::Past(since), scope.followers()),
                    None => self.follow(observer, query, LogStart::Now(Instant::now()), &LogFollowers::default()),
                };
                counter.source(group.leaves, &group.counts)
            }
            ClusterQuery::Polled(query) => {
                poll::source(observer, &query.probe, self.poll_start(cluster, &query.probe, since), group.leaves[0])
            }
            ClusterQuery::Objects { .. } | ClusterQuery::Every { .. } => {
                objects_source(observer, self.seen_objects.clone(), group, recovery)
            }
        }))
    }

    fn poll_start(&self, cluster: &str, probe: &Probe, since: Option<Instant>) -> PollStart {
        let not_read = "nothing was read at the `since` step, which was skipped or ran before this check was known";
        let baseline = since.zip(baseline_key(cluster, probe)).map(|key| lock(&self.baselines).get(&key).cloned());
        let baseline = baseline.map(|read| read.unwrap_or(Err(not_read.into())));
        PollStart { instant: since.unwrap_or_else(Instant::now), baseline }
    }

    /// Makes `monitor` record, from now on, the objects and values that its checks narrowly miss.
    pub async fn track_near_misses(&self, monitor: &mut Monitor, tracking: NearMissTracking) -> Result<()> {
        let selections = {
            let mut check_state = lock(&monitor.check_state);
            check_state.track_near_misses(tracking);
            check_state.unproven_selections(&lock(&self.seen_objects))
        };
        let mut searches = Vec::new();
        for (cluster, selection) in selections {
            let (observer, check_state) = (self.cluster_observer(&cluster)?, monitor.check_state.clone());
            searches.push(close_objects::watch(observer, selection, check_state));
        }
        monitor.searches = join_all(searches).await;
        Ok(())
    }

    /// Starts a `watch`. The returned future completes with the watch's error, if it ever has one.
    pub async fn watch(
        &self,
        name: &str,
        owner: NameOwner<'_>,
        monitor: Monitor,
        origin: Option<CheckOrigin>,
        earlier_count: Option<usize>,
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        let check_state = Some(monitor.check_state.clone());
        let counter = recorder::record(monitor, earlier_count).await?;
        let (mut match_count, name) = (counter.match_count.clone(), name.to_owned());
        lock(&self.watches).insert(&name, owner, NamedWatch { name: name.clone(), counter, check_state, origin });
        Ok(async move {
            // A watch that another has replaced ends without an error.
            let Ok(ended) = match_count.wait_for(|match_count| match_count.error.is_some()).await else {
                return Ok(());
            };
            ended.error.clone().map_or(Ok(()), |error| Err(error.within(format!("watch `{name}`"))))
        })
    }

    /// Lets `seen` read the firings of a rule.
    pub fn watch_rule(&self, name: &str, owner: NameOwner<'_>, counter: Arc<Counter>) {
        lock(&self.watches).insert(
            name,
            owner,
            NamedWatch { name: name.into(), counter, check_state: None, origin: None },
        );
    }

    /// The count of each watch, by name. If two watches share a name, the lower count is used.
    pub fn watch_counts(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for watch in lock(&self.watches).values() {
            let count = watch.counter.match_count.borrow().count;
            let lowest = counts.entry(watch.name.clone()).or_insert(count);
            *lowest = count.min(*lowest);
        }
        counts
    }

    /// Returns a function that records an object as seen in `cluster`.
    pub fn seen_object_recorder(&self, cluster: &str) -> impl Fn(&Value) + Send + use<> {
        let (seen_objects, cluster) = (self.seen_objects.clone(), cluster.to_owned());
        move |object| lock(&seen_objects).note(&cluster, object)
    }

    /// Fails if `find` returns a likely mistake that nothing can rule out. The others are kept until the end of the
    /// run, because a later step may rule them out.
    pub fn check_for_mistakes(
        &self,
        origin: &CheckOrigin,
        check_state: &SharedCheckState,
        find: impl FnOnce(&CheckState, &SeenObjects) -> Vec<LikelyMistake>,
    ) -> Result<()> {
        let (check_state, seen_objects) = (lock(check_state), lock(&self.seen_objects));
        let found = find(&check_state, &seen_objects);
        if let Some(message) =
            found.iter().find(|one| !one.can_be_ruled_out()).and_then(|one| one.message(&seen_objects))
        {
            return Err(Error::inconclusive(message));
        }
        lock(&self.likely_mistakes).extend(found.into_iter().map(|mistake| (origin.clone(), mistake)));
        Ok(())
    }

    /// Describes a typo that may be why the only check in `check_state` has failed.
    pub fn typo_in(&self, check_state: &SharedCheckState, claim: Claim) -> Option<String> {
        let (check_state, seen_objects) = (lock(check_state), lock(&self.seen_objects));
        check_state.likely_mistakes(0, &seen_objects, claim).first()?.message(&seen_objects)
    }

    /// Lets every watch catch up for the last time. Fails if a check still has a likely mistake.
    pub async fn conclude(&self) -> Result<()> {
        // A watch without a check belongs to a rule, and `runtime` concludes those.
        let watches: Vec<NamedWatch> =
            lock(&self.watches).values().filter(|watch| watch.check_state.is_some()).cloned().collect();
        join_all(watches.iter().map(|watch| watch.counter.catch_up(CatchUpReason::Check))).await;
        for watch in watches {
            self.conclude_watch(&watch).map_err(|error| error.within(format!("watch `{}`", watch.name)))?;
        }
        self.fail_on_likely_mistake()
    }

    fn conclude_watch(&self, NamedWatch { counter, check_state, origin, .. }: &NamedWatch) -> Result<()> {
        let (match_count, Some(check_state)) = (counter.match_count.borrow().clone(), check_state) else {
            return Ok(());
        };
        if let Some(error) = match_count.error.or(lock(check_state).type_mismatch().map(Error::input)) {
            return Err(error);
        }
        match (origin, match_count.unknown_reason) {
            (None, _) => Ok(()),
            (Some(_), Some(UnknownReason::NotYet(cause))) if match_count.count == 0 => Err(Error::inconclusive(
                format!("it could never fire: {cause}\nIf the watch is meant as it is, add `asWritten: true` to it"),
            )),
            (Some(origin), _) => self.check_for_mistakes(origin, check_state, |check_state, seen_objects| {
                check_state.likely_mistakes(0, seen_objects, Claim::Throughout)
            }),
        }
    }

    /// Fails on the first likely mistake that has not been ruled out so far.
    pub fn fail_on_likely_mistake(&self) -> Result<()> {
        match self.likely_mistakes().into_iter().next() {
            Some((origin, message)) => Err(Error::inconclusive(format!("{}: {message}", origin.place))),
            None => Ok(()),
        }
    }

    /// Like [`Self::fail_on_likely_mistake`], but also forgets all likely mistakes.
    pub fn take_likely_mistakes(&self) -> Result<()> {
        let result = self.fail_on_likely_mistake();
        lock(&self.likely_mistakes).clear();
        result
    }

    /// The message for each likely mistake that has not been ruled out so far.
    pub fn likely_mistakes(&self) -> Vec<(CheckOrigin, String)> {
        let seen_objects = lock(&self.seen_objects);
        lock(&self.likely_mistakes)
            .iter()
            .filter_map(|(origin, one)| Some((origin.clone(), one.message(&seen_objects)?)))
            .collect()
    }
}

fn not_found(name: &str) -> Error {
    Error::input(format!("there is no `{name}` at this point"))
}

/// Leaves with the same key share a source.
fn source_key(leaf: &Check, index: usize) -> String {
    match leaf {
        Check::On { cluster, form, .. } => match &**form {
            ClusterQuery::Log { query, .. } => logs::source_key(cluster, query),
            ClusterQuery::Polled(_) => format!("poll {index}"),
            ClusterQuery::Objects { partial, .. } | ClusterQuery::Every { partial, .. } => {
                format!("objects {cluster} {} {}", partial.api_version(), partial.kind())
            }
        },
        other => other.to_string(),
    }
}

/// Starts one watcher for all leaves on a kind, so that they see the same sequence of events.
fn objects_source(
    observer: Arc<ClusterObserver>,
    seen_objects: Arc<Mutex<SeenObjects>>,
    group: LeafGroup,
    recovery: Recovery,
) -> UpdateSource {
    let mut widest = group.selections[0].clone();
    for selection in &group.selections {
        widest.widen(selection);
    }
    let is_wider = group.selections.iter().any(|selection| *selection != widest);
    let (cluster, seen) = (observer.cluster.name.clone(), seen_objects.clone());
    let inspect = move |change: &Change| {
        for object in change.objects() {
            lock(&seen).note(&cluster, object);
        }
    };
    let mut source = UpdateSource::from_watcher(group.leaves.clone(), observer.watcher(widest, recovery), inspect);
    if is_wider {
        source.narrower = Some(Box::new(move || {
            group
                .by_selection()
                .into_iter()
                .map(|part| objects_source(observer.clone(), seen_objects.clone(), part, recovery))
                .collect()
        }));
    }
    source
}
