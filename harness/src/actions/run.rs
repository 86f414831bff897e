//! `run` runs a command on the host, with `KUBECONFIG` set for the step's cluster.

use std::path::PathBuf;

use async_trait::async_trait;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::process::Command;

use super::{Action, Changes, Effects, Output, PrepareContext, Role, Skip, Waits};
use crate::error::Result;
use crate::host_inputs::{HostCommand, HostInputs};
use crate::json::text;
use crate::params::{Expander, ExpectedType, Validator};
use crate::runtime::{HostProgram, StepContext};
use crate::spec::{Located, ScalarText, Span};
use crate::time_limits::Limit;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ash"];
const DEFAULT_TIMEOUT: Limit = Limit::seconds(60);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunCommand {
    /// The cluster that `KUBECONFIG` points to. Without it, `KUBECONFIG` points to an empty file.
    cluster: Option<String>,
    /// The program and its arguments. No shell interprets them.
    pub command: Vec<ScalarText>,
    /// The name of a param that gets the standard output, without its final line breaks.
    #[serde(rename = "as")]
    saves: Option<String>,
    /// Additional environment variables.
    #[serde(default)]
    #[schemars(!default)]
    pub env: IndexMap<String, ScalarText>,
    /// How long the command may take. By default 60s.
    timeout: Option<Span>,
    /// Leaves the command running until the run ends, and does not wait for it.
    #[serde(default)]
    background: bool,
    /// The files and directories that the command reads. A checkpoint or `--from` can skip the step only if they are
    /// listed.
    reads: Option<Vec<PathBuf>>,
    /// Set by `prepare`: where relative paths start.
    #[serde(skip)]
    step_dir: PathBuf,
}

#[async_trait]
impl Action for RunCommand {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        if !body.value()["command"].is_array() {
            return expander.body(body, None);
        }
        let mut fields = expander.body(body, Some("command"))?;
        let mut script_values = Map::new();
        fields["command"] = expand_command(&body.at("command"), expander, &mut script_values)?.into();
        for (name, value) in script_values {
            // An `env` that is not a map is rejected later, when it is decoded.
            if fields["env"].is_null() || fields["env"].is_object() {
                fields["env"][name] = value;
            }
        }
        Ok(fields)
    }

    fn subject(&self) -> String {
        self.command.first().map(|program| program.0.clone()).unwrap_or_default()
    }

    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        if self.command.is_empty() {
            return Err(validator.error("`command` is empty"));
        }
        if self.background && self.timeout.is_some() {
            return Err(validator.error("a `background` command lives until the run ends, so it takes no `timeout`"));
        }
        if self.background && self.saves.is_some() {
            return Err(
                validator.error("the step does not wait for a `background` command, so it cannot save its output")
            );
        }
        Ok(())
    }

    fn prepare(&mut self, context: &mut PrepareContext) -> Result<()> {
        self.timeout = self.timeout.map(|timeout| context.time_limit("timeout", timeout));
        self.step_dir = context.body.dir().into();
        Ok(())
    }

    fn effects(&self) -> Effects {
        let skip = match (&self.reads, self.background) {
            (None, _) => {
                Skip::Never { reason: "list the files that this command reads, as in `reads: [a.yaml]` or `reads: []`" }
            }
            (Some(_), true) => Skip::WithRestart,
            (Some(_), false) => Skip::Allowed,
        };
        let role = if self.background { Role::Support } else { Role::Operation };
        let words: Vec<String> = self.command.iter().map(|word| word.0.clone()).collect();
        let env: Value = self.env.iter().map(|(name, value)| (name, value.0.as_str())).collect();
        let script = Some(self.subject()).filter(|program| program.contains('/')).map(PathBuf::from);
        let paths = self.reads.iter().flatten().chain(&script).map(|path| self.step_dir.join(path)).collect();
        let search_path = self.env.get("PATH").map(|path| path.0.clone());
        let command =
            HostCommand { words: words.clone(), dir: self.step_dir.clone(), search_path, variable_prefix: "" };
        Effects {
            host: HostInputs { paths, commands: [command].into() },
            sent: vec![words.into(), env],
            saves: self.saves.clone(),
            is_lost_with_pods: self.saves.is_some(),
            waits: Waits::Maybe,
            ..Effects::new(role, Changes::Clusters, skip).on(&self.cluster)
        }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let name = self.subject();
        let script_path = std::path::absolute(step.dir().join(&name)).ok().filter(|_| name.contains('/'));
        let mut command = Command::new(script_path.unwrap_or_else(|| name.clone().into()));
        command.args(self.command.iter().skip(1).map(|word| &word.0));
        command.envs(self.env.iter().map(|(name, value)| (name, &value.0)));
        let start = if self.saves.is_some() { HostProgram::start_saving } else { HostProgram::start };
        let mut program = start(step.env(), command, self.cluster.as_deref(), step.dir())?;
        if self.background {
            step.background().supervise(program, step.title());
            return Ok(Output::default());
        }
        let printed = match program.finish(self.timeout.unwrap_or(Span(DEFAULT_TIMEOUT.get()))).await {
            Ok(printed) => printed,
            Err(error) => return Err(step.unless_unreachable(error.into(), self.cluster.as_deref()).await),
        };
        let still_running = program.processes_left().await;
        if !still_running.is_empty() {
            step.events().warn(format!(
                "{}: {name} left {} running, which ended with the step; a step with `background: true` lives until the run ends",
                step.place(),
                still_running.join(", ")
            ));
        }
        let Some(param) = &self.saves else { return Ok(printed.into()) };
        let value = program.standard_output()?;
        step.events().redactor.learn(&json!({param: value}));
        Ok(Output { message: printed, ..Output::saving(param, value.into()) })
    }
}

/// Expands each word of `command`. The values of params in a shell script are added to `env`.
fn expand_command(command: &Located, expander: &mut Expander, env: &mut Map<String, Value>) -> Result<Vec<Value>> {
    let mut words = Vec::new();
    for word in command.elements() {
        let expanded = match word.value().as_str() {
            Some(script) if next_word_is_script(&words) => {
                expander.shell_script(script, env).map_err(|cause| word.error(cause))?.into()
            }
            _ => expander.expand_as(&word, ExpectedType::Text)?,
        };
        words.push(expanded);
    }
    Ok(words)
}

/// Whether `words` end like `sh -c` or `env bash -ec`.
fn next_word_is_script(words: &[Value]) -> bool {
    let is_shell = |word: &Value| SHELLS.contains(&text(word).rsplit('/').next().unwrap_or_default());
    let flag = words.last().map(text).unwrap_or_default();
    words.iter().any(is_shell) && flag.starts_with('-') && !flag.starts_with("--") && flag.contains('c')
}
