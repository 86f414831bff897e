//! What a search is of: one variant of a scenario, from one step on.

use std::path::Path;

use serde_json::json;

use super::derived::Derived;
use super::script::Script;
use super::{Settings, Times};
use crate::error::{Context, Error, Result};
use crate::events::{Emitter, Redactor};
use crate::host::sha256;
use crate::options::Options;
use crate::plan::{Plan, StepInputs};
use crate::provision::{RunImages, input_hash, learn_secrets};
use crate::spec::{Capability, Located, Scenario, Verdict};

/// The file of each run, in its directory.
pub const SCENARIO: &str = "scenario.yaml";

pub struct Subject {
    original: Plan,
    pub script: Script,
    /// The user's, without the variant.
    pub options: Options,
    /// All runs share it, so that each hides what any has shown to be secret.
    pub redactor: Redactor,
}

impl Subject {
    /// Without a chosen variant it takes the first that does not expect a bug, and without `from` the step after the
    /// last checkpoint.
    pub fn new(scenario: &Scenario, options: &Options, from: Option<&str>, times: Times) -> Result<Self> {
        let mut plans = Plan::of(scenario, options)?;
        let original =
            plans.remove(plans.iter().position(|plan| plan.expect != Some(Verdict::Reproduced)).unwrap_or(0));
        Plan::check_flags(std::slice::from_ref(&original), options)?;
        let from = match from {
            Some(from) => original.find_step(from).map_err(|error| error.within("--from"))?,
            None => original.needs.checkpoints.last().map_or(0, |checkpoint| checkpoint.step.top()),
        };
        if from >= original.steps.len() {
            return Err(Error::input("there is no step to search after the last checkpoint; choose one with --from"));
        }
        if original.inputs.clusters_with(Capability::Proxy).next().is_none() {
            return Err(Error::input("a search needs a kind cluster, and this scenario has only existing ones"));
        }
        let (script, options) = (Script::new(&original, from, times), Options { variant: None, ..options.clone() });
        let redactor = Redactor::default();
        learn_secrets(&original, &redactor);
        let mut subject = Self { original, script, options, redactor };

        let dir = tempfile::tempdir().environment("cannot make a temporary directory")?;
        // The steps before may be such that no checkpoint can stand for them.
        subject.script.adds_checkpoint &= subject.plan(&subject.script.clean(), dir.path(), false).is_ok();
        subject
            .plan(&subject.script.clean(), dir.path(), false)
            .map_err(|error| error.within("cannot search this scenario"))?;
        Ok(subject)
    }

    pub fn variant(&self) -> &str {
        &self.original.inputs.variant
    }

    /// For a run in `dir`. Every kind cluster has the proxy, for its journal.
    pub fn plan(&self, derived: &Derived, dir: &Path, fresh: bool) -> Result<Plan> {
        let (inputs, scenario) = (&self.original.inputs, derived.read_as(&dir.join(SCENARIO))?);
        let proxied = inputs.clusters_with(Capability::Proxy).cloned().collect();
        Ok(Plan::of(&scenario, &Options { proxied, checkpoints: !fresh, ..self.options.clone() })?.remove(0))
    }

    pub fn write(&self, derived: &Derived, path: &Path, comment: &str) -> Result<()> {
        let original = &self.original.inputs.scenario.source;
        // A scenario that is itself a finding has its secrets from the one beside it.
        let original =
            if original.anchor() == original.file() { original.clone() } else { Located::read_one(original.anchor())? };
        derived.write(path, comment, &original, &self.redactor)
    }

    pub fn step_inputs(&self) -> StepInputs {
        self.original.inputs_of_steps(self.original.steps.len())
    }

    /// A hash of everything that could change the points or their results. It has to get the images for that.
    pub async fn inputs(&self, Settings { clients, shard, times, .. }: &Settings) -> Result<String> {
        let images = RunImages::gather(&self.original, &Emitter::new(Redactor::default(), |_| {})).await?;
        let inputs = &self.original.inputs;
        let plan = [input_hash(inputs, &self.step_inputs(), &images)?, images.proxy_digest().await?];
        let scenario = json!([inputs.scenario.source.value(), inputs.variant, inputs.all_params()]);
        let clients = [&clients.user, &clients.program].map(|regex| regex.as_ref().map(ToString::to_string));
        let flags = json!([self.options.flags(), self.script.from, clients, shard, times]);
        Ok(sha256(json!([plan, scenario, flags]).to_string()))
    }

    pub fn command_for(&self, finding: &Path) -> String {
        let mut words = vec!["hubspoke".into(), "run".into(), finding.display().to_string()];
        words.extend(self.options.flags());
        let words: Vec<String> = words.iter().map(|word| self.redactor.text(word)).collect();
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }
}
