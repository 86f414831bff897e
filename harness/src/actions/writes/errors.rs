//! Classifies the errors of a write. Only a valid write that the server rejects can be the symptom of a bug.

use std::sync::{Arc, LazyLock};

use regex::Regex;

use crate::cluster::api::ApiError;
use crate::error::Error;
use crate::observe::{ClusterObserver, find_close_object};
use crate::spec::{PartialObject, Selection};

/// Phrases in the server's response to an object that does not fit its schema. The status code may be 400, 422 or 500.
pub const SCHEMA_ERRORS: [&str; 15] = [
    "in an unknown format",
    "declared merge key",
    "unknown patch type",
    "invalid patch format",
    "does not match the name on the URL",
    "illegal base64",
    "unknown field",
    "field not declared",
    "strict decoding error",
    "cannot unmarshal",
    "cannot be handled as",
    "failed to create typed patch object",
    "Required value",
    "Unsupported value",
    "RFC 1123",
];
/// Matches the 422 for a built-in kind. Custom kinds are excluded, because their validation rules may be the bug.
static INVALID_BUILT_IN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:^| )\w+(?:\.[a-z]+|\.[a-z.]+\.k8s\.io)? "[^"]*" is invalid"#).expect("it is valid")
});
/// A 422 with one of these phrases depends on the stored object, so the same request may be valid on another cluster.
const STATE_CONFLICTS: [&str; 6] = ["immutable", "Forbidden", "may not", "already", "cannot", "can not"];
/// The start of the 404 that the harness creates for a kind that discovery does not list.
pub const NOT_SERVED: &str = "the cluster does not serve";
/// Appended to that 404 if the kind is probably a typo, so that waiting for a CRD is pointless.
pub const MISSPELT_KIND: &str = "; check the spelling of `kind` and `apiVersion`";

/// Whether the request itself is malformed. A webhook or a policy may use the same words for a rule of its own.
pub fn is_malformed(message: &str) -> bool {
    let has_any = |all: &[&str]| all.iter().any(|words| message.contains(words));
    !message.contains("denied")
        && (has_any(&SCHEMA_ERRORS) || INVALID_BUILT_IN.is_match(message) && !has_any(&STATE_CONFLICTS))
}

pub fn write_error(error: &ApiError) -> Error {
    let kind = match error {
        ApiError::Unreachable(_) => Error::inconclusive,
        ApiError::Refused { message, .. } if is_malformed(message) || message.ends_with(MISSPELT_KIND) => Error::input,
        ApiError::Refused { message, .. } if message.starts_with(NOT_SERVED) => Error::inconclusive,
        ApiError::Refused { .. } => Error::failed,
    };
    kind(error.to_string())
}

/// Makes `error` inconclusive if an object with a similar name exists, because a typo in the step shows no bug.
pub async fn unless_typo(error: Error, observer: &Arc<ClusterObserver>, object: &PartialObject) -> Error {
    let Error::Failed(message) = &error else { return error };
    match find_close_object(observer, &Selection::of(object)).await {
        Some(close) => Error::inconclusive(format!("{message}\nbut {close}")),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::cluster::api::Unreachable;
    use crate::error::ErrorKind;

    #[rstest]
    #[case(422, "spec.selector: Invalid value: field is immutable", ErrorKind::Failed)]
    #[case(422, "Deployment.apps \"a\" is invalid: spec.selector: field is immutable", ErrorKind::Failed)]
    #[case(422, "Site.example.test \"a\" is invalid: spec: failed rule", ErrorKind::Failed)]
    #[case(422, "Deployment.apps \"a\" is invalid: `selector` does not match template `labels`", ErrorKind::Input)]
    #[case(403, "is forbidden: exceeded quota", ErrorKind::Failed)]
    #[case(400, "admission webhook \"a\" denied the request: Required value", ErrorKind::Failed)]
    #[case(400, "strict decoding error: unknown field \"dta\"", ErrorKind::Input)]
    #[case(500, "failed to create typed patch object: .dta: field not declared in schema", ErrorKind::Input)]
    #[case(500, "map: map[image:y] does not contain declared merge key: name", ErrorKind::Input)]
    #[case(404, "the cluster does not serve Site in example.test/v1", ErrorKind::Inconclusive)]
    #[case(404, &format!("the cluster does not serve Confgmap in v1{MISSPELT_KIND}"), ErrorKind::Input)]
    fn only_the_refusal_of_a_valid_write_is_a_symptom(
        #[case] code: u16,
        #[case] message: &str,
        #[case] kind: ErrorKind,
    ) {
        assert_eq!(write_error(&ApiError::Refused { code, message: message.into() }).kind(), kind);
        assert_eq!(write_error(&Unreachable::NotBooted.into()).kind(), ErrorKind::Inconclusive);
    }
}
