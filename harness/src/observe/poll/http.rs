//! Sends an HTTP request to each selected pod through a port-forward. Unlike the API server's proxy, that passes on
//! every header, and never answers in the pod's place.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::api::Portforwarder;
use kube::client::ConfigExt;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

use super::PollResult;
use super::targets::{http_targets, in_parallel, name_of, port_number, request_failed, running_ids};
use crate::cluster::Api;
use crate::error::{Context, with_causes};
use crate::spec::{HttpProbe, TlsSettings};
use crate::verdict::{PollError, Reading};

const MAX_BODY_BYTES: usize = 16 << 20;
const TOKEN_LIFETIME: Duration = Duration::from_secs(600);
/// If the pod refuses the connection, the kubelet's explanation comes about as soon as the end of the stream.
const EXPLANATION_DELAY: Duration = Duration::from_millis(200);

type Response = http::Response<bytes::Bytes>;
type TransportResult<T> = Result<T, Box<dyn StdError + Send + Sync>>;

pub struct HttpClient {
    probe: HttpProbe,
    /// The token of the probe's ServiceAccount, and when it was issued.
    token: Option<(String, Instant)>,
}

/// A pod, with its response or the reason why it gave none.
pub struct PodResponse<R = Value> {
    pub pod: Value,
    pub response: Result<R, String>,
}

impl HttpClient {
    pub fn new(probe: HttpProbe) -> Self {
        Self { probe, token: None }
    }

    pub async fn poll(&mut self, api: &Api) -> PollResult<Vec<Reading>> {
        let reading = |PodResponse { pod, response }| Reading::new(name_of(&pod).into(), response);
        Ok(self.responses(api).await?.into_iter().map(reading).collect())
    }

    /// Each response is the value of the CEL variable `response`.
    pub async fn responses(&mut self, api: &Api) -> PollResult<Vec<PodResponse>> {
        let convert = |PodResponse { pod, response }| PodResponse { pod, response: response.map(as_variable) };
        Ok(self.raw_responses(api).await?.into_iter().map(convert).collect())
    }

    pub async fn raw_responses(&mut self, api: &Api) -> PollResult<Vec<PodResponse<Response>>> {
        let tls = self.probe.tls.as_ref().map(connector).transpose().map_err(PollError::Mistake)?;
        let (pods, port) = http_targets(api, &self.probe).await?;
        self.renew_token(api).await?;
        let (client, port, tls) = (&*self, &port, tls.as_ref());
        let mut requests = Vec::new();
        for pod in pods {
            requests.push(async move {
                let response = timeout(client.probe.timeout.0, client.request(api, &pod, port, tls)).await;
                let timed_out = |_| Err(format!("no response within {}", client.probe.timeout));
                PodResponse { response: response.unwrap_or_else(timed_out), pod }
            });
        }
        Ok(in_parallel(requests).await)
    }

    async fn renew_token(&mut self, api: &Api) -> PollResult<()> {
        let is_fresh = self.token.as_ref().is_some_and(|(_, issued)| issued.elapsed() < TOKEN_LIFETIME / 2);
        let Some(account) = self.probe.service_account.as_ref().filter(|_| !is_fresh) else { return Ok(()) };
        let (namespace, name) = account.split_once('/').unwrap_or((&self.probe.namespace, account));
        let token = api.token(namespace, name, TOKEN_LIFETIME).await;
        self.token = Some((token.map_err(|error| request_failed("get a token", &error))?, Instant::now()));
        Ok(())
    }

    async fn request(
        &self,
        api: &Api,
        pod: &Value,
        port: &str,
        tls: Option<&TlsConnector>,
    ) -> Result<Response, String> {
        if running_ids(pod, None).is_empty() {
            return Err("it is not running".into());
        }
        let port = port_number(pod, port)?;
        let forward = |client| async move {
            kube::Api::<Pod>::namespaced(client, &self.probe.namespace).portforward(name_of(pod), &[port]).await
        };
        let mut tunnel = Tunnel(api.call(forward).await.map_err(|error| format!("cannot reach the pod: {error}"))?);
        let (Some(stream), Some(explanation)) = (tunnel.0.take_stream(port), tunnel.0.take_error(port)) else {
            return Err("cannot reach the pod: the port-forward has no stream".into());
        };
        let error = match Box::pin(self.connect_and_send(stream, tls)).await {
            Ok(response) => return Ok(response),
            Err(error) => with_causes(&*error),
        };
        match timeout(EXPLANATION_DELAY, explanation).await {
            Ok(Some(cause)) if cause.contains("connection refused") => Err(format!("nothing listens on port {port}")),
            _ => Err(format!("no response on port {port}: {error}")),
        }
    }

    async fn connect_and_send(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        tls: Option<&TlsConnector>,
    ) -> TransportResult<Response> {
        let mut request = self.probe.request()?;
        if let Some((token, _)) = &self.token {
            request.headers_mut().insert(AUTHORIZATION, format!("Bearer {token}").parse()?);
        }
        match tls {
            Some(tls) => send(tls.connect(self.probe.host().try_into()?, stream).await?, request).await,
            None => send(stream, request).await,
        }
    }
}

/// Ends its port-forward when it is dropped.
struct Tunnel(Portforwarder);

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: http::Request<String>,
) -> TransportResult<Response> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let exchange = async {
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok(Response::from_parts(head, Limited::new(body, MAX_BODY_BYTES).collect().await?.to_bytes()))
    };
    // If the connection fails, the exchange fails too, with the cause.
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        response = exchange => response,
        response = drive => response,
    }
}

fn as_variable(response: Response) -> Value {
    let mut headers = Map::new();
    for name in response.headers().keys() {
        let values = response.headers().get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        headers.insert(name.to_string(), Vec::from_iter(values).join(", ").into());
    }
    json!({"status": response.status().as_u16(), "headers": headers, "body": String::from_utf8_lossy(response.body())})
}

fn connector(settings: &TlsSettings) -> crate::error::Result<TlsConnector> {
    let mut config = kube::Config::new(http::Uri::default());
    config.accept_invalid_certs = settings.insecure_skip_verify;
    let authorities = pem::parse_many(settings.ca.as_deref().unwrap_or_default()).input("`ca` is not PEM")?;
    if settings.ca.is_some() && authorities.is_empty() {
        return Err(crate::error::Error::input("`ca` has no PEM certificate; decode base64 with `unbase64`"));
    }
    config.root_cert = Some(authorities.into_iter().map(pem::Pem::into_contents).collect());
    config.auth_info.client_certificate_data = settings.certificate.as_ref().map(|pem| BASE64_STANDARD.encode(pem));
    config.auth_info.client_key_data = settings.key.as_ref().map(|pem| BASE64_STANDARD.encode(pem).into());
    Ok(Arc::new(config.rustls_client_config().input("cannot use `tls`")?).into())
}
