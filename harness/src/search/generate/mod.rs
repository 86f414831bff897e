//! Generates the scenarios that a search runs by editing the user's scenario: a clean run, a trial, and a finding.
//! It reads no file and touches no cluster.

mod edits;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Times;
use super::oracles::{QUIET_PERIOD, Symptom};
use super::schedule::{RULE_NAME, Trial};
use crate::plan::{DocumentStep, Plan, ScenarioDocument, StepBody};
use crate::spec::{BUILT_IN_STACKS, Span, Verdict, YamlValue};
use edits::{
    acts_on, escaped_step, extend_time_limits, injects_or_lifts, mark_checks_as_written, turn_judges_into_checks,
};

/// The variant of a finding that injects the fault and expects the symptom.
pub const FAULTY: &str = "faulty";
/// The variant of a finding that has no fault and expects a healthy state.
pub const CONTROL: &str = "control";
/// The param in which those two variants differ.
const FAULT_PARAM: &str = "injected";
/// A finding's judge checks at most this many of its differences.
const MAX_CHECKS: usize = 5;

pub struct ScenarioGenerator {
    /// The user's scenario without its variants, and with the edits that all runs share.
    base: ScenarioDocument,
    /// The variant that is searched, without its `expect`.
    variant: YamlValue,
    clusters: Vec<String>,
    times: Times,
    /// The index of the first step that may get a fault.
    pub from: usize,
    /// Whether a checkpoint is inserted before that step.
    pub adds_checkpoint: bool,
}

pub struct GeneratedScenario {
    pub document: ScenarioDocument,
    /// For each step, its index in the user's scenario, or `None` if the search has added the step.
    pub origins: Vec<Option<usize>>,
}

impl ScenarioGenerator {
    pub fn new(plan: &Plan, from: usize, times: Times) -> Self {
        let mut base = plan.document();
        base.steps.iter_mut().for_each(|step| turn_judges_into_checks(step, plan.expect));
        let [params, _] = plan.inputs.all_params();
        for step in base.steps.iter_mut().skip(from) {
            extend_time_limits(step, times.hold + times.heal, &params);
            // Restoring a later checkpoint would skip the fault. The step is only disabled, because a log check may
            // refer to it.
            if is_checkpoint(step) {
                step.when = Some("false".into());
            }
        }
        let mut variant = base.header["variants"].get(&plan.inputs.variant).cloned().unwrap_or(YamlValue::map([]));
        variant.remove("expect");
        base.header.remove("variants");
        base.header.remove("source");
        // `paramsOn` may only name a stack that is built in, or that a remaining variant lists.
        if let Some(YamlValue::Map(by_stack)) = base.header.get_mut("paramsOn") {
            by_stack.retain(|stack, _| {
                BUILT_IN_STACKS.contains(&stack.as_str()) || variant["stacks"].items().contains(&stack.as_str().into())
            });
        }
        let adds_checkpoint = from > 0 && !is_checkpoint(&base.steps[from - 1]);
        let clusters = plan.inputs.topology.keys().cloned().collect();
        Self { base, variant, clusters, times, from, adds_checkpoint }
    }

    pub fn clean(&self) -> GeneratedScenario {
        self.generate(None, &[])
    }

    pub fn with_fault(&self, trial: &Trial) -> GeneratedScenario {
        self.generate(Some(trial), &[])
    }

    /// A scenario that reproduces `symptom`, with the variants [`FAULTY`] and [`CONTROL`].
    ///
    /// `idle_images` are the overridden images that the fault has kept from running.
    pub fn finding(&self, trial: &Trial, symptom: &Symptom, idle_images: &[String]) -> ScenarioDocument {
        let mut document = match &symptom.failed_step {
            Some(failed) => self.judged_by_step(trial, failed.number - 1),
            None => self.judged_by_final_state(trial, symptom),
        };
        for step in document.steps.iter_mut().filter(|step| injects_or_lifts(step, RULE_NAME)) {
            step.when = Some(YamlValue::Text(format!("params.{FAULT_PARAM}")));
        }
        let header = &mut document.header;
        if !idle_images.is_empty() {
            let listed = header["mayNotRun"].items().iter().filter_map(YamlValue::as_str);
            let all = json!(BTreeSet::from_iter(listed.chain(idle_images.iter().map(String::as_str))));
            header["mayNotRun"] = all.into();
        }
        let [mut faulty, mut control] = [self.variant.clone(), self.variant.clone()];
        faulty["expect"] = json!(Verdict::Reproduced).into();
        control["expect"] = json!(Verdict::Healthy).into();
        faulty["params"][FAULT_PARAM] = YamlValue::Bool(true);
        header["params"][FAULT_PARAM] = YamlValue::Bool(false);
        header["about"] = YamlValue::Text(format!("In {}, {trial}.", header["name"].as_str().unwrap_or_default()));
        header["name"] = trial.id.as_str().into();
        header["variants"] = YamlValue::map([(FAULTY, faulty), (CONTROL, control)]);
        document
    }

    /// Ends the trial's scenario at the user's step with the index `failed`, which is wrapped in an `attempt`.
    fn judged_by_step(&self, trial: &Trial, failed: usize) -> ScenarioDocument {
        let GeneratedScenario { mut document, origins } = self.with_fault(trial);
        let index = origins.iter().position(|origin| *origin == Some(failed)).unwrap_or_default();
        document.steps.truncate(index + 1);
        // A removed step may be the only one that reads a watch, or that shows a suspected typo to be none.
        document.steps.iter_mut().for_each(mark_checks_as_written);
        let attempted = document.steps.split_off(index);
        document.steps.push(DocumentStep::new(StepBody::Attempt(attempted)));
        document
    }

    /// Ends the trial's scenario with a judge that checks the first differences from the clean runs.
    fn judged_by_final_state(&self, trial: &Trial, symptom: &Symptom) -> ScenarioDocument {
        let differences = &symptom.differences[..symptom.differences.len().min(MAX_CHECKS)];
        let watches: Vec<Value> = differences.iter().filter_map(|difference| difference.watch.clone()).collect();
        let latest_end_of_fault = QUIET_PERIOD + self.times.hold;
        let body = json!({
            "within": Span(latest_end_of_fault + self.times.heal),
            "after": Span(latest_end_of_fault),
            "symptom": [{"any": Value::from_iter(differences.iter().map(|difference| difference.symptom.clone()))}],
            "healthy": Value::from_iter(differences.iter().map(|difference| difference.healthy.clone())),
        });
        let mut judge = escaped_step("judge", body);
        mark_checks_as_written(&mut judge);
        let mut document = self.generate(Some(trial), &watches).document;
        document.steps.push(judge);
        document
    }

    /// `watches` are the bodies of the `watch` steps to start before the first step that may get a fault.
    fn generate(&self, trial: Option<&Trial>, watches: &[Value]) -> GeneratedScenario {
        let (mut steps, mut origins) = (Vec::new(), Vec::new());
        let mut injected: Option<&Trial> = None;
        let mut shared_steps = 0;
        for (index, step) in self.base.steps.iter().enumerate() {
            if index + 1 == self.from && is_checkpoint(step) {
                steps.push(self.settle_step());
            }
            if index == self.from {
                if self.adds_checkpoint {
                    steps.extend([self.settle_step(), DocumentStep::leaf("checkpoint", "before-the-search")]);
                }
                shared_steps = steps.len();
                steps.extend(watches.iter().map(|watch| escaped_step("watch", watch.clone())));
            }
            // No rule may be active during an upgrade, and stopping or destroying a cluster ends its rules anyway.
            if injected
                .take_if(|trial| acts_on(step, &["upgrade", "stop", "destroy"], &trial.point.series.cluster))
                .is_some()
            {
                steps.push(DocumentStep::leaf("lift", RULE_NAME));
            }
            if let Some(trial) = trial.filter(|trial| trial.point.step == index + 1) {
                steps.push(escaped_step("inject", trial.rule(self.times.hold)));
                injected = Some(trial);
            }
            origins.resize(steps.len(), None);
            steps.push(step.clone());
            origins.push(Some(index));
        }
        if trial.is_some() {
            // The earlier steps have to be identical in all runs, so that the runs share a checkpoint.
            steps.iter_mut().skip(shared_steps).for_each(mark_checks_as_written);
        }
        let mut document = self.base.clone();
        document.header["variants"] = YamlValue::map([("search", self.variant.clone())]);
        document.steps = steps;
        GeneratedScenario { document, origins }
    }

    /// After a restore, no controller is still working on the earlier steps. A run on new clusters has to wait for the
    /// same state, or it would have races that the trial did not have.
    fn settle_step(&self) -> DocumentStep {
        DocumentStep::leaf("settle", json!({"clusters": self.clusters}))
    }

    /// Whether the step at `index` may upgrade `cluster`. No rule can be active during such a step.
    pub fn may_upgrade(&self, index: usize, cluster: &str) -> bool {
        acts_on(&self.base.steps[index], &["upgrade"], cluster)
    }
}

fn is_checkpoint(step: &DocumentStep) -> bool {
    step.verb() == "checkpoint"
}
