//! The error that leaves the crate. Its variants are released and hold text, so a typed error from inside, such as
//! `EngineError` or `ApiError`, becomes one of them with all its causes.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// Why something did not work, sorted by whose problem it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A scenario, stack, manifest or argument is wrong. Some mistakes, such as a misspelt field, show only in a run.
    #[error("{0}")]
    Input(String),
    /// Docker, an image, a node or the machine failed. This says nothing about the system under test.
    #[error("{0}")]
    Environment(String),
    /// A claim is false: a check is known to be false, the server refused a valid write, a command exited with an
    /// error, or a verdict is not the expected one. Only this kind of error is a symptom of a bug.
    #[error("{0}")]
    Failed(String),
    /// The answer is unknown: a watch had a gap, a judge was inconclusive, a rule never fired, or a check is doubtful.
    #[error("{0}")]
    Inconclusive(String),
    /// A signal ended the run.
    #[error("interrupted")]
    Interrupted,
}

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An [`Error`] without its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ErrorKind {
    Input,
    Environment,
    Failed,
    Inconclusive,
    Interrupted,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        match kind {
            ErrorKind::Input => Self::Input(message),
            ErrorKind::Environment => Self::Environment(message),
            ErrorKind::Failed => Self::Failed(message),
            ErrorKind::Inconclusive => Self::Inconclusive(message),
            ErrorKind::Interrupted => Self::Interrupted,
        }
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        match self {
            Self::Input(_) => ErrorKind::Input,
            Self::Environment(_) => ErrorKind::Environment,
            Self::Failed(_) => ErrorKind::Failed,
            Self::Inconclusive(_) => ErrorKind::Inconclusive,
            Self::Interrupted => ErrorKind::Interrupted,
        }
    }

    /// Puts `context` before the message and keeps the kind.
    pub(crate) fn within(self, context: impl Display) -> Self {
        Self::new(self.kind(), format!("{context}: {self}"))
    }

    /// Puts `detail` after the message and keeps the kind.
    pub(crate) fn followed_by(self, detail: impl Display) -> Self {
        Self::new(self.kind(), format!("{self}{detail}"))
    }
}

/// The error with its causes. Client libraries keep the useful part, such as "connection refused", at the bottom.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Turns a library's error into ours, naming the operation that failed.
pub(crate) trait Context<T> {
    fn environment(self, operation: impl Display) -> Result<T>;
    fn input(self, operation: impl Display) -> Result<T>;
    fn inconclusive(self, operation: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn environment(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| Error::Environment(format!("{operation}: {}", with_causes(&error))))
    }

    fn input(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| Error::Input(format!("{operation}: {}", with_causes(&error))))
    }

    fn inconclusive(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| Error::Inconclusive(format!("{operation}: {}", with_causes(&error))))
    }
}

/// The known name that `given` is probably a slip for.
pub(crate) fn nearest<S: AsRef<str>>(given: &str, known: impl IntoIterator<Item = S>) -> Option<S> {
    let distance = |name: &S| strsim::damerau_levenshtein(&name.as_ref().to_lowercase(), &given.to_lowercase());
    known.into_iter().min_by_key(distance).filter(|name| distance(name) <= (given.len() / 3).max(1))
}

/// `unknown WHAT "given"`, with the nearest known name or else all of them.
pub(crate) fn unknown<S: AsRef<str>>(what: &str, given: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    match nearest(given, &known) {
        Some(nearest) => format!("unknown {what} `{given}`; did you mean `{nearest}`?"),
        None if known.is_empty() => format!("unknown {what} `{given}`; there is none to choose from"),
        None => format!("unknown {what} `{given}`; choose from: {}", known.join(", ")),
    }
}
