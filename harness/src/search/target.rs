//! Chooses what a search tests, which is one variant of a scenario from one step on, and plans and writes the
//! scenarios that are generated from it.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;

use super::generate::ScenarioGenerator;
use super::{Settings, Times, export};
use crate::actions::{Changes, Waits};
use crate::error::{Error, Result};
use crate::events::{Emitter, Redactor};
use crate::host::sha256;
use crate::options::Options;
use crate::plan::{Plan, ScenarioDocument, Step, StepInputs, StepKind};
use crate::provision::{RunImages, input_hash, learn_secrets};
use crate::spec::{Capability, Located, SEARCH_RULE, Scenario, Verdict, node_count};

pub struct SearchTarget {
    original: Plan,
    pub generator: ScenarioGenerator,
    /// The user's options, without `--variant`.
    pub options: Options,
    /// All runs share one redactor, so that a secret that one run discovers is redacted in every later run.
    pub redactor: Redactor,
    /// Set if a step's inputs are unknown, so that the search cannot be resumed. It says how to make them known.
    pub unknown_inputs: Option<String>,
}

impl SearchTarget {
    /// The default variant is the first that does not expect a bug. The default for `from` is the step after the last
    /// checkpoint.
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
        let (generator, options) =
            (ScenarioGenerator::new(&original, from, times), Options { variant: None, ..options.clone() });
        if generator.has_a_rule_of_the_search() {
            return Err(Error::input(format!(
                "a search names its own rule `{SEARCH_RULE}`; give the scenario's rule another name"
            )));
        }
        let redactor = Redactor::default();
        learn_secrets(&original, &redactor);
        let mut target = Self { original, generator, options, redactor, unknown_inputs: None };

        let plan_clean_run =
            |target: &Self| target.plan(&target.generator.clean().document, scenario.source.file(), true);
        // The earlier steps may include one that a checkpoint cannot replace.
        target.generator.adds_checkpoint &= plan_clean_run(&target).is_ok();
        let clean = plan_clean_run(&target).map_err(|error| error.within("cannot search this scenario"))?;
        // Budgets count as unknown inputs, and the clean run has none, so its plan decides. The message comes from the
        // user's own file, which has the right line numbers.
        target.unknown_inputs = clean.inputs_of_steps(clean.steps.len()).unknown.and(target.step_inputs().unknown);
        Ok(target)
    }

    /// A regex that matches a field of a made-up object would match those of the real objects too.
    pub fn check_is_selective(&self, ignore: &regex::Regex) -> Result<()> {
        let matches_all_of = |cluster: &&String| ignore.is_match(&format!("{cluster}: Zq zq/zq .zq"));
        match self.original.inputs.topology.keys().find(matches_all_of) {
            Some(cluster) => Err(Error::input(format!(
                "--ignore `{ignore}` matches everything on the cluster {cluster}; name a field or an object"
            ))),
            None => Ok(()),
        }
    }

    pub fn variant(&self) -> &str {
        &self.original.inputs.variant
    }

    pub fn node_count(&self) -> usize {
        node_count(&self.original.inputs.topology)
    }

    /// Another run at the same time would distort a measurement, and could disturb a program that runs on this machine.
    pub fn can_share_a_machine(&self) -> bool {
        !self.original.needs.is_timed && !self.has_an_existing_cluster() && !self.generator.runs_a_program()
    }

    pub fn has_an_existing_cluster(&self) -> bool {
        self.original.inputs.topology.values().any(|provider| provider.settings().is_none())
    }

    pub fn step_count(&self) -> usize {
        self.original.steps.len()
    }

    pub fn changes_clusters(&self, step: usize) -> bool {
        self.original.steps[step].inputs.changes == Changes::Clusters
    }

    /// Whether a run is compared with the clean runs before the step with the index `step`. That is so if the scenario
    /// has waited for its previous change. Waiting between two changes that it makes at once would remove their race.
    pub fn is_compared_before(&self, step: usize) -> bool {
        let previous_change = (0..step).rfind(|earlier| self.changes_clusters(*earlier)).unwrap_or(0);
        let since = &self.original.steps[previous_change..step];
        let has_waited = since.iter().any(|earlier| waits(earlier));
        self.changes_clusters(step) && has_waited && self.may_pause_before(step)
    }

    /// The steps in which a change follows a wait, or a command that may wait, with no comparison between the two.
    /// Such a change may remove what a fault has damaged.
    pub fn uncompared_changes(&self) -> BTreeSet<usize> {
        let (mut steps, mut has_waited) = (BTreeSet::new(), false);
        for (index, step) in self.original.steps.iter().enumerate().skip(self.generator.from) {
            has_waited &= !self.is_compared_before(index);
            for own in step.walk().filter(|inner| is_a_verb_of_the_scenario(inner)) {
                if has_waited && own.walk().any(|inner| inner.changes == Changes::Clusters) {
                    steps.insert(index);
                }
                has_waited |= waits(own) || own.waits == Waits::Maybe;
            }
        }
        steps
    }

    /// Whether a later run may be rewound to `step`. That takes idle clusters, as at `from` or after a comparison.
    pub fn can_start_at(&self, step: usize, is_compared: bool) -> bool {
        step == self.generator.from || is_compared && self.changes_clusters(step)
    }

    /// While one of the scenario's own faults is active, the state depends on how long that fault has lasted.
    pub fn may_pause_before(&self, step: usize) -> bool {
        step > self.generator.from && self.original.steps[step].faults_before.iter().next().is_none()
    }

    /// Every kind cluster gets the proxy, because the search reads the proxy's journal of requests.
    pub fn options_with_proxies(&self, checkpoints: bool) -> Options {
        let proxied = self.original.inputs.clusters_with(Capability::Proxy).cloned().collect();
        Options { proxied, checkpoints, ..self.options.clone() }
    }

    /// Plans `document` as if it were the file at `path`.
    pub fn plan(&self, document: &ScenarioDocument, path: &Path, checkpoints: bool) -> Result<Plan> {
        Ok(Plan::of(&document.to_scenario(path)?, &self.options_with_proxies(checkpoints))?.remove(0))
    }

    pub fn write(&self, document: &ScenarioDocument, path: &Path, comment: &str) -> Result<()> {
        let original = &self.original.inputs.scenario.source;
        // A scenario that is itself a finding takes its secrets from the scenario that its `beside` names.
        let original =
            if original.anchor() == original.file() { original.clone() } else { Located::read_one(original.anchor())? };
        export::write(document, path, comment, &original, &self.redactor)
    }

    fn step_inputs(&self) -> StepInputs {
        self.original.inputs_of_steps(self.original.steps.len())
    }

    /// A hash of everything that could change the points or their results. Computing it pulls or builds the images.
    pub async fn input_hash(&self, Settings { clients, times, ignore, .. }: &Settings) -> Result<String> {
        let silent = Emitter::new(Redactor::default(), |_| {});
        let images = RunImages::gather(&self.original, &silent).await?;
        let inputs = &self.original.inputs;
        let proxy = images.proxy_digest(inputs.options.offline, &silent).await?;
        let plan = [input_hash(inputs, &self.step_inputs(), &images)?, proxy];
        let scenario = json!([inputs.scenario.source.value(), inputs.variant, inputs.all_params()]);
        let clients = [&clients.user, &clients.program].map(|regex| regex.as_ref().map(ToString::to_string));
        let flags = json!([
            self.options.flags(),
            self.generator.from,
            clients,
            times,
            Vec::from_iter(ignore.iter().map(regex::Regex::as_str))
        ]);
        Ok(sha256(json!([plan, scenario, flags]).to_string()))
    }

    pub fn command_for(&self, finding: &Path) -> String {
        let mut words = vec!["hubspoke".into(), "run".into(), finding.display().to_string()];
        words.extend(self.options.flags());
        let words: Vec<String> = words.iter().map(|word| self.redactor.text(word)).collect();
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }
}

fn waits(step: &Step) -> bool {
    step.walk().any(|inner| inner.role.is_check() || inner.waits == Waits::Yes)
}

/// False for a block such as `repeat`, and for the steps that a stack gives.
fn is_a_verb_of_the_scenario(step: &Step) -> bool {
    step.position.is_in_scenario()
        && match step.kind {
            StepKind::Action(_) | StepKind::Call(_) => true,
            StepKind::Deferred(_) => step.children().iter().all(|inner| !inner.position.is_in_scenario()),
            _ => false,
        }
}
