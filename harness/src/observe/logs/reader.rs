//! Reads the log of one container instance, and reports a gap if any part of it could not be read.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{Stream, StreamExt, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::LogStart;
use super::instance::{ContainerInstance, LogLocation};
use super::state::LogState;
use crate::cluster::api::{ApiError, ObjectClient, Resource};
use crate::host::lock;
use crate::observe::ClusterObserver;
use crate::spec::Capability;
use crate::spec::LogQuery;
use crate::time_limits::Limit;
use crate::typo::NearRegex;

const MAX_LOG_BYTES: usize = 256 << 20;
/// A log up to this size is read again in full once its container has ended.
const SMALL_LOG_BYTES: usize = 1 << 20;
const RETRY: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_millis(20);
/// How long a pod's status may lag behind its kubelet.
const STATUS_LAG: Limit = Limit::seconds(10);
/// How long a barrier may go without progress.
const NO_PROGRESS_LIMIT: Limit = Limit::seconds(30);
/// The kubelet rotates a log at most this often. A stream that is further behind can skip a whole file.
const ROTATION_PERIOD: SignedDuration = SignedDuration::from_secs(10);
/// No container fills a log file this soon after its start.
const START_UP: SignedDuration = SignedDuration::from_secs(2);
/// How long a stream has to be silent before it counts as having finished a rotated file.
const QUIET: Duration = RETRY.saturating_mul(3);
/// Enough bytes for the timestamp of a log's first line.
const HEAD_BYTES: i64 = 64;
/// How many line fragments the first tail request asks for, and the factor by which each retry asks for more.
const FIRST_TAIL: i64 = 2;
const TAIL_GROWTH: i64 = 8;

/// What all readers of one check share.
pub struct LogContext {
    pub observer: Arc<ClusterObserver>,
    pub query: LogQuery,
    pub near_regex: NearRegex,
    /// When the window opened, by the cluster's clock.
    pub since: Timestamp,
    pub state: Mutex<LogState>,
}

impl LogContext {
    pub fn update(&self, change: impl FnOnce(&mut LogState)) {
        let mut state = lock(&self.state);
        change(&mut state);
        state.publish();
    }
}

pub struct LogReader {
    context: Arc<LogContext>,
    pub instance: ContainerInstance,
    pub location: watch::Sender<LogLocation>,
    progress: Mutex<ReadProgress>,
}

#[derive(Clone, Default)]
struct ReadProgress {
    is_open: bool,
    is_done: bool,
    first: Option<Timestamp>,
    last: Option<Timestamp>,
    bytes: usize,
    /// The reader has been more than one rotation period behind.
    has_lagged: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum LogReadError {
    /// The kubelet does not have this log. The string is its message.
    #[error("{0}")]
    Missing(String),
    #[error("its file begins after the last line that was read")]
    Rotated,
    /// A retry may succeed.
    #[error(transparent)]
    Broken(ApiError),
    #[error("the connection stalled")]
    Stalled,
    #[error(transparent)]
    Refused(ApiError),
    #[error("it passes the limit of {} MiB", MAX_LOG_BYTES >> 20)]
    TooLarge,
}

/// Why a reader did not reach a barrier.
#[derive(Debug, thiserror::Error)]
pub enum CatchUpError {
    #[error("cannot read the log of {container} to its end: nothing came for {NO_PROGRESS_LIMIT}")]
    NoProgress { container: String },
    #[error("cannot read the log of {container} to its end: {source}")]
    EndUnknown { container: String, source: LogReadError },
}

/// Where a log ends, for one barrier.
#[derive(Clone, Copy, PartialEq)]
enum LogEnd {
    Unknown,
    EmptyFile,
    LineAt(Timestamp),
}

struct TimestampedLine {
    time: Timestamp,
    text: String,
}

impl LogReader {
    pub fn new(context: Arc<LogContext>, instance: ContainerInstance, is_wanted: bool) -> Self {
        let progress = Mutex::new(ReadProgress { is_done: !is_wanted, ..Default::default() });
        Self { context, location: watch::Sender::new(instance.location), instance, progress }
    }

    pub async fn run(self: Arc<Self>, start: LogStart) {
        if matches!(start, LogStart::Past(_)) && self.was_rotated_unread().await {
            self.record_gap("was rotated before it was first asked for, or may have been");
        }
        // One complete read is enough, but each can fail: the stream may have attached to the next instance, and the
        // log of a deleted pod cannot be read again.
        let mut following = std::pin::pin!(self.follow());
        let mut rereading = std::pin::pin!(self.reread());
        let is_complete = tokio::select! {
            is_complete = &mut rereading => is_complete || following.await,
            is_complete = &mut following => rereading.await || is_complete,
        };
        if !is_complete {
            self.record_gap("was gone before it was read to its end");
        } else if self.progress().has_lagged && self.may_have_skipped_a_file().await {
            self.record_gap("was rotated faster than it could be read");
        }
        lock(&self.progress).is_done = true;
    }

    /// Streams the log while the container runs. Returns true if the stream ended because the container did.
    async fn follow(&self) -> bool {
        let mut location = self.location.subscribe();
        let mut ended_cleanly = false;
        let mut rotated_since: Option<Instant> = None;
        let mut anchor = None;
        while *location.borrow_and_update() == LogLocation::Running {
            let result = self.read(LogParams { follow: true, ..Default::default() }, anchor, anchor).await;
            anchor = self.progress().last;
            match result {
                Ok(()) => {
                    ended_cleanly = true;
                    rotated_since = None;
                }
                Err(LogReadError::Broken(_) | LogReadError::Stalled) => {
                    ended_cleanly = false;
                    rotated_since = None;
                }
                Err(LogReadError::Missing(_)) => {}
                Err(error @ (LogReadError::Refused(_) | LogReadError::TooLarge)) => {
                    self.fail(&error);
                    // The error already explains the missing lines, so no gap is reported as well.
                    return true;
                }
                // At first, this may only be a restart that the pod's status does not show yet.
                Err(LogReadError::Rotated) => {
                    if rotated_since.get_or_insert_with(Instant::now).elapsed() > STATUS_LAG.get() {
                        self.record_gap("was rotated while nobody could read it");
                        anchor = None;
                        rotated_since = None;
                    }
                }
            }
            let _ = timeout(RETRY, location.changed()).await;
        }
        ended_cleanly
    }

    /// Waits for the container to end, and reads its log once more. Returns true if it read the whole log.
    async fn reread(&self) -> bool {
        let mut locations = self.location.subscribe();
        let mut missing_since: Option<Instant> = None;
        loop {
            let location = locations
                .wait_for(|location| *location != LogLocation::Running)
                .await
                .map_or(LogLocation::Gone, |location| *location);
            if location == LogLocation::Gone {
                return false;
            }
            let ReadProgress { first, last, bytes, .. } = self.progress();
            let (from, anchor) = if bytes <= SMALL_LOG_BYTES { (None, first) } else { (last, last) };
            let params = LogParams { previous: location == LogLocation::Previous, ..Default::default() };
            match self.read(params, from, anchor).await {
                Ok(()) if self.is_still_at(location).await => return true,
                Ok(()) | Err(LogReadError::Broken(_) | LogReadError::Stalled) => {}
                Err(error @ (LogReadError::Refused(_) | LogReadError::TooLarge)) => {
                    self.fail(&error);
                    // The error already explains the missing lines, so no gap is reported as well.
                    return true;
                }
                Err(LogReadError::Missing(_) | LogReadError::Rotated) => {
                    if missing_since.get_or_insert_with(Instant::now).elapsed() > STATUS_LAG.get() {
                        return false;
                    }
                }
            }
            let _ = timeout(RETRY, locations.changed()).await;
        }
    }

    /// A log is requested as the current or the previous one, and a restart may have changed which instance that is.
    async fn is_still_at(&self, location: LogLocation) -> bool {
        match self.pods().get(&self.instance.pod).await {
            Ok(pod) => ContainerInstance::all_in(&pod)
                .iter()
                .any(|instance| instance.id == self.instance.id && instance.location == location),
            Err(error) => error.is(404),
        }
    }

    /// Counts the lines since `from`, or since the window opened. The line at `anchor` was read before, so the log has
    /// been rotated unless that line appears again.
    async fn read(
        &self,
        params: LogParams,
        from: Option<Timestamp>,
        mut anchor: Option<Timestamp>,
    ) -> Result<(), LogReadError> {
        let from = from.unwrap_or(self.context.since);
        let mut lines = Box::pin(self.lines(LogParams { since_time: Some(from), ..params }).await?);
        let opened = self.context.observer.clock.at(Instant::now());
        lock(&self.progress).is_open = true;
        // Distinguishes identical lines to which a coarse clock gave the same timestamp.
        let mut nth = 0_usize;
        let mut time_before = None;
        while let Some(line) = lines.next().await.transpose()? {
            if anchor.is_some_and(|anchor| line.time > anchor) {
                return Err(LogReadError::Rotated);
            }
            // Only the first line has to reach back to the anchor.
            anchor = None;
            nth = if time_before == Some(line.time) { nth + 1 } else { 0 };
            time_before = Some(line.time);
            self.count(&line, nth);
            self.advance(&line, opened)?;
        }
        if anchor.is_some() { Err(LogReadError::Rotated) } else { Ok(()) }
    }

    fn count(&self, line: &TimestampedLine, nth: usize) {
        let ContainerInstance { pod, container, .. } = &self.instance;
        self.context.observer.clock.note_past_time(line.time);
        if line.time < self.context.since {
            return;
        }
        if !lock(&self.context.state).has_run {
            self.context.update(|state| state.has_run = true);
        }
        if self.context.query.matches.is_match(&line.text) {
            let identity = (pod, container, line.time, &line.text, nth);
            self.context.update(|state| state.count(identity, || format!("{pod}: {}", line.text)));
        } else if lock(&self.context.state).wants_near_miss()
            && let Some(difference) = self.context.near_regex.would_match(&line.text)
        {
            let description =
                format!("/{}/ would match this line {difference}:\n  {pod}: {}", self.context.query.matches, line.text);
            self.context.update(|state| state.note_near_miss(description));
        }
    }

    fn advance(&self, line: &TimestampedLine, opened: Option<Timestamp>) -> Result<(), LogReadError> {
        let mut progress = lock(&self.progress);
        progress.first.get_or_insert(line.time);
        if progress.last < Some(line.time) {
            progress.last = Some(line.time);
            progress.bytes += line.text.len();
        }
        if let (Some(now), Some(opened)) = (self.context.observer.clock.at(Instant::now()), opened) {
            progress.has_lagged |= now.duration_since(line.time.max(opened)) > ROTATION_PERIOD;
        }
        if progress.bytes > MAX_LOG_BYTES {
            return Err(LogReadError::TooLarge);
        }
        Ok(())
    }

    /// Waits until the log has been read up to its current end.
    pub async fn catch_up(&self) -> Result<(), CatchUpError> {
        let mut end = LogEnd::Unknown;
        let mut last_error = None;
        let mut last = self.progress().last;
        let mut last_progress = Instant::now();
        loop {
            let progress = self.progress();
            if progress.last != last {
                last = progress.last;
                last_progress = Instant::now();
            }
            let is_running = *self.location.borrow() == LogLocation::Running;
            let has_reached_end = match end {
                LogEnd::LineAt(end) => end < self.context.since || last >= Some(end),
                // If the file is empty because of rotation, the stream may still be reading the old file.
                LogEnd::EmptyFile => last.is_none() || last_progress.elapsed() > QUIET,
                LogEnd::Unknown => false,
            };
            if progress.is_done {
                return Ok(());
            }
            if is_running && has_reached_end && progress.is_open {
                break;
            }
            if last_progress.elapsed() > NO_PROGRESS_LIMIT.get() || lock(&self.context.state).unreachable.is_some() {
                let container = self.instance.to_string();
                return Err(match last_error {
                    Some(source) => CatchUpError::EndUnknown { container, source },
                    None => CatchUpError::NoProgress { container },
                });
            }
            if is_running && end == LogEnd::Unknown {
                match self.time_of_last_line().await {
                    Ok(Some(time)) => end = LogEnd::LineAt(time),
                    Ok(None) => end = LogEnd::EmptyFile,
                    Err(error) => {
                        last_error = Some(error);
                        sleep(RETRY).await;
                    }
                }
            } else {
                sleep(POLL).await;
            }
        }
        let had_lagged = std::mem::take(&mut lock(&self.progress).has_lagged);
        if had_lagged && self.may_have_skipped_a_file().await {
            self.record_gap("was rotated faster than it could be read");
        }
        Ok(())
    }

    /// Whether the log's current file begins after the first line that was read.
    async fn may_have_skipped_a_file(&self) -> bool {
        let previous = *self.location.borrow() == LogLocation::Previous;
        let start = LogParams { limit_bytes: Some(HEAD_BYTES), previous, ..Default::default() };
        match self.time_of_line(start).await {
            Ok(Some(head)) => self.progress().first.is_none_or(|first| head > first),
            Ok(None) | Err(_) => true,
        }
    }

    /// The API serves only the newest file of a log, so this looks for rotated files inside the kind nodes.
    async fn was_rotated_unread(&self) -> bool {
        let cluster = &self.context.observer.cluster;
        if !cluster.has(Capability::NodeLogs) {
            return !self.file_covers_the_window().await;
        }
        let ContainerInstance { pod, pod_uid, container, number, .. } = &self.instance;
        let directory = format!("/var/log/pods/{}_{pod}_{pod_uid}/{container}", self.context.query.namespace);
        let name = format!("{number}.log.*");
        let since = format!("@{}", self.context.since.as_second());
        for node in cluster.nodes() {
            let found =
                node.container.shell(r#"find "$1" -name "$2" -newermt "$3""#, &[&directory, &name, &since]).await;
            if found.is_ok_and(|files| !files.trim().is_empty()) {
                return true;
            }
        }
        false
    }

    /// Whether the first line of the current file is from before the window, or from the container's start.
    async fn file_covers_the_window(&self) -> bool {
        let previous = *self.location.borrow() == LogLocation::Previous;
        let head = self.time_of_line(LogParams { limit_bytes: Some(HEAD_BYTES), previous, ..Default::default() }).await;
        let is_at_start =
            |first: Timestamp| self.instance.started.is_some_and(|started| first.duration_since(started) < START_UP);
        head.ok().flatten().is_some_and(|first| first <= self.context.since || is_at_start(first))
    }

    /// Returns `None` if the file is empty. The container runtime stores a long line in fragments, and `tailLines`
    /// counts those. A line has the time of its first fragment, so the tail has to reach back into the line before it,
    /// or to the start of the file.
    async fn time_of_last_line(&self) -> Result<Option<Timestamp>, LogReadError> {
        let mut fragments = FIRST_TAIL;
        let mut earlier = None;
        loop {
            let lines = self.lines(LogParams { tail_lines: Some(fragments), ..Default::default() }).await?;
            let tail = timeout(NO_PROGRESS_LIMIT.get(), lines.try_collect::<Vec<TimestampedLine>>())
                .await
                .map_err(|_| LogReadError::Stalled)??;
            let time = tail.last().map(|line| line.time);
            if tail.len() != 1 || time == earlier {
                return Ok(time);
            }
            fragments = fragments.saturating_mul(TAIL_GROWTH);
            earlier = time;
        }
    }

    /// The time of the first line that a request with `params` returns. `None` if the file is empty.
    async fn time_of_line(&self, params: LogParams) -> Result<Option<Timestamp>, LogReadError> {
        let mut lines = Box::pin(self.lines(params).await?);
        let line = timeout(NO_PROGRESS_LIMIT.get(), lines.next()).await.map_err(|_| LogReadError::Stalled)?;
        Ok(line.transpose()?.map(|line| line.time))
    }

    async fn lines(
        &self,
        params: LogParams,
    ) -> Result<impl Stream<Item = Result<TimestampedLine, LogReadError>> + use<>, LogReadError> {
        let params = LogParams { container: Some(self.instance.container.clone()), timestamps: true, ..params };
        let lines = self.pods().log(&self.instance.pod, &params).await.map_err(|error| match error {
            ApiError::Refused { code: 400 | 404, message } => LogReadError::Missing(message),
            _ if error.is_transient() => LogReadError::Broken(error),
            _ => LogReadError::Refused(error),
        })?;
        Ok(lines.map(|line| {
            let line = line.map_err(LogReadError::Broken)?;
            let (time, text) = line.split_once(' ').unwrap_or((&line, ""));
            // The kubelet has already responded with 200, so it sends its error message in place of a log line.
            let time = time.parse().map_err(|_| LogReadError::Missing(line.clone()))?;
            Ok(TimestampedLine { time, text: text.into() })
        }))
    }

    fn pods(&self) -> ObjectClient {
        self.context.observer.api.objects(&Resource::built_in::<Pod>(true), Some(&self.context.query.namespace))
    }

    fn progress(&self) -> ReadProgress {
        lock(&self.progress).clone()
    }

    fn record_gap(&self, how: &str) {
        self.context.update(|state| state.record_gap(format!("the log of {} {how}", self.instance)));
    }

    fn fail(&self, error: &LogReadError) {
        let cluster = &self.context.observer.api.cluster;
        self.context
            .update(|state| state.fail(format!("cannot read the log of {} on {cluster}: {error}", self.instance)));
    }
}
