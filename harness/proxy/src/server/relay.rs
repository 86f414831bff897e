//! Forwards the requests of one client connection to the API server, and applies the rules to them.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE, USER_AGENT};
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::encoding::{self, Encoding, Metadata};
use super::journal::Outcome;
use super::request::{RequestInfo, Target, list_at_version};
use super::rules::{InjectedRule, Rules};
use super::user::User;
use super::watch::ProxiedWatch;
use super::{API_PORT, MAX_HEADER_BYTES, blocked, conflict, tls};
use crate::protocol::{INJECTED_BY, ProxyEffect};

type Body = UnsyncBoxBody<Bytes, hyper::Error>;

pub struct Relay {
    /// Each relay has its own HTTP client, so that the API server sees one connection for each client connection.
    server: legacy::Client<HttpsConnector<HttpConnector>, Body>,
    user_of_certificate: Option<User>,
    peer: SocketAddr,
    rules: Arc<Rules>,
    /// Cancelled when the API server goes away. That closes the client's connection, as it would without a proxy.
    pub server_is_gone: CancellationToken,
}

impl Relay {
    pub fn new(client: tls::TlsClient, peer: SocketAddr, rules: Arc<Rules>) -> Self {
        let server = legacy::Client::builder(TokioExecutor::new())
            .http2_only(client.speaks_http2)
            .http2_max_header_list_size(MAX_HEADER_BYTES)
            .pool_idle_timeout(None)
            .build(tls::connector(client.upstream));
        Self { server, user_of_certificate: client.user, peer, rules, server_is_gone: CancellationToken::new() }
    }

    /// An error resets the request's stream in HTTP/2, and closes its connection in HTTP/1.
    pub async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        let mut request = request.map(BodyExt::boxed_unsync);
        let mut info = self.info_of(&request);
        if info.user.is_master {
            return self.forward(request).await;
        }
        self.rules.journal.note_arrival(&info);
        if self.rules.any_is_active() || self.rules.journal.is_recording() {
            read_body_into(&mut info.target, &mut request).await?;
        }
        if let Some(rule) = self.rules.follow_restarts(&info) {
            return self.pass_stale(rule, info, request).await;
        }
        let is_for_requests = InjectedRule::is_for_requests;
        match self.rules.first_to_fire(&info, is_for_requests).or_else(|| self.rules.sweep.due(&info, is_for_requests))
        {
            Some(rule) => self.fire(&rule, info, request).await,
            None => self.pass(info, request, None).await,
        }
    }

    fn info_of(&self, request: &Request<Body>) -> RequestInfo {
        let headers = request.headers();
        RequestInfo {
            user: self.user_of_certificate.clone().unwrap_or_else(|| User::of_headers(headers)),
            agent: headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default().into(),
            peer: self.peer,
            target: Target::of(request.method(), request.uri()),
        }
    }

    async fn fire(&self, rule: &InjectedRule, info: RequestInfo, request: Request<Body>) -> Result<Response<Body>> {
        match rule.effect() {
            ProxyEffect::Status(code) => {
                rule.record_firing(&info);
                blocked::log(&info, code)?;
                let outcome = Outcome { status: code, is_faulted: true, ..Outcome::default() };
                self.rules.journal.record(&info, Instant::now(), outcome);
                // A client that is still sending would see a broken connection, and not the status.
                request.into_body().collect().await?;
                let status = encoding::failure(code, &format!("{INJECTED_BY} `{}`", rule.id()));
                let response = Response::builder().status(code).header(CONTENT_TYPE, "application/json");
                Ok(response.body(whole(status.to_string().into()))?)
            }
            ProxyEffect::Delay(delay) => {
                rule.record_firing(&info);
                rule.lifted.run_until_cancelled(tokio::time::sleep(delay)).await;
                match self.rules.search_rule_after(rule, &info) {
                    Some(next) => Box::pin(self.fire(&next, info, request)).await,
                    None => self.pass(info, request, None).await,
                }
            }
            ProxyEffect::Conflict => self.cause_conflict(rule, info, request).await,
            ProxyEffect::LoseAnswer | ProxyEffect::KillClient => {
                self.forward_and_record(&info, request, true).await?;
                rule.record_firing(&info);
                if rule.effect() == ProxyEffect::KillClient {
                    self.rules.sweep.note_kill();
                    // The client must not continue before the harness has killed it, which cancels this future.
                    let _client = WaitingClient(rule);
                    rule.lifted.cancelled().await;
                }
                bail!("rule `{}` has dropped a response", rule.id())
            }
            ProxyEffect::HoldWatch | ProxyEffect::ExpireWatch => self.pass(info, request, None).await,
        }
    }

    /// The rule fires only if the API server itself responds with 409.
    async fn cause_conflict(
        &self,
        rule: &InjectedRule,
        info: RequestInfo,
        request: Request<Body>,
    ) -> Result<Response<Body>> {
        let mut is_changed = false;
        if info.target.has_precondition {
            let changed = conflict::change_resource_version(request.uri().path(), &info.target).await;
            is_changed = changed.inspect_err(|error| tracing::info!("cannot cause a conflict: {error:#}")).is_ok();
        }
        let response = self.forward_and_record(&info, request, is_changed).await?;
        if is_changed && response.status() == StatusCode::CONFLICT {
            rule.record_firing(&info);
        } else {
            rule.progress().close();
        }
        Ok(response)
    }

    /// Answers a restarted client as an API server would whose cache is still at the rule's resource version.
    async fn pass_stale(
        &self,
        rule: Arc<InjectedRule>,
        info: RequestInfo,
        mut request: Request<Body>,
    ) -> Result<Response<Body>> {
        let Some(version) = rule.stale_version().filter(|_| info.target.verb == "list") else {
            return self.pass(info, request, Some(rule)).await;
        };
        *request.uri_mut() = list_at_version(request.uri(), version)?;
        let response = self.forward_and_record(&info, request, false).await?;
        // If etcd has compacted that version, the client gets a 410 and lists the current state.
        if response.status().is_success() {
            rule.note_stale_list(&info.target.resource);
        }
        Ok(response)
    }

    /// Forwards a request. If it is a watch, the rules keep applying to its events for as long as it is open, and it
    /// starts with a hold by `held_by`.
    async fn pass(
        &self,
        info: RequestInfo,
        mut request: Request<Body>,
        held_by: Option<Arc<InjectedRule>>,
    ) -> Result<Response<Body>> {
        if info.target.verb != "watch" {
            return self.forward_and_record(&info, request, false).await;
        }
        request.headers_mut().remove(ACCEPT_ENCODING);
        let response = self.forward_and_record(&info, request, false).await?;
        let Some(encoding) = Encoding::of(response.headers()).filter(|_| response.status() == StatusCode::OK) else {
            return Ok(response);
        };
        let (head, body) = response.into_parts();
        let chunks = until_broken(body.into_data_stream(), self.server_is_gone.clone());
        let events =
            ProxiedWatch::new(info, encoding, self.rules.clone(), chunks.boxed()).held_by(held_by).into_stream();
        Ok(Response::from_parts(head, StreamBody::new(events.map(|event| Ok(Frame::data(event)))).boxed_unsync()))
    }

    /// Forwards a request, and adds it to the journal if the journal is recording.
    async fn forward_and_record(
        &self,
        info: &RequestInfo,
        mut request: Request<Body>,
        is_faulted: bool,
    ) -> Result<Response<Body>> {
        let (journal, target) = (&self.rules.journal, &info.target);
        if !journal.is_recording() {
            return self.forward(request).await;
        }
        request.headers_mut().remove(ACCEPT_ENCODING);
        let (arrived, known_version) = (Instant::now(), journal.newest_version());
        let mut response = self.forward(request).await?;
        let status = response.status();
        let has_changed = target.is_write() && status.is_success();
        let mut outcome = Outcome { status: status.as_u16(), has_changed, is_faulted, ..Outcome::default() };
        // The response for a subresource such as `pods/proxy` may be a stream that never ends.
        let is_a_plain_get = target.verb == "get" && !target.resource.is_empty() && target.resource == target.plural();
        if let Some(encoding) = Encoding::of(response.headers()).filter(|_| has_changed || is_a_plain_get) {
            outcome.object = metadata_in(response.body_mut(), encoding).await?;
        }
        if has_changed && let Ok(version) = outcome.object.resource_version.parse() {
            outcome.has_changed = version > known_version || target.verb == "delete";
            journal.record_version(version);
        }
        journal.record(info, arrived, outcome);
        Ok(response)
    }

    async fn forward(&self, mut request: Request<Body>) -> Result<Response<Body>> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() = format!("https://127.0.0.1:{API_PORT}{path}").parse()?;
        // Lets the audit log show the client's address.
        request.headers_mut().insert("x-forwarded-for", self.peer.ip().to_string().parse()?);
        let client_side = hyper::upgrade::on(&mut request);
        let mut response = match self.server.request(request).await {
            Ok(response) => response,
            Err(error) => {
                if error.is_connect() {
                    self.server_is_gone.cancel();
                }
                return Err(error.into());
            }
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            tokio::spawn(tunnel(client_side, hyper::upgrade::on(&mut response)));
        }
        Ok(response.map(BodyExt::boxed_unsync))
    }
}

/// The client of a `kill-client` rule, for as long as it waits for its response.
struct WaitingClient<'a>(&'a InjectedRule);

impl Drop for WaitingClient<'_> {
    fn drop(&mut self) {
        self.0.progress().is_killed = true;
    }
}

/// Adds what only the body tells: the name of a new object, and whether an update has a precondition.
async fn read_body_into(target: &mut Target, request: &mut Request<Body>) -> Result<()> {
    let Some(encoding) = Encoding::of(request.headers()) else { return Ok(()) };
    if target.has_name_in_body() {
        target.name = metadata_in(request.body_mut(), encoding).await?.name;
    } else if target.is_update() {
        target.has_precondition = !metadata_in(request.body_mut(), encoding).await?.resource_version.is_empty();
    }
    Ok(())
}

/// Ends the stream at its first error, because a broken HTTP/2 body repeats its error forever.
fn until_broken<E>(
    chunks: impl Stream<Item = Result<Bytes, E>>,
    broken: CancellationToken,
) -> impl Stream<Item = Bytes> {
    chunks.scan(broken, |broken, chunk| std::future::ready(chunk.inspect_err(|_| broken.cancel()).ok()))
}

/// Reads the object's metadata from `body`, which can still be sent afterwards. Missing fields are empty.
async fn metadata_in(body: &mut Body, encoding: Encoding) -> Result<Metadata> {
    let object = (&mut *body).collect().await?.to_bytes();
    let metadata = encoding.metadata(&object).unwrap_or_default();
    *body = whole(object);
    Ok(metadata)
}

fn whole(content: Bytes) -> Body {
    Full::new(content).map_err(|never| match never {}).boxed_unsync()
}

/// Copies bytes both ways on an upgraded connection, for `exec`, `attach` and `port-forward`.
async fn tunnel(client_side: OnUpgrade, server_side: OnUpgrade) -> Result<()> {
    let (client, server) = tokio::try_join!(client_side, server_side)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_body_is_not_read_past_its_error() {
        let (body, broken) = ([Ok(Bytes::from("before")), Err(()), Ok(Bytes::from("after"))], CancellationToken::new());
        let chunks: Vec<Bytes> = until_broken(futures::stream::iter(body), broken.clone()).collect().await;
        assert_eq!(chunks, ["before"]);
        assert!(broken.is_cancelled());
    }
}
