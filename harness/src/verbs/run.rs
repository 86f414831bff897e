//! `run`.

use std::path::PathBuf;

use async_trait::async_trait;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::process::Command;

use super::{Action, Verb};
use crate::error::Result;
use crate::json::text;
use crate::pace::Limit;
use crate::plan::{Expander, HostCommand, Planning, Vet, Wanted};
use crate::runner::{Program, Turn};
use crate::spec::{Located, Span, Word};

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ash"];
const DEFAULT_TIMEOUT: Limit = Limit::seconds(60);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunCommand {
    cluster: Option<String>,
    pub(super) command: Vec<Word>,
    #[serde(default)]
    #[schemars(!default)]
    pub(super) env: IndexMap<String, Word>,
    /// By default 60s.
    timeout: Option<Span>,
    /// The step does not wait, and the command lives until the run ends.
    #[serde(default)]
    background: bool,
    /// The files and directories that the command reads. A step has to list them if a checkpoint or `--from` is to skip it.
    reads: Option<Vec<PathBuf>>,
}

impl Verb for RunCommand {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        if !body.value()["command"].is_array() {
            return expander.body(body, None);
        }
        let mut fields = expander.body(body, Some("command"))?;
        let mut script_values = Map::new();
        fields["command"] = expand_command(&body.at("command"), expander, &mut script_values)?.into();
        for (name, value) in script_values {
            // An `env` that is no map is refused when it is decoded.
            if fields["env"].is_null() || fields["env"].is_object() {
                fields["env"][name] = value;
            }
        }
        Ok(fields)
    }

    fn clusters(&self) -> Vec<&str> {
        self.cluster.as_deref().into_iter().collect()
    }

    fn subject(&self) -> String {
        self.command.first().map(|program| program.0.clone()).unwrap_or_default()
    }

    fn makes_a_claim(&self) -> bool {
        !self.background
    }

    fn vet(&mut self, _: &mut Vet) -> Result<(), String> {
        if self.command.is_empty() {
            return Err("`command` is empty".into());
        }
        if self.background && self.timeout.is_some() {
            return Err("a `background` command lives until the run ends, so it takes no `timeout`".into());
        }
        Ok(())
    }

    fn plan(mut self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        self.timeout = self.timeout.map(|timeout| planning.limit("timeout", timeout));
        let words: Value = self.command.iter().map(|word| word.0.as_str()).collect();
        let env: Value = self.env.iter().map(|(name, value)| (name, value.0.as_str())).collect();
        planning.needs().objects.extend([words, env]);
        if self.reads.is_none() {
            planning
                .has_unknown_inputs("list the files that this command reads, as in `reads: [a.yaml]` or `reads: []`");
        }
        let script = Some(self.subject()).filter(|program| program.contains('/')).map(PathBuf::from);
        for path in self.reads.iter().flatten().chain(&script) {
            planning.reads_path(planning.body.dir().join(path));
        }
        planning.runs_command(HostCommand {
            words: self.command.iter().map(|word| word.0.clone()).collect(),
            dir: planning.body.dir().into(),
            search_path: self.env.get("PATH").map(|path| path.0.clone()),
            variable_prefix: "",
        });
        Ok(self)
    }
}

#[async_trait]
impl Action for RunCommand {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let name = self.subject();
        let beside_the_file = std::path::absolute(turn.dir().join(&name)).ok().filter(|_| name.contains('/'));
        let mut command = Command::new(beside_the_file.unwrap_or_else(|| name.clone().into()));
        command.args(self.command.iter().skip(1).map(|word| &word.0));
        command.envs(self.env.iter().map(|(name, value)| (name, &value.0)));
        let mut program = Program::start(turn.env(), command, self.cluster.as_deref(), turn.dir())?;
        if self.background {
            turn.background().supervise(program, turn.title());
            return Ok(String::new());
        }
        let printed = match program.finish(self.timeout.unwrap_or(Span(DEFAULT_TIMEOUT.get()))).await {
            Ok(printed) => printed,
            Err(error) => return Err(turn.unless_unreachable(error.into(), self.cluster.as_deref()).await),
        };
        let left = program.processes_left().await;
        if !left.is_empty() {
            turn.events.warn(format!(
                "{}: {name} left {} running, which ended with the step; a step with `background: true` lives until the run ends",
                turn.place(),
                left.join(", ")
            ));
        }
        Ok(printed)
    }

    async fn resume(&self, turn: &Turn) -> Result<()> {
        if self.background {
            self.run(turn).await?;
        }
        Ok(())
    }
}

/// Values in a shell's script go into `env`.
fn expand_command(command: &Located, expander: &mut Expander, env: &mut Map<String, Value>) -> Result<Vec<Value>> {
    let mut words = Vec::new();
    for word in command.elements() {
        let expanded = match word.value().as_str() {
            Some(script) if a_script_follows(&words) => {
                expander.shell_script(script, env).map_err(|cause| word.error(cause))?.into()
            }
            _ => expander.expand_as(&word, Wanted::Text)?,
        };
        words.push(expanded);
    }
    Ok(words)
}

/// As after `sh -c`, or `env bash -ec`.
fn a_script_follows(words: &[Value]) -> bool {
    let is_shell = |word: &Value| SHELLS.contains(&text(word).rsplit('/').next().unwrap_or_default());
    let flag = words.last().map(text).unwrap_or_default();
    words.iter().any(is_shell) && flag.starts_with('-') && !flag.starts_with("--") && flag.contains('c')
}
