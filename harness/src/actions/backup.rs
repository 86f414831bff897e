//! `backup` copies a cluster's data and CAs. `create` boots a destroyed cluster again, empty or from such a backup.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Action, ClusterChange, Effects, Output, PrepareContext};
use crate::cluster::faults::Destroyed;
use crate::error::Result;
use crate::params::Expander;
use crate::runtime::StepContext;
use crate::spec::{Capability, Located, check_name};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Backup")]
pub struct BackupAction {
    cluster: String,
    /// The name of the backup, which `create` takes in `from`.
    #[serde(rename = "as")]
    name: String,
}

#[async_trait]
impl Action for BackupAction {
    fn subject(&self) -> String {
        format!("{} as {}", self.cluster, self.name)
    }

    fn prepare(&mut self, context: &mut PrepareContext) -> Result<()> {
        check_name(&self.name, "backup", &context.body.at("as"))?;
        Ok(())
    }

    fn effects(&self) -> Effects {
        let backup = ClusterChange::Backup { cluster: self.cluster.clone(), name: self.name.clone() };
        Effects { capability: Some(Capability::Snapshots), ..Effects::fault(vec![backup]).on([&self.cluster]) }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        step.env().back_up(&self.cluster, &self.name).await?;
        Ok(Output::default())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("type" = ["string", "object"]))]
pub struct Create {
    cluster: String,
    /// The name of a backup of this cluster. Its data and CAs are restored.
    from: Option<String>,
}

#[async_trait]
impl Action for Create {
    /// `create: NAME` is short for `create: {cluster: NAME}`.
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        match expander.body(body, None)? {
            keys @ Value::Object(_) => Ok(keys),
            name => Ok(json!({"cluster": name})),
        }
    }

    fn subject(&self) -> String {
        match &self.from {
            Some(backup) => format!("{} from {backup}", self.cluster),
            None => self.cluster.clone(),
        }
    }

    fn effects(&self) -> Effects {
        let mut changes = vec![ClusterChange::Lift(Destroyed(self.cluster.clone()).into())];
        changes
            .extend(self.from.clone().map(|name| ClusterChange::RestoreBackup { cluster: self.cluster.clone(), name }));
        Effects::fault(changes).on([&self.cluster])
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        match &self.from {
            Some(backup) => step.env().create_from(&self.cluster, backup).await?,
            None => step.env().lift(&Destroyed(self.cluster.clone()).into()).await?,
        }
        Ok(Output::default())
    }
}
