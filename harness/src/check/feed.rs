//! A list and a watch that go on through outages and rebuilds, and say so when they may have missed something.
//!
//! kube-runtime's watcher relists in silence, which would let an event slip past `never`.

use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use serde_json::Value;

use crate::cluster::Api;
use crate::cluster::api::{ApiError, ApiResult, escape, take_items, text};
use crate::scenario::Partial;

const RETRY: Duration = Duration::from_millis(300);

#[derive(Debug)]
pub enum Change {
    /// All that is selected now.
    Listed(Vec<Value>),
    Changed(Value),
    Deleted(Value),
    /// The cluster has never served the kind in this run.
    NeverServed,
    /// Events may be lost from here until the next `Listed`.
    Gap(String),
    /// Asking again will not help: a 403, for example.
    Refused(String),
}

/// The objects that `partial` selects. The stream never ends.
pub fn feed(api: &Api, partial: &Partial) -> BoxStream<'static, Change> {
    selected(api, partial, partial.selector())
}

pub(super) fn selected(api: &Api, partial: &Partial, labels: String) -> BoxStream<'static, Change> {
    let feed = Feed { api: api.clone(), partial: partial.clone(), labels, position: None, events: None, pause: false };
    futures::stream::unfold(feed, |mut feed| async move { Some((feed.next().await, feed)) }).boxed()
}

struct Feed {
    api: Api,
    partial: Partial,
    labels: String,
    /// The collection's URL, and the resource version up to which nothing was missed.
    position: Option<(String, String)>,
    events: Option<BoxStream<'static, std::io::Result<String>>>,
    pause: bool,
}

impl Feed {
    async fn next(&mut self) -> Change {
        if std::mem::take(&mut self.pause) {
            tokio::time::sleep(RETRY).await;
        }
        let result = if self.position.is_some() { self.watch().await } else { self.list().await };
        let error = match result {
            Ok(change) => return change,
            Err(error) => error,
        };
        (self.position, self.events, self.pause) = (None, None, true);
        let cluster = &self.api.cluster;
        match error {
            // The kind was served and its definition is gone, which takes all its objects along.
            _ if error.is(404) => Change::Listed(Vec::new()),
            ApiError::Unreachable(cause) => Change::Gap(format!("cluster {cluster} was unreachable: {cause}")),
            _ if error.is(410) || error.is_transient() => {
                Change::Gap(format!("the watch on {cluster} may have lost events: {error}"))
            }
            _ => Change::Refused(format!("cannot watch {} on {cluster}: {error}", self.partial)),
        }
    }

    async fn list(&mut self) -> ApiResult<Change> {
        let Some(resource) = self.api.resource(self.partial.api_version(), self.partial.kind()).await? else {
            self.pause = true;
            return Ok(Change::NeverServed);
        };
        if !resource.namespaced && self.partial.namespace().is_some() {
            return Ok(Change::Refused(format!("{} has no namespace, and the check gives one", self.partial.kind())));
        }
        let name = self.partial.name().map(|name| format!("metadata.name={name}")).unwrap_or_default();
        let collection = resource.collection(self.partial.namespace());
        let url = format!("{collection}?labelSelector={}&fieldSelector={}", escape(&self.labels), escape(&name));
        let mut list = self.api.get(&url).await?;
        self.position = Some((url, text(&list["metadata"]["resourceVersion"]).into()));
        Ok(Change::Listed(take_items(&mut list).into_iter().map(|object| self.complete(object)).collect()))
    }

    async fn watch(&mut self) -> ApiResult<Change> {
        while let Some((url, version)) = &mut self.position {
            let Some(events) = &mut self.events else {
                let url = format!("{url}&watch=true&allowWatchBookmarks=true&resourceVersion={version}");
                self.events = Some(self.api.lines(&url).await?.boxed());
                continue;
            };
            // A watch that the server ends in good order resumes where it was, with nothing lost.
            let Some(line) = events.next().await else {
                self.events = None;
                tokio::time::sleep(RETRY / 10).await;
                continue;
            };
            let broken = |error: &dyn std::error::Error| ApiError::Unreachable(crate::error::with_causes(error));
            let mut event: Value =
                serde_json::from_str(&line.map_err(|error| broken(&error))?).map_err(|error| broken(&error))?;
            let object = event.get_mut("object").map(Value::take).unwrap_or_default();
            if event["type"] == "ERROR" {
                return Err(ApiError::Refused { code: 410, message: text(&object["message"]).into() });
            }
            *version = text(&object["metadata"]["resourceVersion"]).into();
            match text(&event["type"]) {
                "BOOKMARK" => {}
                "DELETED" => return Ok(Change::Deleted(self.complete(object))),
                _ => return Ok(Change::Changed(self.complete(object))),
            }
        }
        self.list().await
    }

    /// The items of a list come without their kind.
    fn complete(&self, mut object: Value) -> Value {
        if let Some(fields) = object.as_object_mut() {
            fields.insert("apiVersion".into(), self.partial.api_version().into());
            fields.insert("kind".into(), self.partial.kind().into());
        }
        object
    }
}
