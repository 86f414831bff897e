//! Sends requests to a cluster's API server, through a handle that stays valid when the cluster is recreated.

mod aliases;
mod error;
mod kinds;
mod objects;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::PostParams;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::{Instant, sleep, timeout};

pub use aliases::KindLookup;
pub use error::{ApiError, ApiResult, Unreachable};
pub use kinds::Resource;
pub use objects::{FIELD_MANAGER, ObjectClient, PatchType};

use crate::error::{Context, Result};
use crate::host::lock;
use crate::spec::KindName;
use crate::time_limits::Limit;

const REQUEST_TIMEOUT: Limit = Limit::seconds(60);
const PING_TIMEOUT: Limit = Limit::seconds(10);
const THROTTLED_RETRY_TIME: Limit = Limit::seconds(30);
const THROTTLED_PAUSE: Duration = Duration::from_millis(250);

/// Percent-encodes a segment of a path that kube has no function for.
pub fn escape(segment: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(segment, RESERVED).to_string()
}

/// A client for one cluster. It stays valid when the cluster is recreated, because every request uses the current
/// connection.
#[derive(Clone)]
pub struct Api {
    pub cluster: Arc<str>,
    client: Arc<Mutex<Option<kube::Client>>>,
    served: Arc<Mutex<HashMap<kinds::KindKey, Resource>>>,
    aliases: Arc<Mutex<HashMap<String, KindName>>>,
    connections: Arc<AtomicU64>,
    /// How long a request that gets a 429 is retried.
    retry_for: Duration,
}

impl Api {
    pub fn new(cluster: &str) -> Self {
        Self {
            cluster: cluster.into(),
            client: Arc::default(),
            served: Arc::default(),
            aliases: Arc::default(),
            connections: Arc::default(),
            retry_for: THROTTLED_RETRY_TIME.get(),
        }
    }

    /// A handle that does not retry a 429, for a caller that does and reports its own retries.
    pub fn without_retries(&self) -> Self {
        Self { retry_for: Duration::ZERO, ..self.clone() }
    }

    pub fn connect(&self, mut config: kube::Config) -> Result<()> {
        // A silent retry would hide an outage from the checks.
        config.default_retry = false;
        config.connect_timeout = Some(PING_TIMEOUT.get());
        config.read_timeout = None;
        config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(FIELD_MANAGER)));
        // An HTTP proxy would connect to its own loopback address, and not to this machine's.
        if matches!(config.cluster_url.host(), Some("127.0.0.1" | "localhost" | "[::1]")) {
            config.proxy_url = None;
        }
        let client = kube::Client::try_from(config).input(format!("cannot make a client for {}", self.cluster))?;
        *lock(&self.client) = Some(client);
        self.connections.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    /// A counter that changes whenever a different cluster may be behind the same address.
    pub fn connection(&self) -> u64 {
        self.connections.load(Ordering::Relaxed)
    }

    pub fn client(&self) -> ApiResult<kube::Client> {
        Ok(lock(&self.client).clone().ok_or(Unreachable::NotBooted)?)
    }

    /// The namespace of the kubeconfig's context, which kubectl also uses by default.
    pub fn default_namespace(&self) -> String {
        lock(&self.client).as_ref().map_or("default", kube::Client::default_namespace).into()
    }

    /// Sends a request with the current client and a timeout, and retries it while it gets a 429.
    pub async fn call<T, F>(&self, request: impl Fn(kube::Client) -> F) -> ApiResult<T>
    where
        F: Future<Output = kube::Result<T>>,
    {
        retry_throttled(self.retry_for, || async { Ok(request(self.client()?).await?) }).await
    }

    /// Gets a non-resource path, such as `/readyz`.
    pub async fn get_text(&self, path: &str) -> ApiResult<String> {
        self.call(|client| async move { client.request_text(plain_get(path)?).await }).await
    }

    /// Gets a non-resource path whose response is not text. A status other than 2xx is no error.
    pub async fn get_bytes(&self, path: &str) -> ApiResult<http::Response<Bytes>> {
        let get = |client: kube::Client| async move {
            let (head, body) = client.send(plain_get(path)?.map(Into::into)).await?.into_parts();
            Ok(http::Response::from_parts(head, body.collect_bytes().await?))
        };
        self.call(get).await
    }

    pub async fn ping(&self) -> ApiResult<()> {
        timeout(PING_TIMEOUT.get(), self.get_text("/version"))
            .await
            .map_err(|_| Unreachable::TimedOut(PING_TIMEOUT.get()))??;
        Ok(())
    }

    /// Requests a token for a ServiceAccount.
    pub async fn token(&self, namespace: &str, account: &str, lifetime: Duration) -> ApiResult<String> {
        let request = &serde_json::json!({"spec": {"expirationSeconds": lifetime.as_secs()}});
        let send = |client| async move {
            let accounts = kube::Api::<ServiceAccount>::namespaced(client, namespace);
            accounts.create_subresource("token", account, &PostParams::default(), request).await
        };
        let response: serde_json::Value = self.call(send).await?;
        Ok(crate::json::text(&response["status"]["token"]).into())
    }

    /// The API server's own time, in whole seconds.
    pub async fn date(&self) -> ApiResult<jiff::Timestamp> {
        let response = self.get_bytes("/version").await?;
        let header = response.headers().get(http::header::DATE).map(http::HeaderValue::as_bytes).unwrap_or_default();
        Ok(jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).map_err(Unreachable::NoDateHeader)?)
    }
}

fn plain_get(path: &str) -> kube::Result<http::Request<Vec<u8>>> {
    http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)
}

/// Retries a request while it gets a 429. That is safe, because the server has not acted on the request.
async fn retry_throttled<T, F: Future<Output = ApiResult<T>>>(
    retry_for: Duration,
    send: impl Fn() -> F,
) -> ApiResult<T> {
    let deadline = Instant::now() + retry_for;
    loop {
        match timeout(REQUEST_TIMEOUT.get(), send()).await.map_err(|_| Unreachable::TimedOut(REQUEST_TIMEOUT.get()))? {
            Err(error) if error.is(429) && Instant::now() < deadline => sleep(THROTTLED_PAUSE).await,
            response => return response,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_429_is_retried_for_a_while_and_no_other_refusal_is() {
        let refused_until = async |code: u16, seconds: u64| {
            let end = tokio::time::Instant::now() + Duration::from_secs(seconds);
            let refusal = || Err(ApiError::Refused { code, message: String::new() });
            retry_throttled(THROTTLED_RETRY_TIME.get(), || async {
                if tokio::time::Instant::now() < end { refusal() } else { Ok(()) }
            })
            .await
        };
        refused_until(429, 20).await.unwrap();
        assert!(refused_until(429, 40).await.unwrap_err().is(429));
        assert!(refused_until(503, 1).await.unwrap_err().is(503));
    }
}
