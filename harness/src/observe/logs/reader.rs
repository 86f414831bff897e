//! Reads the log of one life of one container, and knows whether it has had all of it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{Stream, StreamExt, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Start;
use super::ledger::Ledger;
use super::life::{Life, Place};
use crate::cluster::api::{ApiError, Objects, Resource};
use crate::host::lock;
use crate::observe::ClusterObserver;
use crate::spec::Capability;
use crate::spec::LogQuery;
use crate::time_limits::Limit;
use crate::typo::NearRegex;

const MAX_LOG_BYTES: usize = 256 << 20;
/// A log up to this size is read again whole once its container has ended.
const SMALL_LOG_BYTES: usize = 1 << 20;
const RETRY: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_millis(20);
/// How long a pod's status may lag behind its kubelet.
const STATUS_LAG: Limit = Limit::seconds(10);
/// For a barrier that gets no nearer.
const PATIENCE: Limit = Limit::seconds(30);
/// The kubelet rotates a log at most this often. A stream that is further behind can skip a whole file.
const ROTATION_PERIOD: SignedDuration = SignedDuration::from_secs(10);
/// No container fills a log file this soon after its start.
const START_UP: SignedDuration = SignedDuration::from_secs(2);
/// How long a stream has to be silent to count as through with a file that was rotated away.
const QUIET: Duration = RETRY.saturating_mul(3);
/// Enough for the time of a log's first line.
const HEAD_BYTES: i64 = 64;
/// How many pieces a tail asks for at first, and by what factor that grows.
const FIRST_TAIL: i64 = 2;
const TAIL_GROWTH: i64 = 8;

/// What all readers of one check share.
pub struct Topic {
    pub cluster_observer: Arc<ClusterObserver>,
    pub query: LogQuery,
    pub near_regex: NearRegex,
    /// By the cluster's clock.
    pub since: Timestamp,
    pub ledger: Mutex<Ledger>,
}

impl Topic {
    pub fn write(&self, change: impl FnOnce(&mut Ledger)) {
        let mut ledger = lock(&self.ledger);
        change(&mut ledger);
        ledger.publish();
    }
}

pub struct Reader {
    topic: Arc<Topic>,
    pub life: Life,
    pub place: watch::Sender<Place>,
    progress: Mutex<Progress>,
}

#[derive(Clone, Default)]
struct Progress {
    is_open: bool,
    is_done: bool,
    first: Option<Timestamp>,
    last: Option<Timestamp>,
    bytes: usize,
    /// It was more than a period of rotation behind.
    has_lagged: bool,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    /// The kubelet has not got this log.
    #[error("{0}")]
    Missing(String),
    #[error("its file begins after the last line that was read")]
    Rotated,
    #[error("{0}")]
    Broken(String),
    #[error("{0}")]
    Refused(String),
}

impl Failure {
    fn stalled() -> Self {
        Self::Broken("the connection stalled".into())
    }
}

/// Where a log ends, for one barrier.
#[derive(Clone, Copy, PartialEq)]
enum LogEnd {
    Unknown,
    EmptyFile,
    LineAt(Timestamp),
}

struct Line {
    time: Timestamp,
    text: String,
}

impl Reader {
    pub fn new(topic: Arc<Topic>, life: Life, is_wanted: bool) -> Self {
        let progress = Mutex::new(Progress { is_done: !is_wanted, ..Default::default() });
        Self { topic, place: watch::Sender::new(life.place), life, progress }
    }

    pub async fn run(self: Arc<Self>, start: Start) {
        if matches!(start, Start::Past(_)) && self.was_rotated_unread().await {
            self.lose("was rotated before it was first asked for, or may have been");
        }
        // Either is enough. The stream may have caught the next life, and a deleted pod cannot be read again.
        let mut following = std::pin::pin!(self.follow());
        let mut rereading = std::pin::pin!(self.reread());
        let is_whole = tokio::select! {
            is_whole = &mut rereading => is_whole || following.await,
            is_whole = &mut following => rereading.await || is_whole,
        };
        if !is_whole {
            self.lose("was gone before it was read to its end");
        } else if self.progress().has_lagged && self.may_have_skipped_a_file().await {
            self.lose("was rotated faster than it could be read");
        }
        lock(&self.progress).is_done = true;
    }

    /// Streams while the container runs. True if the stream ended with the container.
    async fn follow(&self) -> bool {
        let mut place = self.place.subscribe();
        let mut ended_in_order = false;
        let mut rotated_since: Option<Instant> = None;
        let mut anchor = None;
        while *place.borrow_and_update() == Place::Running {
            let result = self.read(LogParams { follow: true, ..Default::default() }, anchor, anchor).await;
            anchor = self.progress().last;
            match result {
                Ok(()) => {
                    ended_in_order = true;
                    rotated_since = None;
                }
                Err(Failure::Broken(_)) => {
                    ended_in_order = false;
                    rotated_since = None;
                }
                Err(Failure::Missing(_)) => {}
                Err(Failure::Refused(cause)) => {
                    self.fail(cause);
                    // The error stands for the rest, so no gap is reported beside it.
                    return true;
                }
                // At first, this may only be a restart that the pod's status does not show yet.
                Err(Failure::Rotated) => {
                    if rotated_since.get_or_insert_with(Instant::now).elapsed() > STATUS_LAG.get() {
                        self.lose("was rotated while nobody could read it");
                        anchor = None;
                        rotated_since = None;
                    }
                }
            }
            let _ = timeout(RETRY, place.changed()).await;
        }
        ended_in_order
    }

    /// Waits for the container to end, and reads its log once more. True if that was all of it.
    async fn reread(&self) -> bool {
        let mut places = self.place.subscribe();
        let mut missing_since: Option<Instant> = None;
        loop {
            let place = places.wait_for(|place| *place != Place::Running).await.map_or(Place::Gone, |place| *place);
            if place == Place::Gone {
                return false;
            }
            let Progress { first, last, bytes, .. } = self.progress();
            let (from, anchor) = if bytes <= SMALL_LOG_BYTES { (None, first) } else { (last, last) };
            let params = LogParams { previous: place == Place::Previous, ..Default::default() };
            match self.read(params, from, anchor).await {
                Ok(()) if self.is_still_at(place).await => return true,
                Ok(()) | Err(Failure::Broken(_)) => {}
                Err(Failure::Refused(cause)) => {
                    self.fail(cause);
                    // The error stands for the rest, so no gap is reported beside it.
                    return true;
                }
                Err(Failure::Missing(_) | Failure::Rotated) => {
                    if missing_since.get_or_insert_with(Instant::now).elapsed() > STATUS_LAG.get() {
                        return false;
                    }
                }
            }
            let _ = timeout(RETRY, places.changed()).await;
        }
    }

    /// A log is asked for by its place, which another life may have taken meanwhile.
    async fn is_still_at(&self, place: Place) -> bool {
        match self.pods().get(&self.life.pod).await {
            Ok(pod) => Life::all_in(&pod).iter().any(|life| life.id == self.life.id && life.place == place),
            Err(error) => error.is(404),
        }
    }

    /// Counts lines from `from`, or from the window's opening. The line at `anchor` was read before, and has to come again.
    async fn read(
        &self,
        params: LogParams,
        from: Option<Timestamp>,
        mut anchor: Option<Timestamp>,
    ) -> Result<(), Failure> {
        let from = from.unwrap_or(self.topic.since);
        let mut lines = Box::pin(self.lines(LogParams { since_time: Some(from), ..params }).await?);
        let opened = self.topic.cluster_observer.clock.at(Instant::now());
        lock(&self.progress).is_open = true;
        // Tells apart equal lines that a coarse clock gave the same time.
        let mut nth = 0_usize;
        let mut time_before = None;
        while let Some(line) = lines.next().await.transpose()? {
            if anchor.is_some_and(|anchor| line.time > anchor) {
                return Err(Failure::Rotated);
            }
            // Only the first line has to reach back to it.
            anchor = None;
            nth = if time_before == Some(line.time) { nth + 1 } else { 0 };
            time_before = Some(line.time);
            self.count(&line, nth);
            self.advance(&line, opened)?;
        }
        if anchor.is_some() { Err(Failure::Rotated) } else { Ok(()) }
    }

    fn count(&self, line: &Line, nth: usize) {
        let Life { pod, container, .. } = &self.life;
        self.topic.cluster_observer.clock.has_passed(line.time);
        if line.time < self.topic.since {
            return;
        }
        if !lock(&self.topic.ledger).has_run {
            self.topic.write(|ledger| ledger.has_run = true);
        }
        if self.topic.query.matches.is_match(&line.text) {
            let identity = (pod, container, line.time, &line.text, nth);
            self.topic.write(|ledger| ledger.count(identity, || format!("{pod}: {}", line.text)));
        } else if lock(&self.topic.ledger).wants_near_miss()
            && let Some(difference) = self.topic.near_regex.would_match(&line.text)
        {
            let description =
                format!("/{}/ would match this line {difference}:\n  {pod}: {}", self.topic.query.matches, line.text);
            self.topic.write(|ledger| ledger.note_near_miss(description));
        }
    }

    fn advance(&self, line: &Line, opened: Option<Timestamp>) -> Result<(), Failure> {
        let mut progress = lock(&self.progress);
        progress.first.get_or_insert(line.time);
        if progress.last < Some(line.time) {
            progress.last = Some(line.time);
            progress.bytes += line.text.len();
        }
        if let (Some(now), Some(opened)) = (self.topic.cluster_observer.clock.at(Instant::now()), opened) {
            progress.has_lagged |= now.duration_since(line.time.max(opened)) > ROTATION_PERIOD;
        }
        if progress.bytes > MAX_LOG_BYTES {
            return Err(Failure::Refused(format!("it passes the limit of {} MiB", MAX_LOG_BYTES >> 20)));
        }
        Ok(())
    }

    /// Waits until the log has been read up to where it ends now. An error says why it was not.
    pub async fn catch_up(&self) -> Result<(), String> {
        let mut end = LogEnd::Unknown;
        let mut obstacle = format!("nothing came for {PATIENCE}");
        let mut last = self.progress().last;
        let mut moved = Instant::now();
        loop {
            let progress = self.progress();
            if progress.last != last {
                last = progress.last;
                moved = Instant::now();
            }
            let is_running = *self.place.borrow() == Place::Running;
            let is_there = match end {
                LogEnd::LineAt(end) => end < self.topic.since || last >= Some(end),
                // If it is empty by rotation, the stream may still be in the old one.
                LogEnd::EmptyFile => last.is_none() || moved.elapsed() > QUIET,
                LogEnd::Unknown => false,
            };
            if progress.is_done {
                return Ok(());
            }
            if is_running && is_there && progress.is_open {
                break;
            }
            if moved.elapsed() > PATIENCE.get() || lock(&self.topic.ledger).unreachable.is_some() {
                return Err(format!("cannot read the log of {} to its end: {obstacle}", self.life));
            }
            if is_running && end == LogEnd::Unknown {
                match self.time_of_last_line().await {
                    Ok(Some(time)) => end = LogEnd::LineAt(time),
                    Ok(None) => end = LogEnd::EmptyFile,
                    Err(failure) => {
                        obstacle = failure.to_string();
                        sleep(RETRY).await;
                    }
                }
            } else {
                sleep(POLL).await;
            }
        }
        let had_lagged = std::mem::take(&mut lock(&self.progress).has_lagged);
        if had_lagged && self.may_have_skipped_a_file().await {
            self.lose("was rotated faster than it could be read");
        }
        Ok(())
    }

    /// Whether the log's present file begins after the first line that was read.
    async fn may_have_skipped_a_file(&self) -> bool {
        let previous = *self.place.borrow() == Place::Previous;
        let start = LogParams { limit_bytes: Some(HEAD_BYTES), previous, ..Default::default() };
        match self.time_of_line(start).await {
            Ok(Some(head)) => self.progress().first.is_none_or(|first| head > first),
            Ok(None) | Err(_) => true,
        }
    }

    /// The API shows only the newest file of a log, so this takes a look inside a kind node.
    async fn was_rotated_unread(&self) -> bool {
        let Ok(node) = self.topic.cluster_observer.cluster.control_plane_for(Capability::NodeLogs) else {
            return !self.file_covers_the_window().await;
        };
        let Life { pod, pod_uid, container, number, .. } = &self.life;
        let directory = format!("/var/log/pods/{}_{pod}_{pod_uid}/{container}", self.topic.query.namespace);
        let name = format!("{number}.log.*");
        let since = format!("@{}", self.topic.since.as_second());
        let found = node.container.shell(r#"find "$1" -name "$2" -newermt "$3""#, &[&directory, &name, &since]).await;
        found.is_ok_and(|files| !files.trim().is_empty())
    }

    /// Whether its first line is from before the window, or from the container's start.
    async fn file_covers_the_window(&self) -> bool {
        let previous = *self.place.borrow() == Place::Previous;
        let head = self.time_of_line(LogParams { limit_bytes: Some(HEAD_BYTES), previous, ..Default::default() }).await;
        let is_at_start =
            |first: Timestamp| self.life.started.is_some_and(|started| first.duration_since(started) < START_UP);
        head.ok().flatten().is_some_and(|first| first <= self.topic.since || is_at_start(first))
    }

    /// `None` if the file is empty. The runtime stores a long line in pieces, and a tail counts those. A line has
    /// the time of its first piece, so the tail has to reach back into the line before it, or to the file's start.
    async fn time_of_last_line(&self) -> Result<Option<Timestamp>, Failure> {
        let mut pieces = FIRST_TAIL;
        let mut earlier = None;
        loop {
            let lines = self.lines(LogParams { tail_lines: Some(pieces), ..Default::default() }).await?;
            let tail =
                timeout(PATIENCE.get(), lines.try_collect::<Vec<Line>>()).await.map_err(|_| Failure::stalled())??;
            let time = tail.last().map(|line| line.time);
            if tail.len() != 1 || time == earlier {
                return Ok(time);
            }
            pieces = pieces.saturating_mul(TAIL_GROWTH);
            earlier = time;
        }
    }

    /// Of the first line that `params` give. `None` if the file is empty.
    async fn time_of_line(&self, params: LogParams) -> Result<Option<Timestamp>, Failure> {
        let mut lines = Box::pin(self.lines(params).await?);
        let line = timeout(PATIENCE.get(), lines.next()).await.map_err(|_| Failure::stalled())?;
        Ok(line.transpose()?.map(|line| line.time))
    }

    async fn lines(&self, params: LogParams) -> Result<impl Stream<Item = Result<Line, Failure>> + use<>, Failure> {
        let params = LogParams { container: Some(self.life.container.clone()), timestamps: true, ..params };
        let lines = self.pods().log(&self.life.pod, &params).await.map_err(|error| match error {
            ApiError::Refused { code: 400 | 404, message } => Failure::Missing(message),
            _ if error.is_transient() => Failure::Broken(error.to_string()),
            _ => Failure::Refused(error.to_string()),
        })?;
        Ok(lines.map(|line| {
            let line = line.map_err(|error| Failure::Broken(error.to_string()))?;
            let (time, text) = line.split_once(' ').unwrap_or((&line, ""));
            // The kubelet has answered 200 by then, and puts its own complaint in the place of a line.
            let time = time.parse().map_err(|_| Failure::Missing(line.clone()))?;
            Ok(Line { time, text: text.into() })
        }))
    }

    fn pods(&self) -> Objects {
        self.topic.cluster_observer.api.objects(&Resource::built_in::<Pod>(true), Some(&self.topic.query.namespace))
    }

    fn progress(&self) -> Progress {
        lock(&self.progress).clone()
    }

    fn lose(&self, how: &str) {
        self.topic.write(|ledger| ledger.lose(format!("that of {} {how}", self.life)));
    }

    fn fail(&self, cause: String) {
        let cluster = &self.topic.cluster_observer.api.cluster;
        self.topic.write(|ledger| ledger.fail(format!("cannot read the log of {} on {cluster}: {cause}", self.life)));
    }
}
