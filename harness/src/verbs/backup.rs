//! `backup`, and `create`, which can start from one.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Action, Verb};
use crate::env::faults::Destroyed;
use crate::error::Result;
use crate::plan::{Expander, Planning};
use crate::runner::Turn;
use crate::spec::{Located, check_name};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Backup {
    cluster: String,
    /// For `create`'s `from`.
    #[serde(rename = "as")]
    name: String,
}

impl Verb for Backup {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn subject(&self) -> String {
        format!("{} as {}", self.cluster, self.name)
    }

    fn is_fault(&self) -> bool {
        true
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        check_name(&self.name, "backup", &planning.body.at("as"))?;
        planning.note(|ledger| ledger.back_up(&self.cluster, &self.name))?;
        Ok(self)
    }
}

#[async_trait]
impl Action for Backup {
    async fn run(&self, turn: &Turn) -> Result<String> {
        turn.env().back_up(&self.cluster, &self.name).await?;
        Ok(String::new())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("type" = ["string", "object"]))]
pub struct Create {
    cluster: String,
    /// A backup of this cluster, whose data and authorities it gets.
    from: Option<String>,
}

impl Verb for Create {
    /// A cluster's name alone will do.
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        match expander.body(body, None)? {
            keys @ Value::Object(_) => Ok(keys),
            name => Ok(json!({"cluster": name})),
        }
    }

    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn subject(&self) -> String {
        match &self.from {
            Some(backup) => format!("{} from {backup}", self.cluster),
            None => self.cluster.clone(),
        }
    }

    fn is_fault(&self) -> bool {
        true
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        planning.note(|ledger| ledger.lift(&Destroyed(self.cluster.clone()).into()))?;
        if let Some(backup) = &self.from {
            planning.note(|ledger| ledger.create_from(&self.cluster, backup))?;
        }
        Ok(self)
    }
}

#[async_trait]
impl Action for Create {
    async fn run(&self, turn: &Turn) -> Result<String> {
        match &self.from {
            Some(backup) => turn.env().create_from(&self.cluster, backup).await?,
            None => turn.env().lift(&Destroyed(self.cluster.clone()).into()).await?,
        }
        Ok(String::new())
    }
}
