//! Follows the logs of selected pods, through restarts of their containers.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::feed::{self, Change};
use crate::cluster::Api;
use crate::cluster::api::{ApiError, ApiResult, escape, items, key, text};
use crate::scenario::{LogQuery, Partial};

/// Of one container, for one check.
const MAX_LOG_BYTES: usize = 256 << 20;
const RETRY: Duration = Duration::from_millis(300);

#[derive(Debug)]
pub enum LogNews {
    /// The same line may come more than once.
    Match {
        pod: String,
        time: Timestamp,
        line: String,
    },
    /// Sent once all that was already logged has been read.
    Pods {
        selected: usize,
        running: usize,
    },
    Gap(String),
    Refused(String),
}

pub fn follow(api: &Api, query: &LogQuery, since: Timestamp) -> BoxStream<'static, LogNews> {
    let (news, mut received) = mpsc::channel(256);
    let follower = Follower { api: api.clone(), query: query.clone(), since, news };
    let task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(follower.run()));
    futures::stream::poll_fn(move |context| {
        let _lives_as_long_as_the_stream = &task;
        received.poll_recv(context)
    })
    .boxed()
}

#[derive(Clone)]
struct Follower {
    api: Api,
    query: LogQuery,
    since: Timestamp,
    news: mpsc::Sender<LogNews>,
}

/// One life of one container.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Instance {
    pod: String,
    uid: String,
    container: String,
    id: String,
    previous: bool,
}

fn statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|list| items(&pod["status"][list]))
}

fn is_running(status: &Value) -> bool {
    status["state"]["running"].is_object()
}

fn instances(pod: &Value) -> impl Iterator<Item = Instance> {
    statuses(pod).flat_map(|status| {
        [(&status["containerID"], false), (&status["lastState"]["terminated"]["containerID"], true)]
            .into_iter()
            .filter_map(|(id, previous)| {
                let (name, uid) = (text(&pod["metadata"]["name"]).into(), text(&pod["metadata"]["uid"]).into());
                Some(Instance {
                    pod: name,
                    uid,
                    container: text(&status["name"]).into(),
                    id: id.as_str()?.into(),
                    previous,
                })
            })
    })
}

impl Follower {
    async fn run(self) {
        let selection =
            Partial(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": self.query.namespace}}));
        let mut changes = feed::selected(&self.api, &selection, self.query.selector.clone());
        let mut pods: HashMap<String, Value> = HashMap::new();
        let mut read = HashSet::new();
        let mut readers: JoinSet<ApiResult<()>> = JoinSet::new();
        loop {
            let change = tokio::select! {
                Some(change) = changes.next() => change,
                Some(Ok(Err(error))) = readers.join_next(), if !readers.is_empty() => self.broken(&error),
                // A reader that ended well disables its branch until the next round.
                () = tokio::time::sleep(RETRY) => continue,
            };
            let change = match change {
                Change::Listed(listed) => {
                    pods = listed.into_iter().map(|pod| (key(&pod), pod)).collect();
                    None
                }
                Change::Changed(pod) => pods.insert(key(&pod), pod).and(None),
                Change::Deleted(pod) => pods.remove(&key(&pod)).and(None),
                trouble => Some(trouble),
            };
            let trouble = match change {
                None => self.catch_up(&pods, &mut read, &mut readers).await.err().map(|error| self.broken(&error)),
                trouble => trouble,
            };
            let news = match trouble {
                None => {
                    let running = pods.values().filter(|pod| statuses(pod).any(is_running)).count();
                    LogNews::Pods { selected: pods.len(), running }
                }
                Some(Change::Gap(cause)) => {
                    // Start over: the lines are still on the node, and those already seen are recognised.
                    (read, readers) = (HashSet::new(), JoinSet::new());
                    changes = feed::selected(&self.api, &selection, self.query.selector.clone());
                    let _ = self.news.send(LogNews::Gap(cause)).await;
                    tokio::time::sleep(RETRY).await;
                    continue;
                }
                Some(Change::Refused(cause)) => LogNews::Refused(cause),
                Some(_) => LogNews::Refused("the cluster serves no pods".into()),
            };
            let _ = self.news.send(news).await;
        }
    }

    fn broken(&self, error: &ApiError) -> Change {
        let cause = format!("cannot read the logs of {} on {}: {error}", self.query.selector, self.api.cluster);
        if error.is_transient() { Change::Gap(cause) } else { Change::Refused(cause) }
    }

    async fn catch_up(
        &self,
        pods: &HashMap<String, Value>,
        read: &mut HashSet<Instance>,
        readers: &mut JoinSet<ApiResult<()>>,
    ) -> ApiResult<()> {
        let new: Vec<Instance> =
            pods.values().flat_map(instances).filter(|instance| read.insert(instance.clone())).collect();
        for instance in new {
            let reached = self.read(&instance, self.since, false).await?;
            if !instance.previous {
                readers.spawn(self.clone().keep_reading(instance, reached));
            }
        }
        Ok(())
    }

    /// The stream also ends when the kubelet restarts or the file rotates, so only the pod's status ends this.
    async fn keep_reading(self, instance: Instance, mut reached: Timestamp) -> ApiResult<()> {
        loop {
            reached = self.read(&instance, reached, true).await?;
            tokio::time::sleep(RETRY).await;
            let pod = match self.api.get(&self.pod_path(&instance)).await {
                Err(error) if error.is(404) => return Ok(()),
                other => other?,
            };
            if !statuses(&pod).any(|status| status["containerID"] == *instance.id && is_running(status)) {
                return Ok(());
            }
        }
    }

    fn pod_path(&self, instance: &Instance) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", escape(&self.query.namespace), escape(&instance.pod))
    }

    /// Returns the time of the last line.
    async fn read(&self, instance: &Instance, from: Timestamp, follow: bool) -> ApiResult<Timestamp> {
        let Instance { container, previous, .. } = instance;
        let options = format!("timestamps=true&follow={follow}&previous={previous}&sinceTime={from:.0}");
        let mut lines =
            match self.api.lines(&format!("{}/log?container={container}&{options}", self.pod_path(instance))).await {
                // The container is not there yet or not any more; its next status brings us back.
                Err(error) if error.is(400) || error.is(404) => return Ok(from),
                other => Box::pin(other?),
            };
        let (mut reached, mut bytes) = (from, 0);
        while let Some(line) = lines.next().await {
            let line = line.map_err(|error| ApiError::Unreachable(error.to_string()))?;
            bytes += line.len();
            if bytes > MAX_LOG_BYTES {
                let message = format!("{} passes the limit of {} MiB", instance.pod, MAX_LOG_BYTES >> 20);
                return Err(ApiError::Refused { code: 413, message });
            }
            let Some((Ok(time), line)) = line.split_once(' ').map(|(time, line)| (time.parse::<Timestamp>(), line))
            else {
                continue;
            };
            reached = reached.max(time);
            if time >= self.since && self.query.matches.is_match(line) {
                let _ = self.news.send(LogNews::Match { pod: instance.pod.clone(), time, line: line.into() }).await;
            }
        }
        Ok(reached)
    }
}
