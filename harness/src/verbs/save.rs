//! `save`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::writes::unless_typo;
use super::{Action, Verb};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::json::key;
use crate::observe::Sieve;
use crate::plan::{Leaves, Planning, Vet};
use crate::runner::Turn;
use crate::spec::{Partial, Span, limit};
use crate::verdict::Change;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Save {
    #[serde(rename = "as")]
    name: String,
    cluster: String,
    object: Partial,
    /// CEL over `object`: only an object for which it is true gives the value.
    #[serde(rename = "where")]
    filter: Option<Expr>,
    /// CEL over `object`.
    value: Expr,
    #[serde(default = "limit::<60>")]
    #[schemars(!default)]
    within: Span,
}

impl Verb for Save {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn vet(&mut self, vet: &mut Vet) -> Result<(), String> {
        vet.selection(&self.object, self.filter.as_mut())?;
        vet.value(&mut self.value)
    }

    fn leaves(&self) -> Leaves {
        Leaves::Knowledge
    }

    fn plan(mut self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        self.within = planning.limit("within", self.within);
        planning.saves(&self.name);
        Ok(self)
    }
}

#[async_trait]
impl Action for Save {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let vantage = turn.vantage(&self.cluster)?;
        let sieve = Sieve::new(&vantage, &self.object, self.filter.as_ref(), Some(&self.value));
        let mut obstacle = Error::Inconclusive("no answer yet".into());
        let Ok(found) = timeout(self.within.0, self.search(turn, sieve, &mut obstacle)).await else {
            return Err(unless_typo(
                obstacle.within(format!("no value within {}", self.within)),
                &vantage,
                &self.object,
            )
            .await);
        };
        turn.save(&self.name, found?);
        Ok(String::new())
    }
}

impl Save {
    /// Waits for one matching object that has the value. Meanwhile, `obstacle` says why there is none.
    async fn search(&self, turn: &Turn<'_>, mut sieve: Sieve, obstacle: &mut Error) -> Result<Value> {
        loop {
            let objects = match sieve.next().await? {
                Change::Listed(objects) => {
                    *obstacle = Error::Failed("no object is selected".into());
                    objects
                }
                Change::Changed(object) => vec![object],
                Change::Doubt(doubt) => {
                    *obstacle = Error::Inconclusive(doubt.cause().into());
                    turn.let_other_branches_act();
                    continue;
                }
                _ => continue,
            };
            let mut values = Vec::new();
            for object in objects {
                values.extend(sieve.value(&object)?);
                let missing = || format!("`{}` reads a field that is not there", self.value.text);
                let cause = format!("{}: {}", key(&object), sieve.objection(&object).unwrap_or_else(missing));
                *obstacle = match sieve.typo(&object) {
                    Some(typo) => Error::Inconclusive(format!("{cause}\n{typo}")),
                    None => Error::Failed(cause),
                };
            }
            values.dedup();
            match values.len() {
                0 => turn.let_other_branches_act(),
                1 => return Ok(values.remove(0)),
                _ => {
                    return Err(Error::Input(
                        "several objects match and give different values; select one, or add `where`".into(),
                    ));
                }
            }
        }
    }
}
