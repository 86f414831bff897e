//! `helm`.

use std::path::Path;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::process::Command;

use super::writes::SETTLE;
use super::{Action, Verb};
use crate::error::{Context, Result};
use crate::plan::Planning;
use crate::runner::{Program, ProgramError, Turn};
use crate::spec::{Span, Word};

const TIMEOUT: Span = Span(Duration::from_secs(300));

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Helm {
    cluster: String,
    release: String,
    namespace: String,
    /// A directory; or with `repo`, a chart's name.
    chart: String,
    repo: Option<String>,
    pub(super) version: Option<Word>,
    #[serde(default)]
    pub(super) values: Map<String, Value>,
}

impl Verb for Helm {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn subject(&self) -> String {
        format!("{} on {}", self.release, self.cluster)
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        if self.repo.is_none() && !planning.body.dir().join(&self.chart).exists() {
            return Err(planning.body.error(format!("there is no chart at {}", self.chart)));
        }
        planning.needs().programs.insert("helm");
        Ok(self)
    }
}

#[async_trait]
impl Action for Helm {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let cannot = "cannot write a chart's values";
        let values = tempfile::NamedTempFile::new_in(&turn.env().sandbox.dir).environment(cannot)?;
        serde_json::to_writer(&values, &self.values).environment(cannot)?;
        let deadline = Instant::now() + SETTLE;
        loop {
            let command = self.command(values.path()).await;
            match Program::start(turn.env(), command, Some(&self.cluster), turn.dir())?.finish(TIMEOUT).await {
                Ok(_) => return Ok(String::new()),
                Err(error) if definitions_are_not_served_yet(&error) && Instant::now() < deadline => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Helm {
    async fn command(&self, values: &Path) -> Command {
        let mut command = Command::new("helm");
        command.args(["upgrade", "--install", "--create-namespace", "--namespace", &self.namespace, "--values"]);
        command.arg(values);
        if let Some(repo) = &self.repo {
            command.args(["--repo", repo]);
        }
        if let Some(version) = &self.version {
            command.args(["--version", &version.0]);
        }
        // Helm 4 applies on the server and stops at a field that a scenario has patched since.
        if major_version().await >= Some(4) {
            command.arg("--server-side=false");
        }
        command.args(["--", &self.release, &self.chart]);
        command
    }
}

/// Helm has made the chart's definitions and nothing else, and discovery does not list them yet. Every failure of
/// Helm's has the same status, so only its words tell.
fn definitions_are_not_served_yet(error: &ProgramError) -> bool {
    error.printed.contains("ensure CRDs are installed first")
}

async fn major_version() -> Option<u32> {
    let printed = Command::new("helm").args(["version", "--short"]).output().await.ok()?.stdout;
    String::from_utf8_lossy(&printed).trim_start_matches('v').split('.').next()?.parse().ok()
}
