//! Retries a write while the server's error is transient. It counts the retries, so that each one is reported.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::errors::{MISSPELT_KIND, NOT_SERVED, is_malformed};
use super::{is_typed_patch_error, write_error};
use crate::cluster::Api;
use crate::cluster::api::{ApiError, ApiResult, Resource};
use crate::cluster::proxy::INJECTED_BY;
use crate::error::Error;
use crate::events::Emitter;
use crate::spec::{PartialObject, SEARCH_RULE};
use crate::time_limits::Limit;
use crate::typo::is_typo;

/// How long a write is retried, so that a CRD or a webhook that was just installed has time to become ready.
pub const RETRY_TIMEOUT: Limit = Limit::seconds(45);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// A write that the server accepted.
pub struct AcceptedWrite {
    pub resource: Resource,
    /// The object as the server has it now.
    pub stored: Value,
}

enum WriteAttempt<T> {
    Final(ApiResult<T>),
    Retry(ApiError),
}

/// The retries of one write.
#[derive(Default)]
pub struct Retries {
    count: u32,
    /// From the start of the first attempt to the start of the last.
    waited: Duration,
    /// The last error that was retried. A 5xx error is replaced only by another 5xx error.
    cause: Option<ApiError>,
}

impl Retries {
    /// Sends `request` once the object's kind is served.
    pub async fn send<F>(
        &mut self,
        api: &Api,
        object: &PartialObject,
        request: impl Fn(Resource) -> F,
    ) -> ApiResult<AcceptedWrite>
    where
        F: Future<Output = ApiResult<Value>>,
    {
        self.repeat(|| attempt(api, object, &request)).await
    }

    async fn repeat<T, F: Future<Output = WriteAttempt<T>>>(&mut self, attempt: impl Fn() -> F) -> ApiResult<T> {
        let began = Instant::now();
        loop {
            let error = match attempt().await {
                WriteAttempt::Final(response) => return response,
                WriteAttempt::Retry(error) => error,
            };
            if began.elapsed() >= RETRY_TIMEOUT.get() {
                return Err(error);
            }
            if is_server_error(&error) || !self.had_server_error() {
                self.cause = Some(error);
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
            self.count += 1;
            self.waited = began.elapsed();
        }
    }

    fn had_server_error(&self) -> bool {
        self.cause.as_ref().is_some_and(is_server_error)
    }

    fn summary(&self) -> String {
        let noun = if self.count == 1 { "retry" } else { "retries" };
        format!("{} {noun} in {:.1}s", self.count, self.waited.as_secs_f64())
    }

    /// The error of a write whose last attempt failed.
    pub fn explain(&self, error: &ApiError) -> Error {
        if self.count == 0 {
            write_error(error)
        } else {
            write_error(error).within(format!("after {}", self.summary()))
        }
    }

    /// The line for the step's message, if the write succeeded only after retries.
    pub fn report(&self, api: &Api, object: &PartialObject, events: &Emitter) -> Option<String> {
        let note = format!("{object} on {} took {}, on: {}", api.cluster, self.summary(), self.cause.as_ref()?);
        // It is normal to wait for a new CRD. A 5xx error gets a warning, because an unreachable webhook may be the
        // bug.
        if self.had_server_error() {
            events.warn(note.clone());
        }
        Some(note)
    }
}

/// Waits only for the object's kind to be served, and sends nothing.
pub async fn served(api: &Api, object: &PartialObject) -> ApiResult<Resource> {
    let nothing = |_| std::future::ready(Ok(Value::Null));
    Ok(Retries::default().send(api, object, nothing).await?.resource)
}

async fn attempt<F>(api: &Api, object: &PartialObject, request: &impl Fn(Resource) -> F) -> WriteAttempt<AcceptedWrite>
where
    F: Future<Output = ApiResult<Value>>,
{
    let kinds = match api.discover(object.api_version()).await {
        Ok(kinds) => kinds,
        Err(error) => return WriteAttempt::Final(Err(error)),
    };
    let Some(resource) = kinds.iter().find(|resource| resource.names.kind == object.kind()).cloned() else {
        let message = format!("{NOT_SERVED} {} in {}", object.kind(), object.api_version());
        if !object.group().contains('.') || kinds.iter().any(|served| is_typo(object.kind(), &served.names.kind)) {
            return WriteAttempt::Final(Err(ApiError::Refused { code: 404, message: message + MISSPELT_KIND }));
        }
        return WriteAttempt::Retry(ApiError::Refused { code: 404, message });
    };
    match request(resource.clone()).await {
        Ok(stored) => WriteAttempt::Final(Ok(AcceptedWrite { resource, stored })),
        Err(error @ ApiError::Refused { .. })
            if error.is_transient() && !is_typed_patch_error(&error) && !is_malformed(&error.to_string()) =>
        {
            WriteAttempt::Retry(error)
        }
        Err(error) if is_caused_by_a_search(&error) => WriteAttempt::Retry(error),
        Err(error) => WriteAttempt::Final(Err(error)),
    }
}

/// An admission webhook whose own request has failed is right to deny the write, and its user would try again.
fn is_caused_by_a_search(error: &ApiError) -> bool {
    ['`', '/'].iter().any(|end| error.to_string().contains(&format!("{INJECTED_BY} `{SEARCH_RULE}{end}")))
}

fn is_server_error(error: &ApiError) -> bool {
    matches!(error, ApiError::Refused { code: 500.., .. })
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::sync::{Arc, Mutex};

    use serde_json::json;

    use super::*;
    use crate::events::Event;

    fn refusal(code: u16) -> ApiError {
        ApiError::Refused { code, message: "no".into() }
    }

    #[test]
    fn only_the_errors_of_a_searchs_rules_make_a_denial_transient() {
        let denial = |rule: &str| ApiError::Refused { code: 403, message: format!("denied: {INJECTED_BY} `{rule}`") };
        let retried =
            ["search", "search/error-pods-1", "search-index", "flaky"].map(|rule| is_caused_by_a_search(&denial(rule)));
        assert_eq!(retried, [true, true, false, false]);
    }

    #[rstest::rstest]
    #[case::at_once(&[], None, false)]
    #[case::fresh_definition(&[404], Some("1 retry in 0.2s, on: 404 no"), false)]
    #[case::busy(&[429, 429], Some("2 retries in 0.4s, on: 429 no"), false)]
    #[case::webhook_down(&[404, 500, 429], Some("3 retries in 0.6s, on: 500 no"), true)]
    #[tokio::test(start_paused = true)]
    async fn retries_are_reported_and_server_errors_warn(
        #[case] codes: &[u16],
        #[case] reported: Option<&str>,
        #[case] warns: bool,
    ) {
        let codes = RefCell::new(codes.iter());
        let response = || match codes.borrow_mut().next() {
            Some(code) => WriteAttempt::Retry(refusal(*code)),
            None => WriteAttempt::Final(Ok(())),
        };
        let mut retries = Retries::default();
        retries.repeat(|| std::future::ready(response())).await.unwrap();

        let warnings = Arc::new(Mutex::new(Vec::new()));
        let sink = warnings.clone();
        let events = Emitter::new(Default::default(), move |entry| {
            if let Event::Warning { message } = &entry.event {
                sink.lock().unwrap().push(message.clone());
            }
        });
        let object = PartialObject(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}));
        let note = retries.report(&Api::new("hub"), &object, &events);
        assert_eq!(note, reported.map(|reported| format!("{object} on hub took {reported}")));
        assert_eq!(warnings.lock().unwrap().first(), note.as_ref().filter(|_| warns));
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_never_works_says_how_long_it_was_tried() {
        let mut retries = Retries::default();
        let error = retries.repeat(|| async { WriteAttempt::<()>::Retry(refusal(500)) }).await.unwrap_err();
        assert_eq!(retries.explain(&error).to_string(), "after 225 retries in 45.0s: 500 no");
    }
}
