//! `settle` waits until no object in some clusters changes for a while. If they never stop changing, the run continues.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use async_trait::async_trait;
use kube::api::ListParams;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Action, Changes, Effects, Output, Role, Skip, Waits};
use crate::error::{Context, Result};
use crate::json::{key, text};
use crate::params::Validator;
use crate::runtime::StepContext;
use crate::spec::{Span, limit};

const MAX_OBJECTS_SHOWN: usize = 3;

/// Each object's resource version, by its cluster, kind and name.
type ResourceVersions = BTreeMap<String, String>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settle {
    clusters: Vec<String>,
    /// How long all objects have to stay unchanged. Leases and Events are ignored. By default 5s.
    #[serde(rename = "for", default = "limit::<5>")]
    #[schemars(!default)]
    span: Span,
    /// After this time the run continues, even if objects are still changing. By default 60s.
    #[serde(default = "limit::<60>")]
    #[schemars(!default)]
    at_most: Span,
}

#[async_trait]
impl Action for Settle {
    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        if self.clusters.is_empty() {
            return Err(validator.error("`settle` needs at least one of the `clusters`"));
        }
        Ok(())
    }

    fn effects(&self) -> Effects {
        Effects { waits: Waits::Yes, ..Effects::new(Role::Support, Changes::Nothing, Skip::Allowed) }.on(&self.clusters)
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let began = Instant::now();
        let mut before = self.versions(step).await?;
        step.let_other_branches_act();
        loop {
            // A resource version never repeats, so two lists show whether an object changed between them.
            tokio::time::sleep(self.span.0).await;
            let now = self.versions(step).await?;
            let changed = changed_between(&before, &now);
            if changed.is_empty() {
                return Ok(format!("nothing has changed for {}", self.span).into());
            }
            if began.elapsed() >= self.at_most.0 {
                let examples = Vec::from_iter(changed.into_iter().take(MAX_OBJECTS_SHOWN)).join(", ");
                return Ok(format!(
                    "continuing after {}, although objects still change, such as {examples}",
                    self.at_most
                )
                .into());
            }
            before = now;
        }
    }
}

impl Settle {
    async fn versions(&self, step: &StepContext<'_>) -> Result<ResourceVersions> {
        let mut versions = ResourceVersions::new();
        for cluster in &self.clusters {
            let api = &step.env().cluster(cluster)?.api;
            let kinds = api.watchable_kinds().await.inconclusive(format!("cannot list the kinds of {cluster}"))?;
            for kind in kinds.iter().filter(|kind| kind.names.kind != "Lease") {
                let record = |object: Value| {
                    let name = format!("{} {} on {cluster}", kind.names.kind, key(&object));
                    versions.insert(name, text(&object["metadata"]["resourceVersion"]).into());
                };
                match api.objects(kind, None).each(&ListParams::default(), record).await {
                    Err(error) if error.is(404) => {}
                    listed => listed.inconclusive(format!("cannot list {} on {cluster}", kind.names.plural))?,
                }
            }
        }
        Ok(versions)
    }
}

/// The objects that were changed, created or deleted.
fn changed_between<'a>(before: &'a ResourceVersions, now: &'a ResourceVersions) -> BTreeSet<&'a str> {
    let all = before.keys().chain(now.keys());
    all.filter(|name| before.get(*name) != now.get(*name)).map(String::as_str).collect()
}
