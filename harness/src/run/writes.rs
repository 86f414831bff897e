//! The verbs that write an object: `apply` and `patch`.

use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::Api;
use crate::cluster::api::{ApiError, ApiResult, Resource, escape};
use crate::error::{Context, Result};
use crate::scenario::{Partial, Patch};

/// A definition or a webhook that was installed a moment ago gets this long to be served.
pub(super) const SETTLE: Duration = Duration::from_secs(45);
const RETRY: Duration = Duration::from_millis(200);

/// Sends `request` once the kind is served, and again while the server answers "not now".
async fn when_served<T, F>(api: &Api, object: &Partial, request: impl Fn(Resource) -> F) -> ApiResult<T>
where
    F: Future<Output = ApiResult<T>>,
{
    let deadline = Instant::now() + SETTLE;
    loop {
        let served = api.discover(object.api_version()).await?.into_iter().find(|(kind, _)| kind == object.kind());
        let error = match served {
            None => ApiError::Refused {
                code: 404,
                message: format!("the cluster does not serve {} in {}", object.kind(), object.api_version()),
            },
            Some((_, resource)) => match request(resource).await {
                // A field that the schema lacks is a 500 too, and will never be accepted.
                Err(error @ ApiError::Refused { .. })
                    if error.is_transient() && !error.to_string().contains("typed patch") =>
                {
                    error
                }
                other => return other,
            },
        };
        if Instant::now() >= deadline {
            return Err(error);
        }
        tokio::time::sleep(RETRY).await;
    }
}

pub async fn apply(api: &Api, objects: &[Partial]) -> Result<()> {
    for object in objects {
        let applied = when_served(api, object, |resource| async move { api.apply(&resource, &object.0).await }).await;
        applied.failed(format!("cannot apply {object}"))?;
    }
    Ok(())
}

pub async fn patch(api: &Api, patch: &Patch) -> Result<()> {
    let object = &patch.object;
    let subresource = patch.subresource.as_deref().map(|name| format!("/{}", escape(name))).unwrap_or_default();
    let send = |resource: Resource| {
        let path = resource.object(object.namespace(), object.name().unwrap_or_default()) + &subresource;
        // A misspelt field would otherwise be dropped, and the step would do nothing in silence.
        async move { api.merge(&format!("{path}?fieldValidation=Strict"), &object.0).await }
    };
    when_served(api, object, send).await.map(drop).failed(format!("cannot patch {object}"))
}
