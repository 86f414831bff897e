//! `save`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::writes::unless_typo;
use super::{Action, Changes, Effects, Output, PrepareContext, Role, Skip};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::json::key;
use crate::observe::FilteredWatch;
use crate::params::Validator;
use crate::runtime::StepContext;
use crate::spec::{PartialObject, Span, limit};
use crate::verdict::Change;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Save {
    #[serde(rename = "as")]
    name: String,
    cluster: String,
    object: PartialObject,
    /// CEL over `object`: only an object for which it is true gives the value.
    #[serde(rename = "where")]
    filter: Option<Expr>,
    /// CEL over `object`.
    value: Expr,
    #[serde(default = "limit::<60>")]
    #[schemars(!default)]
    within: Span,
}

#[async_trait]
impl Action for Save {
    fn subject(&self) -> String {
        self.name.clone()
    }

    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        validator.selection(&self.object, self.filter.as_mut())?;
        validator.value(&mut self.value)
    }

    fn prepare(&mut self, context: &mut PrepareContext) -> Result<()> {
        self.within = context.time_limit("within", self.within);
        Ok(())
    }

    fn effects(&self) -> Effects {
        let operation = Effects::new(Role::Operation, Changes::RunState, Skip::Allowed);
        Effects { saves: Some(self.name.clone()), ..operation.on([&self.cluster]) }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let cluster_observer = step.cluster_observer(&self.cluster)?;
        let filtered_watch =
            FilteredWatch::new(&cluster_observer, &self.object, self.filter.as_ref(), Some(&self.value));
        let mut obstacle = Error::inconclusive("no answer yet");
        let Ok(found) = timeout(self.within.0, self.search(step, filtered_watch, &mut obstacle)).await else {
            return Err(unless_typo(
                obstacle.within(format!("no value within {}", self.within)),
                &cluster_observer,
                &self.object,
            )
            .await);
        };
        Ok(Output::saving(&self.name, found?))
    }
}

impl Save {
    /// Waits for one matching object that has the value. Meanwhile, `obstacle` says why there is none.
    async fn search(
        &self,
        step: &StepContext<'_>,
        mut filtered_watch: FilteredWatch,
        obstacle: &mut Error,
    ) -> Result<Value> {
        loop {
            let objects = match filtered_watch.next().await? {
                Change::Listed(objects) => {
                    *obstacle = Error::failed("no object is selected");
                    objects
                }
                Change::Changed(object) => vec![object],
                Change::Unknown(doubt) => {
                    *obstacle = Error::inconclusive(doubt.cause());
                    step.let_other_branches_act();
                    continue;
                }
                _ => continue,
            };
            let mut values = Vec::new();
            for object in objects {
                values.extend(filtered_watch.value(&object)?);
                let missing = || format!("`{}` reads a field that is not there", self.value.text);
                let cause = format!("{}: {}", key(&object), filtered_watch.objection(&object).unwrap_or_else(missing));
                *obstacle = match filtered_watch.typo(&object) {
                    Some(typo) => Error::inconclusive(format!("{cause}\n{typo}")),
                    None => Error::failed(cause),
                };
            }
            values.dedup();
            match values.len() {
                0 => step.let_other_branches_act(),
                1 => return Ok(values.remove(0)),
                _ => {
                    return Err(Error::input(
                        "several objects match and give different values; select one, or add `where`",
                    ));
                }
            }
        }
    }
}
