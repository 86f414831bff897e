//! Pulls an image as `docker pull` would.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bollard::auth::DockerCredentials;
use bollard::models::CreateImageInfo;
use bollard::query_parameters::CreateImageOptions;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures::StreamExt;

use super::error::RequestContext;
use super::{Engine, EngineError, EngineResult};
use crate::time_limits::Limit;

/// The name that `docker login` uses for Docker Hub, the registry of a reference that names none.
const DEFAULT_REGISTRY: &str = "https://index.docker.io/v1/";
const PROGRESS_PERIOD: Duration = Duration::from_secs(2);
/// The engine also reports its own retries, so a longer silence means that the pull has stalled.
const STALL_TIMEOUT: Limit = Limit::seconds(300);

impl Engine {
    pub(super) async fn pull(&self, reference: &str, progress: &impl Fn(String)) -> EngineResult<()> {
        progress(format!("pulling {reference}"));
        let registry = registry_of(reference);
        let (credentials, cannot) = match login_for(registry) {
            Ok(Some(login)) => (Some(login), format!("cannot pull {reference} with the login for {registry}")),
            Ok(None) => (None, format!("cannot pull {reference} (if it needs a login, run `docker login {registry}`)")),
            // A credential helper fails for a registry that it has no login for, and most images need no login.
            Err(cause) => (None, format!("cannot pull {reference}, without a login ({cause})")),
        };
        // With no tag at all, the engine would pull every tag of the repository.
        let untagged = !reference.rsplit('/').next().unwrap_or_default().contains([':', '@']);
        let options = CreateImageOptions {
            from_image: Some(reference.into()),
            tag: untagged.then(|| "latest".into()),
            ..Default::default()
        };
        let mut updates = self.api.create_image(Some(options), None, credentials);
        let (mut downloads, mut last_report) = (PullProgress::default(), Instant::now());
        let mut reported = String::new();
        loop {
            let stalled = |_| EngineError::PullStalled { reference: reference.into(), silence: STALL_TIMEOUT.get() };
            let Some(info) = tokio::time::timeout(STALL_TIMEOUT.get(), updates.next()).await.map_err(stalled)? else {
                return Ok(());
            };
            downloads.update(info.during(&cannot)?);
            // The amount stays the same while the engine unpacks the layers.
            if last_report.elapsed() >= PROGRESS_PERIOD && !downloads.0.is_empty() && downloads.to_string() != reported
            {
                reported = downloads.to_string();
                progress(format!("pulling {reference}: {reported}"));
                last_report = Instant::now();
            }
        }
    }
}

fn registry_of(reference: &str) -> &str {
    match reference.split_once('/') {
        Some(("docker.io" | "index.docker.io", _)) => DEFAULT_REGISTRY,
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => first,
        _ => DEFAULT_REGISTRY,
    }
}

fn login_for(registry: &str) -> Result<Option<DockerCredentials>, CredentialRetrievalError> {
    use CredentialRetrievalError::{ConfigNotFound, ConfigReadError, NoCredentialConfigured};
    let found = match docker_credential::get_credential(registry) {
        Err(ConfigNotFound | ConfigReadError | NoCredentialConfigured) => {
            docker_credential::get_podman_credential(registry)
        }
        other => other,
    };
    let mut login = DockerCredentials { serveraddress: Some(registry.into()), ..Default::default() };
    match found {
        Ok(DockerCredential::IdentityToken(token)) => login.identitytoken = Some(token),
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            (login.username, login.password) = (Some(user), Some(password))
        }
        Err(ConfigNotFound | ConfigReadError | NoCredentialConfigured) => return Ok(None),
        Err(cause) => return Err(cause),
    }
    Ok(Some(login))
}

/// The progress of each layer's download, keyed by layer ID.
#[derive(Default)]
struct PullProgress(HashMap<String, LayerDownload>);

#[derive(Default)]
struct LayerDownload {
    bytes: i64,
    total: i64,
}

impl PullProgress {
    fn update(&mut self, info: CreateImageInfo) {
        let (Some(layer), Some(status)) = (info.id, info.status) else { return };
        if let ("Downloading", Some(detail)) = (status.as_str(), info.progress_detail) {
            self.0
                .insert(layer, LayerDownload { bytes: detail.current.unwrap_or(0), total: detail.total.unwrap_or(0) });
        } else if let ("Download complete", Some(download)) = (status.as_str(), self.0.get_mut(&layer)) {
            download.bytes = download.total;
        }
    }
}

impl std::fmt::Display for PullProgress {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let bytes: i64 = self.0.values().map(|download| download.bytes).sum();
        let total: i64 = self.0.values().map(|download| download.total).sum();
        write!(out, "{} of {} MiB", bytes >> 20, total >> 20)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_segment_is_a_registry_only_if_it_looks_like_a_host() {
        let references =
            ["app:1.0", "team/app", "docker.io/team/app", "localhost/app", "r.test:5000/team/app@sha256:0"];
        let default = DEFAULT_REGISTRY;
        assert_eq!(references.map(registry_of), [default, default, default, "localhost", "r.test:5000"]);
    }
}
