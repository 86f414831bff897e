//! `approve` approves matching CertificateSigningRequests in the background, until the run ends.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Action, Changes, Effects, Output, Role, Skip};
use crate::cluster::Api;
use crate::cluster::api::{ApiResult, Resource};
use crate::error::{Context, Result};
use crate::expr::Expr;
use crate::json::{items, key};
use crate::observe::{ClusterObserver, FilteredWatch};
use crate::params::Validator;
use crate::runtime::StepContext;
use crate::spec::PartialObject;
use crate::verdict::Change;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Approve {
    cluster: String,
    object: PartialObject,
    /// A CEL condition on `object`. Only requests for which it is true are approved.
    #[serde(rename = "where")]
    filter: Option<Expr>,
}

#[async_trait]
impl Action for Approve {
    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        validator.selection(&self.object, self.filter.as_mut())?;
        if self.object.kind() != "CertificateSigningRequest" {
            return Err(validator.error("`approve` selects objects of kind CertificateSigningRequest"));
        }
        Ok(())
    }

    fn effects(&self) -> Effects {
        Effects::new(Role::Support, Changes::Clusters, Skip::WithRestart).on([&self.cluster])
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let filter = self.filter.as_ref().map(|filter| &filter.text);
        let selection = format!("approve {} {} {filter:?}", self.cluster, self.object.0);
        step.background().replace(selection, self.clone().keep_approving(step.cluster_observer(&self.cluster)?));
        Ok(Output::default())
    }
}

impl Approve {
    async fn keep_approving(self, observer: Arc<ClusterObserver>) -> Result<()> {
        loop {
            self.approve_until_transient_error(&observer).await?;
            // A new list returns the requests that could not be approved.
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    async fn approve_until_transient_error(&self, observer: &Arc<ClusterObserver>) -> Result<()> {
        let mut watch = FilteredWatch::new(observer, &self.object, self.filter.as_ref(), None);
        let mut needs_retry = false;
        while !needs_retry {
            let requests = match watch.next().await? {
                Change::Listed(requests) => requests,
                Change::Changed(request) => vec![request],
                _ => continue,
            };
            for request in requests {
                if !watch.filter.matches(&request)? || !items(&request["status"]["conditions"]).is_empty() {
                    continue;
                }
                match approve(&observer.api, Arc::unwrap_or_clone(request)).await {
                    Err(error) if error.is_transient() => needs_retry = true,
                    // The request was deleted, or the watch will deliver its newer version.
                    Err(error) if error.is(404) || error.is(409) => {}
                    other => other.inconclusive("cannot approve a request")?,
                }
            }
        }
        Ok(())
    }
}

async fn approve(api: &Api, mut request: Value) -> ApiResult<()> {
    request["status"] = json!({"conditions": [{"type": "Approved", "status": "True", "reason": "ApprovedByHubspoke"}]});
    let requests = api.objects(&Resource::built_in::<CertificateSigningRequest>(false), None);
    requests.replace_subresource(&key(&request), "approval", &request).await?;
    Ok(())
}
