//! Downloads a manifest while its step is planned.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use ureq::tls::{RootCerts, TlsConfig};

use crate::error::{Context, Error, Result};
use crate::host::{is_on_loopback, lock};
use crate::spec::reader;
use crate::time_limits::Limit;

const TIMEOUT: Limit = Limit::seconds(120);

/// A step is planned several times, and has to get the same objects each time.
static DOWNLOADED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

pub fn text_at(url: &str, offline: bool) -> Result<String> {
    if !["https://", "http://"].iter().any(|scheme| url.starts_with(scheme)) {
        return Err(Error::input(format!("`{url}` is not an http:// or https:// URL; for a path, use `file`")));
    }
    if offline && !is_on_loopback(url) {
        return Err(Error::input(format!("offline, {url} is not downloaded; save it, and use `file`")));
    }
    if let Some(text) = lock(&DOWNLOADED).get(url) {
        return Ok(text.clone());
    }
    let text = download(url)?;
    Ok(lock(&DOWNLOADED).entry(url.into()).or_insert(text).clone())
}

fn download(url: &str) -> Result<String> {
    #[allow(deprecated, reason = "kube is built on ring, so the workspace has no other provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(provider);
    let agent = ureq::Agent::config_builder().tls_config(tls.build()).timeout_global(Some(TIMEOUT.get())).build();
    match agent.new_agent().get(url).call() {
        Ok(response) => reader::read_text_from(Path::new(url), response.into_body().into_reader()),
        Err(ureq::Error::StatusCode(404)) => Err(Error::input(format!("there is no file at {url}; check its version"))),
        Err(error) => Err(error).environment(format!("cannot download {url}")),
    }
}
