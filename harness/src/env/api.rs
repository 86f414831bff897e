//! A cluster's API as plain JSON, with a memory of every kind it has served.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{AsyncBufReadExt, Stream};
use http::Method;
use serde_json::Value;

use crate::error::{Context, Result, with_causes};
use crate::host::lock;
use crate::json::{items, take_items};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const THROTTLED_FOR: Duration = Duration::from_secs(30);
const THROTTLED_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{code} {message}")]
    Refused { code: u16, message: String },
    #[error("{0}")]
    Unreachable(String),
}

pub type ApiResult<T> = std::result::Result<T, ApiError>;

impl ApiError {
    pub fn is(&self, status: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status)
    }

    /// Whether the same request could work a moment later.
    pub fn is_transient(&self) -> bool {
        !matches!(self, Self::Refused { code: 400..=428, .. })
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            other => Self::Unreachable(with_causes(&other)),
        }
    }
}

/// Where the objects of one kind live.
#[derive(Clone, Debug)]
pub struct Resource {
    api_version: String,
    pub plural: String,
    pub namespaced: bool,
    /// A review, for example, is only ever answered.
    pub watchable: bool,
}

impl Resource {
    pub fn collection(&self, namespace: Option<&str>) -> String {
        let scope = namespace.filter(|_| self.namespaced).map(|name| format!("/namespaces/{}", escape(name)));
        format!("{}{}/{}", group_path(&self.api_version), scope.unwrap_or_default(), self.plural)
    }

    pub fn object(&self, namespace: Option<&str>, name: &str) -> String {
        format!("{}/{}", self.collection(namespace.or(Some("default"))), escape(name))
    }
}

pub fn group_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

/// Percent-encodes a path segment or a query value.
pub fn escape(text: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte);
    text.bytes().map(|byte| if plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") }).collect()
}

/// Stays valid when the cluster is rebuilt: every request takes the current connection.
#[derive(Clone)]
pub struct Api {
    pub cluster: Arc<str>,
    client: Arc<Mutex<Option<kube::Client>>>,
    served: Arc<Mutex<HashMap<(String, String), Resource>>>,
    connections: Arc<AtomicU64>,
    /// How long a request that gets a 429 is sent again.
    patience: Duration,
}

impl Api {
    pub fn new(cluster: &str) -> Self {
        Self {
            cluster: cluster.into(),
            client: Arc::default(),
            served: Arc::default(),
            connections: Arc::default(),
            patience: THROTTLED_FOR,
        }
    }

    /// For a caller that makes its own retries, and reports them.
    pub fn without_retries(&self) -> Self {
        Self { patience: Duration::ZERO, ..self.clone() }
    }

    pub fn connect(&self, mut config: kube::Config) -> Result<()> {
        // A silent retry would hide an outage from the checks.
        config.default_retry = false;
        config.connect_timeout = Some(PING_TIMEOUT);
        config.read_timeout = None;
        if config.cluster_url.host() == Some("127.0.0.1") {
            config.proxy_url = None;
        }
        let client = kube::Client::try_from(config).input(format!("cannot make a client for {}", self.cluster))?;
        *lock(&self.client) = Some(client);
        self.connections.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    /// Changes whenever another cluster may stand behind the same address.
    pub fn connection(&self) -> u64 {
        self.connections.load(Ordering::Relaxed)
    }

    pub fn client(&self) -> ApiResult<kube::Client> {
        lock(&self.client).clone().ok_or_else(|| ApiError::Unreachable("it has not booted yet".into()))
    }

    pub async fn text(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> ApiResult<String> {
        patiently(self.patience, || async {
            Ok(self.client()?.request_text(request(method.clone(), path, body)?).await?)
        })
        .await
    }

    async fn json(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> ApiResult<Value> {
        let text = self.text(method, path, body).await?;
        serde_json::from_str(&text).map_err(|error| ApiError::Unreachable(format!("{path} gave no JSON: {error}")))
    }

    pub async fn get(&self, path: &str) -> ApiResult<Value> {
        self.json(Method::GET, path, None).await
    }

    pub async fn list(&self, path: &str) -> ApiResult<Vec<Value>> {
        Ok(take_items(&mut self.get(path).await?))
    }

    pub async fn send(&self, method: Method, path: &str, body: &Value) -> ApiResult<Value> {
        self.json(method, path, Some(("application/json", body))).await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> ApiResult<Value> {
        self.json(Method::PATCH, path, Some(("application/merge-patch+json", patch))).await
    }

    /// Server-side apply, or a plain create for an object that has only a `generateName`.
    pub async fn apply(&self, resource: &Resource, object: &Value) -> ApiResult<Value> {
        let namespace = object["metadata"]["namespace"].as_str();
        let Some(name) = object["metadata"]["name"].as_str() else {
            return self.send(Method::POST, &resource.collection(namespace.or(Some("default"))), object).await;
        };
        let path = format!("{}?fieldManager=hubspoke&force=true", resource.object(namespace, name));
        self.json(Method::PATCH, &path, Some(("application/apply-patch+yaml", object))).await
    }

    /// The lines of a response that may go on for as long as the server likes.
    pub async fn lines(&self, path: &str) -> ApiResult<impl Stream<Item = std::io::Result<String>> + use<>> {
        let open = || async { Ok(self.client()?.request_stream(request(Method::GET, path, None)?).await?) };
        let body = patiently(self.patience, open).await?;
        // Not `lines()`, which ends at the first byte of a log that is not UTF-8.
        Ok(futures::stream::try_unfold(Box::pin(body), async |mut body| {
            let mut line = Vec::new();
            let length = body.read_until(b'\n', &mut line).await?;
            Ok((length > 0).then(|| (String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']).to_owned(), body)))
        }))
    }

    pub async fn ping(&self) -> ApiResult<()> {
        let answer = tokio::time::timeout(PING_TIMEOUT, self.get("/version")).await;
        answer.map_err(|_| ApiError::Unreachable(format!("no answer in {PING_TIMEOUT:?}")))?.map(drop)
    }

    /// The API server's own time, in whole seconds.
    pub async fn date(&self) -> ApiResult<jiff::Timestamp> {
        let ask = || async { Ok(self.client()?.send(request(Method::GET, "/version", None)?.map(Into::into)).await?) };
        let answer = patiently(self.patience, ask).await?;
        let header = answer.headers().get(http::header::DATE).map(http::HeaderValue::as_bytes).unwrap_or_default();
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header);
        date.map_err(|_| ApiError::Unreachable("its answers have no Date header".into()))
    }

    /// The kind's resource, if this cluster has served it at any time in this run. It may be gone by now.
    pub async fn resource(&self, api_version: &str, kind: &str) -> ApiResult<Option<Resource>> {
        let known = || lock(&self.served).get(&(api_version.into(), kind.into())).cloned();
        if known().is_none() {
            self.discover(api_version).await?;
        }
        Ok(known())
    }

    /// The kinds that are served in `api_version` now.
    pub async fn discover(&self, api_version: &str) -> ApiResult<Vec<(String, Resource)>> {
        let listing = match self.get(&group_path(api_version)).await {
            Err(error) if error.is(404) => return Ok(Vec::new()),
            other => other?,
        };
        let kind = |entry: &Value| {
            let plural = entry["name"].as_str().filter(|name| !name.contains('/'))?;
            let watchable = ["list", "watch"].iter().all(|verb| items(&entry["verbs"]).contains(&(*verb).into()));
            let namespaced = entry["namespaced"] == true;
            let resource = Resource { api_version: api_version.into(), plural: plural.into(), namespaced, watchable };
            let kind = entry["kind"].as_str()?.to_owned();
            lock(&self.served).insert((api_version.into(), kind.clone()), resource.clone());
            Some((kind, resource))
        };
        Ok(items(&listing["resources"]).iter().filter_map(kind).collect())
    }

    /// Notes a kind that a definition has established.
    pub fn remember(&self, api_version: &str, kind: &str, plural: &str, namespaced: bool) {
        let resource = Resource { api_version: api_version.into(), plural: plural.into(), namespaced, watchable: true };
        lock(&self.served).insert((api_version.into(), kind.into()), resource);
    }
}

/// Sends a request again while it gets a 429: the server has then done nothing, and nothing is lost.
async fn patiently<T, F: Future<Output = ApiResult<T>>>(patience: Duration, send: impl Fn() -> F) -> ApiResult<T> {
    let deadline = tokio::time::Instant::now() + patience;
    loop {
        match tokio::time::timeout(REQUEST_TIMEOUT, send()).await {
            Err(_) => return Err(ApiError::Unreachable(format!("no answer in {REQUEST_TIMEOUT:?}"))),
            Ok(Err(error)) if error.is(429) && tokio::time::Instant::now() < deadline => {
                tokio::time::sleep(THROTTLED_PAUSE).await;
            }
            Ok(answer) => return answer,
        }
    }
}

fn request(method: Method, path: &str, body: Option<(&str, &Value)>) -> ApiResult<http::Request<Vec<u8>>> {
    let request = http::Request::builder().method(method).uri(path);
    let built = match body {
        Some((content_type, body)) => request.header("Content-Type", content_type).body(body.to_string().into_bytes()),
        None => request.body(Vec::new()),
    };
    built.map_err(|error| ApiError::Refused { code: 400, message: format!("{path}: {error}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_429_is_sent_again_for_a_while_and_no_other_refusal_is() {
        let refused_until = async |code: u16, seconds: u64| {
            let end = tokio::time::Instant::now() + Duration::from_secs(seconds);
            let refusal = || Err(ApiError::Refused { code, message: String::new() });
            patiently(THROTTLED_FOR, || async { if tokio::time::Instant::now() < end { refusal() } else { Ok(()) } })
                .await
        };
        refused_until(429, 20).await.unwrap();
        assert!(refused_until(429, 40).await.unwrap_err().is(429));
        assert!(refused_until(503, 1).await.unwrap_err().is(503));
    }
}
