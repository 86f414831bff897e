//! Implements `refused`, which asserts that the server rejects a write with a particular response.

use regex::{Match, Regex};
use schemars::JsonSchema;
use serde::Deserialize;

use super::errors::{SCHEMA_ERRORS, is_malformed};
use crate::cluster::api::{ApiError, ApiResult};
use crate::error::{Error, Result};
use crate::spec::PartialObject;
use crate::typo::NearRegex;

/// A regex. The step passes only if the server rejects the first request, and its response matches as `CODE MESSAGE`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Refusal(Regex);

#[derive(Debug, thiserror::Error)]
pub enum InvalidRefusal {
    #[error("`refused` is empty; give a regex for the server's response, such as `403` or `immutable`")]
    Empty,
    #[error(transparent)]
    Regex(#[from] regex::Error),
}

impl TryFrom<String> for Refusal {
    type Error = InvalidRefusal;

    fn try_from(pattern: String) -> Result<Self, InvalidRefusal> {
        if pattern.trim().is_empty() {
            return Err(InvalidRefusal::Empty);
        }
        Ok(Self(Regex::new(&pattern)?))
    }
}

impl Refusal {
    /// Checks the `response` to a request about `object`. Returns the line for the step's message.
    pub fn expect<T>(&self, object: &PartialObject, response: ApiResult<T>) -> Result<String> {
        let actual = match response {
            Ok(_) => Error::failed("the server accepted the request"),
            Err(ApiError::Unreachable(cause)) => Error::inconclusive(format!("the server did not respond: {cause}")),
            Err(error) => match self.compare(object, &error) {
                Ok(()) => return Ok(format!("{object} was refused: {error}")),
                Err(actual) => actual,
            },
        };
        Err(Error::new(actual.kind(), format!("{object} had to be refused with `{}`, but {actual}", self.0)))
    }

    fn compare(&self, object: &PartialObject, error: &ApiError) -> Result<()> {
        let response = error.to_string();
        // Every error response repeats the object's name, so a match inside the name says nothing about the cause.
        let quoted_name = format!("\"{}\"", object.name().unwrap_or_default());
        let names: Vec<_> = response.match_indices(&quoted_name).map(|(at, name)| at..at + name.len()).collect();
        let is_in_name =
            |found: &Match| names.iter().any(|name| name.start <= found.start() && found.end() <= name.end);
        let is_matched = self.0.find_iter(&response).any(|found| !is_in_name(&found));
        // A missing object or a malformed request passes only if the regex explicitly asks for that error.
        let asks_for = |causes: &[&str]| is_matched && causes.iter().any(|cause| self.0.as_str().contains(cause));
        if error.is(404) && !asks_for(&["404", "not found"]) {
            return Err(Error::inconclusive(format!(
                "there is no such object, so there is nothing to refuse: {error}"
            )));
        }
        if is_malformed(&response) && !asks_for(&SCHEMA_ERRORS) && !(is_matched && is_validation(&response)) {
            return Err(Error::input(format!("the request itself is malformed: {error}")));
        }
        match NearRegex::new(&self.0).would_match(&response.replace(&quoted_name, "")) {
            _ if is_matched => Ok(()),
            Some(difference) => Err(Error::inconclusive(format!("the refusal would match {difference}: {error}"))),
            None => Err(Error::failed(format!("the server refused it for another reason: {error}"))),
        }
    }
}

/// Whether the server rejected a value. A test of schema validation sends an invalid value on purpose.
fn is_validation(response: &str) -> bool {
    response.starts_with("422") && !response.contains("unknown field")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::api::Unreachable;

    fn refused(code: u16, message: &str) -> ApiResult<()> {
        Err(ApiError::Refused { code, message: message.into() })
    }

    #[rstest::rstest]
    #[case("^403", refused(403, "no"), Ok("was refused: 403 no"))]
    #[case("immutable", refused(422, "field is immutable"), Ok("was refused: 422"))]
    #[case("immutable", refused(403, "no"), Err("the server refused it for another reason: 403 no"))]
    #[case("immutable", refused(404, "configmaps \"immutable-a\" not found"), Err("no such object"))]
    #[case("^4", refused(404, "configmaps \"immutable-a\" not found"), Err("no such object"))]
    #[case("^404", refused(404, "configmaps \"immutable-a\" not found"), Ok("was refused: 404"))]
    #[case(
        "immutable",
        refused(403, "configmaps \"immutable-a\" is forbidden"),
        Err("the server refused it for another reason")
    )]
    #[case("Immutable", refused(422, "field is immutable"), Err("would match if case"))]
    #[case("^400", refused(400, "unknown field \"dta\""), Err("malformed"))]
    #[case("unknown field", refused(400, "unknown field \"dta\""), Ok("was refused: 400"))]
    #[case("^422", refused(422, "spec.mode: Unsupported value"), Ok("was refused: 422"))]
    #[case(".", Ok(()), Err("the server accepted the request"))]
    #[case(".", Err(Unreachable::NotBooted.into()), Err("the server did not respond"))]
    fn only_a_matching_response_passes(
        #[case] pattern: &str,
        #[case] response: ApiResult<()>,
        #[case] expected: Result<&str, &str>,
    ) {
        let object = PartialObject(serde_json::json!({"kind": "ConfigMap", "metadata": {"name": "immutable-a"}}));
        match (Refusal::try_from(pattern.to_owned()).unwrap().expect(&object, response), expected) {
            (Ok(message), Ok(part)) => assert!(message.contains(part), "{message}"),
            (Err(error), Err(part)) => assert!(error.to_string().contains(part), "{error}"),
            (result, _) => panic!("{result:?}"),
        }
    }
}
