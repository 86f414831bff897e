//! The error that every public function returns. Its variant says whose problem the failure is, and decides the exit
//! status. A typed error from inside the crate, such as `EngineError` or `ApiError`, becomes its source.

use std::fmt::{self, Debug, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Why something did not work, sorted by whose problem it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A scenario, stack, manifest or argument is wrong. Some mistakes, such as a misspelt field, show only in a run.
    #[error(transparent)]
    Input(Cause),
    /// Docker, an image, a node or the machine failed. This says nothing about the system under test.
    #[error(transparent)]
    Environment(Cause),
    /// A claim is false: a check is known to be false, the server refused a valid write, a command exited with an
    /// error, or a verdict is not the expected one. Only this kind of error is a symptom of a bug.
    #[error(transparent)]
    Failed(Cause),
    /// The answer is unknown: a watch had a gap, a judge was inconclusive, a rule never fired, or a check is doubtful.
    #[error(transparent)]
    Inconclusive(Cause),
    /// A signal ended the run.
    #[error("interrupted")]
    Interrupted,
}

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The details of an [`Error`]. It dereferences to the complete message, and its `source` is the underlying error.
#[derive(Clone)]
pub struct Cause {
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Cause {
    fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), source: None }
    }

    fn from_source(operation: impl Display, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { message: format!("{operation}: {}", with_causes(&source)), source: Some(Arc::new(source)) }
    }
}

impl From<&str> for Cause {
    fn from(message: &str) -> Self {
        Self::new(message)
    }
}

impl From<String> for Cause {
    fn from(message: String) -> Self {
        Self { message, source: None }
    }
}

impl Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Cause {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

impl std::ops::Deref for Cause {
    type Target = str;

    fn deref(&self) -> &str {
        &self.message
    }
}

/// Only the message, which already includes the text of every source.
impl Debug for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        Debug::fmt(&self.message, out)
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        self.message == other.message
    }
}

impl Eq for Cause {}

/// The variant of an [`Error`], as events and reports store it.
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
    pub(crate) fn input(message: impl Display) -> Self {
        Self::Input(Cause::new(message))
    }

    pub(crate) fn environment(message: impl Display) -> Self {
        Self::Environment(Cause::new(message))
    }

    pub(crate) fn failed(message: impl Display) -> Self {
        Self::Failed(Cause::new(message))
    }

    pub(crate) fn inconclusive(message: impl Display) -> Self {
        Self::Inconclusive(Cause::new(message))
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        match kind {
            ErrorKind::Input => Self::input(message),
            ErrorKind::Environment => Self::environment(message),
            ErrorKind::Failed => Self::failed(message),
            ErrorKind::Inconclusive => Self::inconclusive(message),
            ErrorKind::Interrupted => Self::Interrupted,
        }
    }

    /// Like [`Self::new`], with the message of `source` and its causes.
    pub(crate) fn caused_by(kind: ErrorKind, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::new(kind, with_causes(&source)).edit(|cause| cause.source = Some(Arc::new(source)))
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

    /// Puts `context` before the message. The variant and the source stay.
    pub(crate) fn within(self, context: impl Display) -> Self {
        self.edit(|cause| cause.message = format!("{context}: {}", cause.message))
    }

    /// Puts `detail` after the message. The variant and the source stay.
    pub(crate) fn followed_by(self, detail: impl Display) -> Self {
        self.edit(|cause| cause.message += &detail.to_string())
    }

    /// Passes the message through `redact`. A source cannot be redacted, so it is dropped if it may hold a secret.
    pub(crate) fn redacted(self, redact: impl Fn(&str) -> String) -> Self {
        self.edit(|cause| {
            let message = redact(&cause.message);
            let has_secret = |source: &mut Arc<_>| {
                let dump = format!("{source:?}");
                message != cause.message || redact(&dump) != dump
            };
            cause.source.take_if(has_secret);
            cause.message = message;
        })
    }

    fn edit(mut self, edit: impl FnOnce(&mut Cause)) -> Self {
        match &mut self {
            Self::Input(cause) | Self::Environment(cause) | Self::Failed(cause) | Self::Inconclusive(cause) => {
                edit(cause);
            }
            Self::Interrupted => {}
        }
        self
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

/// Turns a typed error into an [`Error`] that names the operation that failed, and keeps it as the source.
pub(crate) trait Context<T> {
    fn environment(self, operation: impl Display) -> Result<T>;
    fn input(self, operation: impl Display) -> Result<T>;
    fn inconclusive(self, operation: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error + Send + Sync + 'static> Context<T> for Result<T, E> {
    fn environment(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| Error::Environment(Cause::from_source(operation, error)))
    }

    fn input(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| Error::Input(Cause::from_source(operation, error)))
    }

    fn inconclusive(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| Error::Inconclusive(Cause::from_source(operation, error)))
    }
}

/// The known name that `given` is probably a typo of.
pub(crate) fn nearest<S: AsRef<str>>(given: &str, known: impl IntoIterator<Item = S>) -> Option<S> {
    let distance = |name: &S| strsim::damerau_levenshtein(&name.as_ref().to_lowercase(), &given.to_lowercase());
    known.into_iter().min_by_key(distance).filter(|name| distance(name) <= (given.len() / 3).max(1))
}

/// A name that is not one of the known ones. The message suggests the nearest known name, or else lists them all.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct UnknownName {
    what: String,
    given: String,
    known: Vec<String>,
}

impl UnknownName {
    pub fn new<S: AsRef<str>>(what: &str, given: &str, known: impl IntoIterator<Item = S>) -> Self {
        let distinct: indexmap::IndexSet<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
        Self { what: what.into(), given: given.into(), known: distinct.into_iter().collect() }
    }
}

impl Display for UnknownName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { what, given, known } = self;
        write!(out, "unknown {what} `{given}`; ")?;
        match nearest(given, known) {
            Some(nearest) => write!(out, "did you mean `{nearest}`?"),
            None if known.is_empty() => write!(out, "there is none to choose from"),
            None => write!(out, "choose from: {}", known.join(", ")),
        }
    }
}

impl std::error::Error for UnknownName {}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    fn io_failure(text: &str) -> Error {
        Err::<(), _>(std::io::Error::other(text.to_owned())).environment("cannot read").unwrap_err()
    }

    #[test]
    fn context_keeps_the_variant_and_the_source() {
        let error = io_failure("disk").within("step 1").followed_by("!");
        assert_eq!((error.kind(), error.to_string()), (ErrorKind::Environment, "step 1: cannot read: disk!".into()));
        assert_eq!(error.source().unwrap().to_string(), "disk");
    }

    #[test]
    fn redaction_drops_only_a_source_that_holds_a_secret() {
        let redact = |text: &str| text.replace("hunter2", "[redacted]");
        assert!(io_failure("disk").redacted(redact).source().is_some());
        let redacted = io_failure("hunter2").redacted(redact);
        assert_eq!((redacted.to_string().as_str(), redacted.source().is_none()), ("cannot read: [redacted]", true));
    }
}
