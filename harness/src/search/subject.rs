//! What a search is of: one variant of a scenario, from one step on.

use std::path::Path;

use serde_json::json;

use super::derived::Derived;
use super::script::Script;
use super::{Settings, Times, plan_of};
use crate::error::{Context, Error, Result};
use crate::events::{Emitter, Redactor};
use crate::host::sha256;
use crate::options::Options;
use crate::plan::Plan;
use crate::runner::Supplies;
use crate::spec::{Scenario, Verdict};

pub struct Subject {
    original: Plan,
    pub script: Script,
    /// The user's, without the variant.
    pub options: Options,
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
            Some(from) => original.find_step(from).map_err(|cause| Error::Input(format!("--from: {cause}")))?,
            None => original.needs.checkpoints.last().map_or(0, |checkpoint| checkpoint.step.top()),
        };
        if from >= original.steps.len() {
            return Err(Error::Input(
                "there is no step to search after the last checkpoint; choose one with --from".into(),
            ));
        }
        if original.basis.topology.keys().all(|cluster| original.basis.is_existing(cluster)) {
            return Err(Error::Input("a search needs a kind cluster, and this scenario has only existing ones".into()));
        }
        let (script, options) = (Script::new(&original, from, times), Options { variant: None, ..options.clone() });
        let mut subject = Self { original, script, options };

        let dir = tempfile::tempdir().environment("cannot make a temporary directory")?;
        // The steps before may be such that no checkpoint can stand for them.
        subject.script.adds_checkpoint &= subject.plan(&subject.script.clean(), dir.path(), false).is_ok();
        subject
            .plan(&subject.script.clean(), dir.path(), false)
            .map_err(|error| error.within("cannot search this scenario"))?;
        Ok(subject)
    }

    pub fn variant(&self) -> &str {
        &self.original.basis.variant
    }

    /// Writes `derived` into `dir`. Every kind cluster has the proxy, for its journal.
    pub fn plan(&self, derived: &Derived, dir: &Path, fresh: bool) -> Result<Plan> {
        let (basis, file) = (&self.original.basis, dir.join("scenario.yaml"));
        derived.write(&file, "")?;
        let proxied = basis.topology.keys().filter(|cluster| !basis.is_existing(cluster)).cloned().collect();
        plan_of(&file, &Options { proxied, fresh, ..self.options.clone() })
    }

    /// A hash of all that could change the points or their results. It gets the images for that.
    pub async fn inputs(&self, Settings { clients, shard, times, .. }: &Settings) -> Result<String> {
        let supplies = Supplies::gather(&self.original, &Emitter::new(Redactor::default(), |_| {})).await?;
        let images: Vec<String> = supplies.images.records().into_iter().map(|image| image.digest).collect();
        let Plan { basis, outlines, .. } = &self.original;
        let traces: Vec<&String> = outlines.iter().map(|outline| &outline.trace).collect();
        let scenario = json!([basis.scenario.source.value(), basis.variant, basis.all_params(), traces, images]);
        let clients = [&clients.user, &clients.program].map(|regex| regex.as_ref().map(ToString::to_string));
        let flags = json!([self.options.flags(), self.script.from, clients, shard, times]);
        Ok(sha256(json!([env!("HUBSPOKE_SOURCE_HASH"), scenario, flags]).to_string()))
    }

    pub fn command_for(&self, finding: &Path) -> String {
        let mut words = vec!["hubspoke".into(), "run".into(), finding.display().to_string()];
        words.extend(self.options.flags());
        let redactor = Redactor::default();
        self.original.basis.all_params().into_iter().for_each(|params| redactor.learn(&params.clone().into()));
        let words: Vec<String> = words.iter().map(|word| redactor.text(word)).collect();
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }
}
