//! Makes a conflict real. A client may answer a 409 by waiting for the watch event of the change that caused it, so the
//! object has to change.

use std::path::Path;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::Request;
use http::header::{CONTENT_TYPE, USER_AGENT};
use http_body_util::Full;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use super::request::Target;
use super::{API_PORT, PKI_DIR, tls};

const ANNOTATION: &str = "hubspoke.local/conflict";

/// Adds an annotation to the object that the request to `path` is about, and removes it again.
pub async fn change_resource_version(path: &str, target: &Target) -> Result<()> {
    let subresource = &target.resource[target.plural().len()..];
    let url = format!("https://127.0.0.1:{API_PORT}{}", path.strip_suffix(subresource).unwrap_or(path));
    let connector = tls::connector(tls::administrator(Path::new(PKI_DIR))?);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    for value in [json!("yes"), Value::Null] {
        let patch = json!({"metadata": {"annotations": {ANNOTATION: value}}}).to_string();
        let request = Request::patch(&url)
            .header(CONTENT_TYPE, "application/merge-patch+json")
            .header(USER_AGENT, "hubspoke-proxy")
            .body(Full::new(Bytes::from(patch)))?;
        let status = client.request(request).await?.status();
        ensure!(status.is_success(), "a patch of {url} got {status}");
    }
    Ok(())
}
