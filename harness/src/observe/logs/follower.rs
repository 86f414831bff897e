//! Keeps a reader on every life of every selected container, and answers barriers.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Start;
use super::ledger::Ledger;
use super::life::{Life, Place};
use super::reader::{Reader, Topic};
use crate::host::lock;
use crate::observe::ClusterObserver;
use crate::observe::collection::Selected;
use crate::observe::counter::{CatchUpRequest, Counter, CounterSender, Occasion};
use crate::observe::feed::{Feed, Recovery};
use crate::observe::pods::uid;
use crate::spec::{LabelSelector, LogQuery, Selection};
use crate::typo::NearRegex;
use crate::verdict::{Change, UnknownReason};

const RETRY: Duration = Duration::from_secs(1);
/// A container that restarts during a barrier brings a new reader, whose lines may be older than the barrier.
const BARRIER_ROUNDS: usize = 2;

pub fn follow(cluster_observer: Arc<ClusterObserver>, query: LogQuery, start: Start) -> Arc<Counter> {
    Counter::start(async move |CounterSender { tally, mut asks }| {
        let mut ledger = Ledger::new(tally);
        let since = opening(&cluster_observer, start, &mut ledger, &mut asks).await;
        let pods = Selection { namespace: Some(query.namespace.clone()), ..Selection::all("v1", "Pod") };
        let selected = Selected { labels: query.selector.clone(), ..cluster_observer.selected(pods) };
        let feed = Feed::start(selected, Recovery::Resume);
        let topic = Arc::new(Topic {
            near_regex: NearRegex::new(&query.matches),
            cluster_observer,
            query,
            since,
            ledger: Mutex::new(ledger),
        });
        let follower = Follower { topic, start, readers: Mutex::default(), pods_answered: Notify::new() };
        let pod_asks = feed.asks.clone();
        tokio::select! {
            () = follower.track_pods(feed) => {}
            () = follower.answer(asks, pod_asks) => {}
        }
    })
}

/// When the window opened, by the cluster's clock.
async fn opening(
    cluster_observer: &ClusterObserver,
    start: Start,
    ledger: &mut Ledger,
    asks: &mut mpsc::UnboundedReceiver<CatchUpRequest>,
) -> Timestamp {
    loop {
        if let Err(error) = cluster_observer.clock.set(&cluster_observer.api).await {
            ledger.unreachable =
                Some(UnknownReason::Gap(format!("cluster {} was unreachable: {error}", cluster_observer.api.cluster)));
            ledger.publish();
        }
        if let Some(since) = cluster_observer.clock.at(start.instant()) {
            return since;
        }
        // The doubt is the answer.
        let _ = timeout(RETRY, asks.recv()).await;
    }
}

struct Follower {
    topic: Arc<Topic>,
    start: Start,
    readers: Mutex<Vec<Running>>,
    /// The feed of pods has given its first answer, or has reached a barrier.
    pods_answered: Notify,
}

struct Running {
    reader: Arc<Reader>,
    /// `None` for a life that ended before the window opened.
    _task: Option<AbortOnDropHandle<()>>,
}

impl Follower {
    /// Ends on a refusal.
    async fn track_pods(&self, mut feed: Feed) {
        let mut has_answered = false;
        let mut has_listed = false;
        loop {
            let change = feed.next().await;
            match &change {
                Change::Served(_) => continue,
                Change::Listed(pods) => {
                    if has_listed {
                        self.take_relist(pods);
                    } else {
                        self.take_first_list(pods);
                        has_listed = true;
                    }
                    self.topic.write(Ledger::regain_pods);
                }
                Change::Changed(pod) => self.take_pod(pod, Start::Now(self.start.instant())),
                Change::Deleted(pod) => {
                    self.take_pod(pod, Start::Now(self.start.instant()));
                    self.forget(|life| life.pod_uid == uid(pod));
                    self.topic.write(|ledger| ledger.containers.retain(|other| other != uid(pod)));
                }
                Change::Unknown(doubt) => self.topic.write(|ledger| ledger.unreachable = Some(doubt.clone())),
                Change::Resumed => self.topic.write(Ledger::regain_pods),
                Change::CaughtUp => {}
                Change::Refused(cause) | Change::Forbidden(cause) => {
                    return self.topic.write(|ledger| ledger.fail(cause.clone()));
                }
            }
            if !has_answered || matches!(change, Change::CaughtUp) {
                self.pods_answered.notify_one();
            }
            has_answered = true;
        }
    }

    fn take_first_list(&self, pods: &[Arc<Value>]) {
        for pod in pods {
            self.take_pod(pod, self.start);
        }
        let Topic { cluster_observer, query, .. } = &*self.topic;
        let Start::Past(since) = self.start else { return };
        let Ok(selector) = LabelSelector::parse(&query.selector) else { return };
        if !lock(&cluster_observer.pods).has_covered(&query.namespace, since) {
            let cause = format!("this run began to watch the pods in {} only after that step", query.namespace);
            self.topic.write(|ledger| ledger.lose(cause));
        }
        let mut gone = lock(&cluster_observer.pods).ran(&query.namespace, &selector, since);
        gone.retain(|known_uid, _| !pods.iter().any(|pod| uid(pod) == known_uid));
        if let Some(name) = gone.values().min() {
            self.topic.write(|ledger| ledger.lose(format!("pod {name} was gone before its log was first asked for")));
        }
    }

    fn take_relist(&self, pods: &[Arc<Value>]) {
        let is_sealed = lock(&self.topic.ledger).is_sealed;
        let present: HashSet<&str> = pods.iter().map(|pod| uid(pod)).collect();
        if is_sealed {
            // They went with their cluster, and were read to the end before that.
            lock(&self.readers).retain(|running| present.contains(running.reader.life.pod_uid.as_str()));
        } else {
            self.topic
                .write(|ledger| ledger.lose("pods may have come and gone while the watch on them was broken".into()));
        }
        self.forget(|life| !present.contains(life.pod_uid.as_str()));
        self.topic.write(|ledger| ledger.containers.retain(|uid| present.contains(uid)));
        for pod in pods {
            self.take_pod(pod, Start::Now(self.start.instant()));
        }
    }

    /// `start` is `Past` if the pod may have been logging for long with nobody reading.
    fn take_pod(&self, pod: &Value, start: Start) {
        let lives = Life::all_in(pod);
        let is_replaced = |old: &Life| lives.iter().any(|new| new.is_of_same_container(old) && new.number > old.number);
        self.forget(|old| is_replaced(old) && !lives.iter().any(|life| life.id == old.id));
        self.topic.write(|ledger| {
            ledger.has_selected = true;
            ledger.containers.note(pod);
        });
        let mut readers = lock(&self.readers);
        for life in lives {
            if let Some(running) = readers.iter().find(|running| running.reader.life.id == life.id) {
                running.reader.place.send_replace(life.place);
                continue;
            }
            self.note_new_life(&life, &readers);
            readers.push(self.start_reader(life, start));
        }
    }

    /// Writes down what it shows that `life` has turned up, beside those that are `known`.
    fn note_new_life(&self, life: &Life, known: &[Running]) {
        let since = self.topic.since;
        let is_just_before = |other: &Life| other.is_of_same_container(life) && other.number + 1 == life.number;
        let follows_known = life.number == 0 || known.iter().any(|running| is_just_before(&running.reader.life));
        // A container's lives do not overlap, so the unseen one before it ended before this one started.
        if !follows_known && life.started.or(life.finished).is_some_and(|started| started >= since) {
            self.topic.write(|ledger| ledger.lose(format!("{life} restarted, and the log of an earlier run is gone")));
        }
        if life.place == Place::Running || life.started.and(life.finished).is_some_and(|finished| finished >= since) {
            self.topic.write(|ledger| ledger.has_run = true);
        }
    }

    fn start_reader(&self, life: Life, start: Start) -> Running {
        let is_wanted = life.may_have_run_after(self.topic.since);
        let reader = Arc::new(Reader::new(self.topic.clone(), life, is_wanted));
        if !is_wanted {
            return Running { reader, _task: None };
        }
        let task = tokio::spawn(reader.clone().run(start));
        Running { reader, _task: Some(AbortOnDropHandle::new(task)) }
    }

    fn forget(&self, is_gone: impl Fn(&Life) -> bool) {
        for running in lock(&self.readers).iter().filter(|running| is_gone(&running.reader.life)) {
            running.reader.place.send_replace(Place::Gone);
        }
    }

    async fn answer(&self, mut asks: mpsc::UnboundedReceiver<CatchUpRequest>, pod_asks: mpsc::UnboundedSender<()>) {
        // The first list is a barrier of its own, for those who have asked by then.
        let mut early = Vec::new();
        while let Ok(ask) = asks.try_recv() {
            early.push(ask);
        }
        self.pods_answered.notified().await;
        self.catch_up(Occasion::Check).await;
        // Dropping an ask answers it.
        early.clear();
        loop {
            let is_behind = lock(&self.topic.ledger).behind.is_some();
            let ask = tokio::select! {
                Some(ask) = asks.recv() => Some(ask),
                () = sleep(RETRY), if is_behind => None,
                else => return,
            };
            let _ = pod_asks.send(());
            self.pods_answered.notified().await;
            self.catch_up(ask.as_ref().map_or(Occasion::Check, |ask| ask.occasion)).await;
        }
    }

    /// Waits until every log has been read up to where it ends now.
    async fn catch_up(&self, occasion: Occasion) {
        if lock(&self.topic.ledger).unreachable.is_some() {
            return;
        }
        self.topic.write(|ledger| ledger.had_idle_container = ledger.containers.never_ran().is_some());
        let mut reached: HashSet<String> = HashSet::new();
        for _ in 0..BARRIER_ROUNDS {
            let all: Vec<Arc<Reader>> = lock(&self.readers).iter().map(|running| running.reader.clone()).collect();
            let mut waiting = Vec::new();
            for reader in &all {
                let is_new = reached.insert(reader.life.id.clone());
                if is_new {
                    waiting.push(reader);
                }
            }
            let results = join_all(waiting.iter().map(|reader| reader.catch_up())).await;
            if let Some(cause) = results.into_iter().find_map(Result::err) {
                return self.topic.write(|ledger| ledger.behind = Some(cause));
            }
        }
        self.topic.write(|ledger| {
            ledger.behind = None;
            if occasion == Occasion::Shutdown {
                ledger.is_sealed = true;
            }
        });
    }
}
