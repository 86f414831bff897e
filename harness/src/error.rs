use std::fmt::Display;

/// Why something did not work, sorted by whose problem it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A scenario, stack, manifest or argument is wrong.
    #[error("{0}")]
    Input(String),
    /// Docker, an image, a node or the machine failed. This says nothing about the system under test.
    #[error("{0}")]
    Environment(String),
    /// A step failed, or a verdict is not the expected one.
    #[error("{0}")]
    Failed(String),
    /// A signal ended the run.
    #[error("interrupted")]
    Interrupted,
}

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Puts `context` before the message and keeps the kind.
    pub(crate) fn within(self, context: impl Display) -> Self {
        match self {
            Self::Input(message) => Self::Input(format!("{context}: {message}")),
            Self::Environment(message) => Self::Environment(format!("{context}: {message}")),
            Self::Failed(message) => Self::Failed(format!("{context}: {message}")),
            Self::Interrupted => Self::Interrupted,
        }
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
    fn failed(self, operation: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn environment(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| Error::Environment(format!("{operation}: {}", with_causes(&error))))
    }

    fn input(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| Error::Input(format!("{operation}: {}", with_causes(&error))))
    }

    fn failed(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| Error::Failed(format!("{operation}: {}", with_causes(&error))))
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
