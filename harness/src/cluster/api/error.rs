//! Defines the errors of requests to an API server.

use std::time::Duration;

use crate::error::with_causes;

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{code} {message}")]
    Refused { code: u16, message: String },
    #[error(transparent)]
    Unreachable(#[from] Unreachable),
}

/// The request got no usable response, so its result is unknown.
#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error("it has not booted yet")]
    NotBooted,
    #[error("no answer in {0:?}")]
    TimedOut(Duration),
    #[error("{}", with_causes(.0))]
    Transport(#[source] Box<kube::Error>),
    #[error("{}", with_causes(.0))]
    BrokenStream(#[source] std::io::Error),
    #[error("its response is not JSON: {0}")]
    InvalidJson(#[source] serde_json::Error),
    #[error("its responses have no Date header")]
    NoDateHeader(#[source] jiff::Error),
}

impl ApiError {
    pub fn is(&self, status: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status)
    }

    /// Whether the same request could work a moment later.
    pub fn is_transient(&self) -> bool {
        !matches!(self, Self::Refused { code: 400..=428, .. })
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            // A request that cannot be built counts as a bad request, because no server would accept it.
            kube::Error::BuildRequest(_) | kube::Error::HttpError(_) => {
                Self::Refused { code: 400, message: with_causes(&error) }
            }
            other => Unreachable::Transport(Box::new(other)).into(),
        }
    }
}
