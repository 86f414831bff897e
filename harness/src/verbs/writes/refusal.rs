//! `refused`: a write that has to fail, and in one way.

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::env::api::{ApiError, ApiResult};
use crate::error::{Error, Result};

/// A regex. The step passes only if the server's first answer is a refusal that matches, as `CODE MESSAGE`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Refusal(Regex);

impl TryFrom<String> for Refusal {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        if pattern.trim().is_empty() {
            return Err("`refused` is empty; give a regex for the server's answer, such as `403` or `immutable`".into());
        }
        Regex::new(&pattern).map(Self).map_err(|error| error.to_string())
    }
}

impl Refusal {
    /// Holds the `answer` to a request about `subject` against it. Returns the line for the step's message.
    pub fn expect<T>(&self, subject: impl std::fmt::Display, answer: ApiResult<T>) -> Result<String> {
        let instead = match answer {
            Err(error @ ApiError::Refused { .. }) if self.0.is_match(&error.to_string()) => {
                return Ok(format!("{subject} was refused: {error}"));
            }
            Err(error @ ApiError::Refused { .. }) => format!("the refusal is another: {error}"),
            Err(ApiError::Unreachable(cause)) => format!("the server gave no answer: {cause}"),
            Ok(_) => "the server accepted the request".into(),
        };
        Err(Error::Failed(format!("{subject} had to be refused with `{}`, and {instead}", self.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::env::api::Unreachable;

    fn refused(code: u16, message: &str) -> ApiResult<()> {
        Err(ApiError::Refused { code, message: message.into() })
    }

    #[rstest::rstest]
    #[case("^403", refused(403, "no"), Ok("was refused: 403 no"))]
    #[case("immutable", refused(422, "field is immutable"), Ok("was refused: 422"))]
    #[case("immutable", refused(403, "no"), Err("the refusal is another: 403 no"))]
    #[case(".", Ok(()), Err("the server accepted the request"))]
    #[case(".", Err(Unreachable::NotBooted.into()), Err("the server gave no answer"))]
    fn only_a_matching_answer_of_the_server_passes(
        #[case] pattern: &str,
        #[case] answer: ApiResult<()>,
        #[case] expected: Result<&str, &str>,
    ) {
        match (Refusal::try_from(pattern.to_owned()).unwrap().expect("it", answer), expected) {
            (Ok(message), Ok(part)) => assert!(message.contains(part), "{message}"),
            (Err(error), Err(part)) => assert!(error.to_string().contains(part), "{error}"),
            (result, _) => panic!("{result:?}"),
        }
    }
}
