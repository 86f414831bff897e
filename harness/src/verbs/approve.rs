//! `approve`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Action, Verb};
use crate::env::Api;
use crate::env::api::{ApiResult, Resource};
use crate::error::{Context, Result};
use crate::expr::Expr;
use crate::json::{items, key};
use crate::observe::{Sieve, Vantage};
use crate::plan::{Planning, Vet};
use crate::runner::Turn;
use crate::spec::Partial;
use crate::verdict::Change;

const RETRY: Duration = Duration::from_millis(200);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Approve {
    cluster: String,
    object: Partial,
    /// CEL over `object`.
    #[serde(rename = "where")]
    filter: Option<Expr>,
}

impl Verb for Approve {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn makes_a_claim(&self) -> bool {
        false
    }

    fn vet(&mut self, vet: &mut Vet) -> Result<(), String> {
        vet.selection(&self.object, self.filter.as_mut())?;
        if self.object.kind() != "CertificateSigningRequest" {
            return Err("`approve` selects objects of kind CertificateSigningRequest".into());
        }
        Ok(())
    }

    fn plan(self: Box<Self>, _: &mut Planning) -> Result<Box<dyn Action>> {
        Ok(self)
    }
}

#[async_trait]
impl Action for Approve {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let filter = self.filter.as_ref().map(|filter| &filter.text);
        let selection = format!("approve {} {} {filter:?}", self.cluster, self.object.0);
        turn.background().replace(selection, self.clone().go_on(turn.vantage(&self.cluster)?));
        Ok(String::new())
    }

    async fn resume(&self, turn: &Turn) -> Result<()> {
        self.run(turn).await.map(drop)
    }
}

impl Approve {
    async fn go_on(self, vantage: Arc<Vantage>) -> Result<()> {
        loop {
            self.approve_until_one_is_missed(&vantage).await?;
            // Listing again brings back the requests that could not be approved.
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn approve_until_one_is_missed(&self, vantage: &Arc<Vantage>) -> Result<()> {
        let mut sieve = Sieve::new(vantage, &self.object, self.filter.as_ref(), None);
        let mut has_missed_one = false;
        while !has_missed_one {
            let requests = match sieve.next().await? {
                Change::Listed(requests) => requests,
                Change::Changed(request) => vec![request],
                _ => continue,
            };
            for request in requests {
                if !sieve.matches(&request)? || !items(&request["status"]["conditions"]).is_empty() {
                    continue;
                }
                match approve(&vantage.api, Arc::unwrap_or_clone(request)).await {
                    Err(error) if error.is_transient() => has_missed_one = true,
                    // It is gone, or its next version is on its way.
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
