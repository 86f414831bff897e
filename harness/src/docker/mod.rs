//! Talks to Docker or Podman: containers, networks, volumes, images, and their clean-up. No other module uses bollard.

mod address;
pub mod archive;
pub mod binary;
mod build;
mod container;
mod contents;
mod error;
mod export;
mod image;
mod info;
mod launch;
pub mod layers;
mod network;
pub mod packages;
mod pull;
pub mod reaper;
mod repeated_script;
mod sandbox;

use std::sync::Arc;

use bollard::Docker;
use tokio_util::task::TaskTracker;

pub use build::ImageRecipe;
pub use container::{Container, ContainerFile};
pub use error::{EngineError, EngineResult};
pub use export::export_image;
pub use image::Image;
pub use info::EngineInfo;
pub use launch::NodeSpec;
pub use network::Network;
pub use repeated_script::RepeatedScript;
pub use sandbox::Sandbox;

use crate::error::{Context, Result};
use crate::time_limits::Limit;

/// The label on every container, network and volume of a run. Its value is the run's ID.
pub const RUN_LABEL: &str = "hubspoke.run";

/// Importing a node image is one long request.
const REQUEST_TIMEOUT: Limit = Limit::seconds(900);
const CONNECT_TIMEOUT: Limit = Limit::seconds(20);

/// A connection to Docker or Podman.
#[derive(Clone)]
pub struct Engine {
    api: Docker,
    pub info: Arc<EngineInfo>,
    /// The create requests that are in flight.
    creating: TaskTracker,
}

impl Engine {
    pub async fn connect() -> EngineResult<Self> {
        Self::connect_to(&address::find().await?).await
    }

    async fn connect_to(host: &str) -> EngineResult<Self> {
        if host.starts_with("ssh://") {
            return Err(EngineError::OverSsh(host.into()));
        }
        // rustls cannot pick a provider once a dependent crate enables a second one.
        #[allow(
            deprecated,
            reason = "kube and bollard are built on ring, so it is the one provider that is sure to be there"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let connect = async {
            let api = Docker::connect_with_host(host)?.with_timeout(CONNECT_TIMEOUT.get()).negotiate_version().await?;
            let info = Arc::new(EngineInfo::query(&api, host).await?);
            Ok(Self { api: api.with_timeout(REQUEST_TIMEOUT.get()), info, creating: TaskTracker::new() })
        };
        connect.await.map_err(|error: bollard::errors::Error| EngineError::Unreachable {
            host: host.into(),
            source: Box::new(error),
        })
    }

    /// Sends a create request that survives cancellation. Docker completes a request even if its caller has gone, so
    /// teardown has to wait for the request before it can remove what was created.
    async fn create<T: Send + 'static, F>(&self, request: impl FnOnce(Docker) -> F) -> Result<T, bollard::errors::Error>
    where
        F: Future<Output = Result<T, bollard::errors::Error>> + Send + 'static,
    {
        self.creating.spawn(request(self.api.clone())).await.map_err(std::io::Error::other)?
    }
}

pub trait ByteStream: futures::Stream<Item = std::io::Result<bytes::Bytes>> + Send + 'static {}
impl<S: futures::Stream<Item = std::io::Result<bytes::Bytes>> + Send + 'static> ByteStream for S {}

pub async fn stream_file(file: std::path::PathBuf) -> Result<impl ByteStream> {
    let content = tokio::fs::File::open(&file).await.environment(format!("cannot read {}", file.display()))?;
    Ok(tokio_util::io::ReaderStream::with_capacity(content, 1 << 20))
}
