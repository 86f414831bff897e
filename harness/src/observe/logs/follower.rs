//! Watches the selected pods, runs a reader for every instance of their containers, and responds to barriers.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::LogStart;
use super::instance::{ContainerInstance, LogLocation};
use super::reader::{LogContext, LogReader};
use super::state::LogState;
use crate::host::lock;
use crate::json::uid;
use crate::observe::ClusterObserver;
use crate::observe::collection::ApiCollection;
use crate::observe::counter::{CatchUpReason, CatchUpRequest, Counter, CounterSender};
use crate::observe::watcher::{Recovery, Watcher};
use crate::spec::{LabelSelector, LogQuery, Selection};
use crate::typo::NearRegex;
use crate::verdict::{Change, UnknownReason};

const RETRY: Duration = Duration::from_secs(1);
/// A container that restarts during a barrier gets a new reader, whose lines may be older than the barrier.
const BARRIER_ROUNDS: usize = 2;

pub fn follow(observer: Arc<ClusterObserver>, query: LogQuery, start: LogStart) -> Arc<Counter> {
    Counter::start(async move |CounterSender { match_count, mut requests }| {
        let mut state = LogState::new(match_count);
        let since = window_start(&observer, start, &mut state, &mut requests).await;
        let pods = Selection { namespace: Some(query.namespace.clone()), ..Selection::all("v1", "Pod") };
        let collection = ApiCollection { labels: query.selector.clone(), ..observer.collection(pods) };
        let watcher = Watcher::start(collection, Recovery::Resume);
        let context = Arc::new(LogContext {
            near_regex: NearRegex::new(&query.matches),
            observer,
            query,
            since,
            state: Mutex::new(state),
        });
        let follower = LogFollower { context, start, readers: Mutex::default(), pods_responded: Notify::new() };
        let pod_requests = watcher.requests.clone();
        tokio::select! {
            () = follower.track_pods(watcher) => {}
            () = follower.serve_barriers(requests, pod_requests) => {}
        }
    })
}

/// The time at which the window opened, by the cluster's clock.
async fn window_start(
    observer: &ClusterObserver,
    start: LogStart,
    state: &mut LogState,
    requests: &mut mpsc::UnboundedReceiver<CatchUpRequest>,
) -> Timestamp {
    loop {
        if let Err(error) = observer.clock.set(&observer.api).await {
            state.unreachable =
                Some(UnknownReason::Gap(format!("cluster {} was unreachable: {error}", observer.api.cluster)));
            state.publish();
        }
        if let Some(since) = observer.clock.at(start.instant()) {
            return since;
        }
        // A request to catch up is answered at once, because the count is already published as unknown.
        let _ = timeout(RETRY, requests.recv()).await;
    }
}

struct LogFollower {
    context: Arc<LogContext>,
    start: LogStart,
    readers: Mutex<Vec<ReaderTask>>,
    /// Notified when the pod watcher sends its first response, or reaches a barrier.
    pods_responded: Notify,
}

struct ReaderTask {
    reader: Arc<LogReader>,
    /// `None` for an instance that ended before the window opened.
    _task: Option<AbortOnDropHandle<()>>,
}

impl LogFollower {
    /// Returns only if the server refuses the watch.
    async fn track_pods(&self, mut watcher: Watcher) {
        let mut has_responded = false;
        let mut has_listed = false;
        loop {
            let change = watcher.next().await;
            match &change {
                Change::Served(_) => continue,
                Change::Listed(pods) => {
                    if has_listed {
                        self.apply_relist(pods);
                    } else {
                        self.apply_first_list(pods);
                        has_listed = true;
                    }
                    self.context.update(LogState::note_pods_known);
                }
                Change::Changed(pod) => self.apply_pod(pod, LogStart::Now(self.start.instant())),
                Change::Deleted(pod) => {
                    self.apply_pod(pod, LogStart::Now(self.start.instant()));
                    self.mark_gone(|instance| instance.pod_uid == uid(pod));
                    self.context.update(|state| state.containers.retain(|other| other != uid(pod)));
                }
                Change::Unknown(reason) => self.context.update(|state| state.unreachable = Some(reason.clone())),
                Change::Resumed => self.context.update(LogState::note_pods_known),
                Change::CaughtUp => {}
                Change::Refused(cause) | Change::Forbidden(cause) => {
                    return self.context.update(|state| state.fail(cause.clone()));
                }
            }
            if !has_responded || matches!(change, Change::CaughtUp) {
                self.pods_responded.notify_one();
            }
            has_responded = true;
        }
    }

    fn apply_first_list(&self, pods: &[Arc<Value>]) {
        for pod in pods {
            self.apply_pod(pod, self.start);
        }
        let LogContext { observer, query, .. } = &*self.context;
        let LogStart::Past(since) = self.start else { return };
        let Ok(selector) = LabelSelector::parse(&query.selector) else { return };
        if !lock(&observer.pods).was_watched_since(&query.namespace, since) {
            let cause = format!("this run began to watch the pods in {} only after that step", query.namespace);
            self.context.update(|state| state.record_gap(cause));
        }
        let mut gone = lock(&observer.pods).running_since(&query.namespace, &selector, since);
        gone.retain(|known_uid, _| !pods.iter().any(|pod| uid(pod) == known_uid));
        if let Some(name) = gone.values().min() {
            self.context
                .update(|state| state.record_gap(format!("pod {name} was gone before its log was first asked for")));
        }
    }

    fn apply_relist(&self, pods: &[Arc<Value>]) {
        let was_read_before_shutdown = lock(&self.context.state).was_read_before_shutdown;
        let present: HashSet<&str> = pods.iter().map(|pod| uid(pod)).collect();
        if was_read_before_shutdown {
            // The missing pods went down with their cluster, and their logs were read to the end before that.
            lock(&self.readers).retain(|task| present.contains(task.reader.instance.pod_uid.as_str()));
        } else {
            self.context.update(|state| {
                state.record_gap("pods may have come and gone while the watch on them was broken".into())
            });
        }
        self.mark_gone(|instance| !present.contains(instance.pod_uid.as_str()));
        self.context.update(|state| state.containers.retain(|uid| present.contains(uid)));
        for pod in pods {
            self.apply_pod(pod, LogStart::Now(self.start.instant()));
        }
    }

    /// `start` is `Past` if the pod may have been logging for a long time with no reader.
    fn apply_pod(&self, pod: &Value, start: LogStart) {
        let instances = ContainerInstance::all_in(pod);
        let is_replaced = |old: &ContainerInstance| {
            instances.iter().any(|new| new.is_of_same_container(old) && new.number > old.number)
        };
        self.mark_gone(|old| is_replaced(old) && !instances.iter().any(|instance| instance.id == old.id));
        self.context.update(|state| {
            state.has_selected = true;
            state.containers.note(pod);
        });
        let mut readers = lock(&self.readers);
        for instance in instances {
            if let Some(task) = readers.iter().find(|task| task.reader.instance.id == instance.id) {
                task.reader.location.send_replace(instance.location);
                continue;
            }
            self.note_new_instance(&instance, &readers);
            readers.push(self.start_reader(instance, start));
        }
    }

    /// Records what a new `instance` implies: a missed restart, or a container that ran in the window.
    fn note_new_instance(&self, instance: &ContainerInstance, known: &[ReaderTask]) {
        let since = self.context.since;
        let is_just_before =
            |other: &ContainerInstance| other.is_of_same_container(instance) && other.number + 1 == instance.number;
        let follows_known = instance.number == 0 || known.iter().any(|task| is_just_before(&task.reader.instance));
        // A container's instances do not overlap, so the missed one ended before this one started.
        if !follows_known && instance.started.or(instance.finished).is_some_and(|started| started >= since) {
            self.context.update(|state| {
                state.record_gap(format!("{instance} restarted, and the log of an earlier run is gone"))
            });
        }
        if instance.location == LogLocation::Running
            || instance.started.and(instance.finished).is_some_and(|finished| finished >= since)
        {
            self.context.update(|state| state.has_run = true);
        }
    }

    fn start_reader(&self, instance: ContainerInstance, start: LogStart) -> ReaderTask {
        let is_wanted = instance.may_have_run_after(self.context.since);
        let reader = Arc::new(LogReader::new(self.context.clone(), instance, is_wanted));
        if !is_wanted {
            return ReaderTask { reader, _task: None };
        }
        let task = tokio::spawn(reader.clone().run(start));
        ReaderTask { reader, _task: Some(AbortOnDropHandle::new(task)) }
    }

    fn mark_gone(&self, is_gone: impl Fn(&ContainerInstance) -> bool) {
        for task in lock(&self.readers).iter().filter(|task| is_gone(&task.reader.instance)) {
            task.reader.location.send_replace(LogLocation::Gone);
        }
    }

    async fn serve_barriers(
        &self,
        mut requests: mpsc::UnboundedReceiver<CatchUpRequest>,
        pod_requests: mpsc::UnboundedSender<()>,
    ) {
        // The first list serves as the barrier for the requests that have already arrived.
        let mut early = Vec::new();
        while let Ok(request) = requests.try_recv() {
            early.push(request);
        }
        self.pods_responded.notified().await;
        self.catch_up(CatchUpReason::Check).await;
        // Dropping a request answers it.
        early.clear();
        loop {
            let is_behind = lock(&self.context.state).behind.is_some();
            let request = tokio::select! {
                Some(request) = requests.recv() => Some(request),
                () = sleep(RETRY), if is_behind => None,
                else => return,
            };
            let _ = pod_requests.send(());
            self.pods_responded.notified().await;
            self.catch_up(request.as_ref().map_or(CatchUpReason::Check, |request| request.reason)).await;
        }
    }

    /// Waits until every log has been read up to its current end.
    async fn catch_up(&self, reason: CatchUpReason) {
        if lock(&self.context.state).unreachable.is_some() {
            return;
        }
        // A container may start on a partitioned node without any change to its pod's status, and so get no reader.
        let mut silent = self.context.observer.cluster.nodes().iter().filter(|node| node.has_stale_statuses());
        if let Some(node) = silent.find(|node| lock(&self.context.state).containers.may_start_on(&node.hostname)) {
            let cause = format!("a partition has kept node {} from reporting which containers have run", node.name);
            return self.context.update(|state| state.behind = Some(cause));
        }
        self.context.update(|state| state.had_unstarted_container = state.containers.never_ran().is_some());
        let mut reached: HashSet<String> = HashSet::new();
        for _ in 0..BARRIER_ROUNDS {
            let all: Vec<Arc<LogReader>> = lock(&self.readers).iter().map(|task| task.reader.clone()).collect();
            let mut waiting = Vec::new();
            for reader in &all {
                let is_new = reached.insert(reader.instance.id.clone());
                if is_new {
                    waiting.push(reader);
                }
            }
            let results = join_all(waiting.iter().map(|reader| reader.catch_up())).await;
            if let Some(error) = results.into_iter().find_map(Result::err) {
                return self.context.update(|state| state.behind = Some(error.to_string()));
            }
        }
        self.context.update(|state| {
            state.behind = None;
            if reason == CatchUpReason::Shutdown {
                state.was_read_before_shutdown = true;
            }
        });
    }
}
