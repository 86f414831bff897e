//! Why the engine did not do something.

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
    #[error("the engine {0} is on another machine, whose loopback would have the API servers; run hubspoke there")]
    OverSsh(String),
    #[error("{operation}")]
    Request { operation: String, source: Box<bollard::errors::Error> },
    #[error("`{script}` exited with {code} in {container}: {output}")]
    Script { container: String, script: String, code: i64, output: String },
    #[error("cannot run a command in container {0}: Docker did not attach")]
    NotAttached(String),
    #[error("cannot pull {reference}: nothing came for {silence:?}; try again, which keeps the layers that are whole")]
    PullStalled { reference: String, silence: std::time::Duration },
    #[error("Docker has no image {0}, and offline it is not pulled")]
    NoImage(String),
}

impl EngineError {
    /// Whether the host lacks a capability that a container asks for. Docker has no status for that, only words.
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

/// Names the operation that a request was for.
pub(super) trait During<T> {
    fn during(self, operation: impl Into<String>) -> EngineResult<T>;
}

impl<T, E: Into<bollard::errors::Error>> During<T> for Result<T, E> {
    fn during(self, operation: impl Into<String>) -> EngineResult<T> {
        self.map_err(|source| EngineError::Request { operation: operation.into(), source: Box::new(source.into()) })
    }
}

/// Podman has a state `stopped`, from a container's end until it has cleaned up, which bollard cannot read.
pub(super) fn with_podmans_states<T: serde::de::DeserializeOwned>(
    answer: Result<T, bollard::errors::Error>,
) -> Result<T, bollard::errors::Error> {
    match answer {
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
        let unread = bollard::errors::Error::JsonDataError { message: String::new(), contents, column: 0 };
        let read: Vec<ContainerSummary> = with_podmans_states(Err(unread)).unwrap();
        assert_eq!(read[0].state, Some(ContainerSummaryStateEnum::EXITED));
    }
}
