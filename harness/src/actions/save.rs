//! `save` waits for a matching object, evaluates a CEL expression on it, and saves the result as a param.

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
    /// The name of the param that gets the value.
    #[serde(rename = "as")]
    name: String,
    cluster: String,
    object: PartialObject,
    /// A CEL condition on `object`. Only an object for which it is true provides the value.
    #[serde(rename = "where")]
    filter: Option<Expr>,
    /// A CEL expression on `object` that returns the value to save.
    value: Expr,
    /// How long to wait for the value. By default 60s.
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
        let observer = step.cluster_observer(&self.cluster)?;
        let watch = FilteredWatch::new(&observer, &self.object, self.filter.as_ref(), Some(&self.value));
        let mut why_no_value = Error::inconclusive("no answer yet");
        let Ok(found) = timeout(self.within.0, self.wait_for_value(step, watch, &mut why_no_value)).await else {
            return Err(unless_typo(
                why_no_value.within(format!("no value within {}", self.within)),
                &observer,
                &self.object,
            )
            .await);
        };
        Ok(Output::saving(&self.name, found?))
    }
}

impl Save {
    /// Waits for a matching object that has the value. It keeps `why_no_value` current, for the error after a timeout.
    async fn wait_for_value(
        &self,
        step: &StepContext<'_>,
        mut watch: FilteredWatch,
        why_no_value: &mut Error,
    ) -> Result<Value> {
        loop {
            let objects = match watch.next().await? {
                Change::Listed(objects) => {
                    *why_no_value = Error::failed("no object is selected");
                    objects
                }
                Change::Changed(object) => vec![object],
                Change::Unknown(reason) => {
                    *why_no_value = Error::inconclusive(reason.cause());
                    step.let_other_branches_act();
                    continue;
                }
                _ => continue,
            };
            let mut values = Vec::new();
            for object in objects {
                values.extend(watch.value(&object)?);
                let missing = || format!("`{}` reads a field that is not there", self.value.text);
                let cause = format!("{}: {}", key(&object), watch.mismatch_reason(&object).unwrap_or_else(missing));
                *why_no_value = match watch.typo(&object) {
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
