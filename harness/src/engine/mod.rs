//! Access to the Docker engine: labels, networks, images and the reaper.

pub mod archive;
mod container;
mod image;
pub mod reaper;
mod sandbox;

use bollard::Docker;
use tokio_util::task::TaskTracker;

pub use container::{Container, Files};
pub use sandbox::{Network, Sandbox};

use crate::error::{Context, Error, Result, with_causes};

/// On every container, network and volume; its value is the run's id.
pub const RUN_LABEL: &str = "hubspoke.run";

/// Importing a node image is one long request.
const REQUEST_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(900);
const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);

#[derive(Clone)]
pub struct Engine {
    pub api: Docker,
    pub info: std::sync::Arc<bollard::models::SystemInfo>,
    creating: TaskTracker,
}

impl Engine {
    pub async fn connect() -> Result<Self> {
        // rustls cannot pick a provider once a dependent crate enables a second one.
        #[allow(
            deprecated,
            reason = "kube and bollard are built on ring, so it is the one provider that is sure to be there"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let connect = async {
            let api = Docker::connect_with_defaults()?.with_timeout(CONNECT_TIMEOUT).negotiate_version().await?;
            let info = api.info().await?.into();
            Ok(Self { api: api.with_timeout(REQUEST_TIMEOUT), info, creating: TaskTracker::new() })
        };
        connect.await.map_err(|error: bollard::errors::Error| {
            let host = std::env::var("DOCKER_HOST").unwrap_or_else(|_| "unix:///var/run/docker.sock".into());
            Error::Environment(format!(
                "cannot reach Docker at {host}: {}. Start the Docker engine, check that `docker info` works for this \
                 user, or set DOCKER_HOST",
                with_causes(&error)
            ))
        })
    }

    /// Docker goes on with a request whose caller has left. This keeps hold of it, so that teardown can wait for
    /// what it creates and does not overtake it.
    async fn create<T: Send + 'static, F>(&self, request: impl FnOnce(Docker) -> F) -> Result<T, bollard::errors::Error>
    where
        F: Future<Output = Result<T, bollard::errors::Error>> + Send + 'static,
    {
        self.creating.spawn(request(self.api.clone())).await.map_err(std::io::Error::other)?
    }
}

pub trait ByteStream: futures::Stream<Item = std::io::Result<bytes::Bytes>> + Send + 'static {}
impl<S: futures::Stream<Item = std::io::Result<bytes::Bytes>> + Send + 'static> ByteStream for S {}

pub async fn stream_of(file: std::path::PathBuf) -> Result<impl ByteStream> {
    let content = tokio::fs::File::open(&file).await.environment(format!("cannot read {}", file.display()))?;
    Ok(tokio_util::io::ReaderStream::with_capacity(content, 1 << 20))
}

fn status(error: &bollard::errors::Error) -> Option<u16> {
    match error {
        bollard::errors::Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}
