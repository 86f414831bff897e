//! `save`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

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
        let sieve = Sieve::new(&turn.vantage(&self.cluster)?, &self.object, self.filter.as_ref(), Some(&self.value));
        let mut obstacle = "no object is selected".to_owned();
        let value = match timeout(self.within.0, self.search(sieve, &mut obstacle)).await {
            Ok(found) => found.map_err(Error::Failed)?,
            Err(_) => return Err(Error::Failed(format!("no value within {}: {obstacle}", self.within))),
        };
        turn.save(&self.name, value);
        Ok(String::new())
    }
}

impl Save {
    /// Waits for one matching object that has the value. Meanwhile, `obstacle` says why there is none.
    async fn search(&self, mut sieve: Sieve, obstacle: &mut String) -> Result<Value, String> {
        loop {
            let objects = match sieve.next().await? {
                Change::Listed(objects) => objects,
                Change::Changed(object) => vec![object],
                Change::Doubt(doubt) => {
                    *obstacle = doubt.cause().into();
                    continue;
                }
                _ => continue,
            };
            let mut values = Vec::new();
            for object in objects {
                values.extend(sieve.value(&object)?);
                let missing = || format!("`{}` reads a field that is not there", self.value.text);
                *obstacle = format!("{}: {}", key(&object), sieve.objection(&object).unwrap_or_else(missing));
            }
            values.dedup();
            match values.len() {
                0 => {}
                1 => return Ok(values.remove(0)),
                _ => return Err("several objects match and give different values; select one, or add `where`".into()),
            }
        }
    }
}
