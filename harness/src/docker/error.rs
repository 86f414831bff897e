//! Defines the errors of requests to the container engine.

use super::contents::WrongPlatform;
use crate::error::{Error, ErrorKind, with_causes};

pub type EngineResult<T> = Result<T, EngineError>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EngineError {
    #[error(
        "cannot reach Docker at {host}: {}. Start the Docker engine, check that `docker info` works for this user, \
         or set DOCKER_HOST",
        with_causes(.source)
    )]
    Unreachable { host: String, source: Box<bollard::errors::Error> },
    #[error("cannot read the Docker context that DOCKER_CONTEXT names: {0}")]
    Context(String),
    #[error("the engine {0} is on another machine, so the API servers would be unreachable; run hubspoke there")]
    OverSsh(String),
    #[error("{operation}")]
    Request { operation: String, source: Box<bollard::errors::Error> },
    #[error("`{script}` exited with {code} in {container}: {output}")]
    Script { container: String, script: String, code: i64, output: String },
    #[error("cannot run a command in container {0}: Docker did not attach")]
    NotAttached(String),
    #[error("cannot pull {reference}: no progress for {silence:?}; try again, which keeps the complete layers")]
    PullStalled { reference: String, silence: std::time::Duration },
    #[error("Docker has no image {0}, and offline it is not pulled")]
    NoImage(String),
    #[error("cannot use image {reference}: {source}")]
    Platform { reference: String, source: WrongPlatform },
}

impl EngineError {
    /// Whether the host lacks a Linux capability that a container asks for. Docker has no status code for that, so this
    /// matches the message.
    pub(super) fn is_missing_capability(&self) -> bool {
        let Self::Request { source, .. } = self else { return false };
        match &**source {
            bollard::errors::Error::DockerResponseServerError { message, .. } => {
                message.contains("unable to apply caps")
            }
            _ => false,
        }
    }
}

impl From<EngineError> for Error {
    fn from(error: EngineError) -> Self {
        Self::caused_by(ErrorKind::Environment, error)
    }
}

/// Turns a bollard error into an [`EngineError`] that names the operation that failed.
pub(super) trait RequestContext<T> {
    fn during(self, operation: impl Into<String>) -> EngineResult<T>;
}

impl<T, E: Into<bollard::errors::Error>> RequestContext<T> for Result<T, E> {
    fn during(self, operation: impl Into<String>) -> EngineResult<T> {
        self.map_err(|source| EngineError::Request { operation: operation.into(), source: Box::new(source.into()) })
    }
}

/// Parses a response again if bollard could not, with Podman's state `stopped` replaced by `exited`. Podman reports
/// that state from a container's exit until its clean-up, and bollard does not know it.
pub(super) fn accept_podman_states<T: serde::de::DeserializeOwned>(
    response: Result<T, bollard::errors::Error>,
) -> Result<T, bollard::errors::Error> {
    match response {
        Err(bollard::errors::Error::JsonDataError { contents, .. }) => {
            Ok(serde_json::from_str(&contents.replace(r#""stopped""#, r#""exited""#))?)
        }
        other => other,
    }
}

pub(super) fn status(error: &bollard::errors::Error) -> Option<u16> {
    match error {
        bollard::errors::Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use bollard::models::{ContainerSummary, ContainerSummaryStateEnum};

    use super::*;

    #[test]
    fn a_stopped_container_has_exited() {
        let contents = r#"[{"State":"stopped"}]"#.to_owned();
        assert!(serde_json::from_str::<Vec<ContainerSummary>>(&contents).is_err());
        let parse_error = bollard::errors::Error::JsonDataError { message: String::new(), contents, column: 0 };
        let read: Vec<ContainerSummary> = accept_podman_states(Err(parse_error)).unwrap();
        assert_eq!(read[0].state, Some(ContainerSummaryStateEnum::EXITED));
    }
}
