//! Generates the scenarios that a search runs by editing the user's scenario: a clean run, a trial, and a finding.
//! It reads no file and touches no cluster.

mod edits;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Times;
use super::oracles::{FAULT_STEP, QUIET_PERIOD, Symptom};
use super::schedule::Trial;
use crate::plan::{DocumentStep, Plan, ScenarioDocument, StepBody};
use crate::provision::PossibleStart;
use crate::spec::{BUILT_IN_STACKS, SEARCH_RULE, Span, Verdict, YamlValue};
use edits::{
    acts_on, escaped_step, extend_time_limits, injects_or_lifts, is_or_contains, mark_checks_as_written,
    remove_budgets, turn_judges_into_checks,
};

/// The variant of a finding that injects the fault and expects the symptom.
pub const FAULTY: &str = "faulty";
/// The variant of a finding that has no fault and expects a healthy state.
pub const CONTROL: &str = "control";
/// The param in which those two variants differ.
const FAULT_PARAM: &str = "injected";
/// A finding's judge checks at most this many of its differences.
pub const MAX_CHECKS: usize = 5;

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
    /// For each of the user's steps, the index at which it begins, including its fault and its watches.
    pub beginnings: Vec<usize>,
}

/// What a generated scenario has besides the user's steps.
#[derive(Default)]
struct Additions<'a> {
    trial: Option<&'a Trial>,
    /// The bodies of the `watch` steps to start before the first step that may get a fault.
    watches: &'a [Value],
    /// Whether the clusters settle before the fault is injected, as they did for the trial's comparison there.
    settles_first: bool,
}

impl GeneratedScenario {
    /// The user's steps in `steps`, as steps that a run can be rewound to.
    pub fn possible_starts(&self, steps: std::ops::RangeInclusive<usize>) -> Vec<PossibleStart> {
        steps.map(|key| PossibleStart { key, skipped: self.beginnings[key] }).collect()
    }

    /// The index of the user's step that begins at the step with the index `index`.
    pub fn step_beginning_at(&self, index: usize) -> Option<usize> {
        self.beginnings.iter().position(|beginning| *beginning == index)
    }
}

impl ScenarioGenerator {
    pub fn new(plan: &Plan, from: usize, times: Times) -> Self {
        let mut base = plan.document();
        base.steps.iter_mut().for_each(|step| turn_judges_into_checks(step, plan.expect));
        base.steps.iter_mut().for_each(remove_budgets);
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
        self.generate(&Additions::default())
    }

    /// The driver of a sweep injects its rules, so the scenario has none.
    pub fn for_sweep(&self) -> GeneratedScenario {
        let mut scenario = self.clean();
        scenario.document.steps.iter_mut().skip(scenario.beginnings[self.from]).for_each(mark_checks_as_written);
        scenario
    }

    pub fn with_fault(&self, trial: &Trial) -> GeneratedScenario {
        self.generate(&Additions { trial: Some(trial), ..Additions::default() })
    }

    /// A scenario that reproduces `symptom`, with the variants [`FAULTY`] and [`CONTROL`].
    ///
    /// `idle_images` are the overridden images that the fault has kept from running. `settles_first` says that the trial
    /// waited for the state of the clean runs before its fault.
    pub fn finding(
        &self,
        trial: &Trial,
        symptom: &Symptom,
        idle_images: &[String],
        settles_first: bool,
    ) -> GeneratedScenario {
        let additions = Additions { trial: Some(trial), watches: &[], settles_first };
        let mut scenario = match &symptom.failed_step {
            Some(failed) => self.judged_by_step(&additions, failed.number - 1),
            None => self.judged_by_state(additions, symptom),
        };
        let document = &mut scenario.document;
        for step in document.steps.iter_mut().filter(|step| injects_or_lifts(step, SEARCH_RULE)) {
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
        scenario
    }

    /// Ends the trial's scenario at the user's step with the index `failed`, which is wrapped in an `attempt`.
    fn judged_by_step(&self, additions: &Additions, failed: usize) -> GeneratedScenario {
        let mut scenario = self.generate(additions);
        let index = scenario.origins.iter().position(|origin| *origin == Some(failed)).unwrap_or_default();
        let steps = &mut scenario.document.steps;
        end_after(steps, index + 1);
        let attempted = steps.split_off(index);
        steps.push(DocumentStep::new(StepBody::Attempt(attempted)));
        scenario
    }

    /// Ends the trial's scenario, where its differences lasted, with a judge that checks the first of them.
    fn judged_by_state(&self, additions: Additions, symptom: &Symptom) -> GeneratedScenario {
        let differences = &symptom.differences[..symptom.differences.len().min(MAX_CHECKS)];
        let watches: Vec<Value> = differences.iter().filter_map(|difference| difference.watch.clone()).collect();
        let latest_end_of_fault = QUIET_PERIOD + self.times.hold;
        let end_of_fault = if symptom.has_fired_late { latest_end_of_fault } else { self.times.hold };
        let body = json!({
            "within": Span((end_of_fault + self.times.heal).max(latest_end_of_fault)),
            "after": Span(latest_end_of_fault),
            "symptom": [{"any": Value::from_iter(differences.iter().map(|difference| difference.symptom.clone()))}],
            "healthy": Value::from_iter(differences.iter().map(|difference| difference.healthy.clone())),
        });
        let mut judge = escaped_step("judge", body);
        mark_checks_as_written(&mut judge);
        let mut scenario = self.generate(&Additions { watches: &watches, ..additions });
        if let Some(number) = symptom.before_step {
            end_after(&mut scenario.document.steps, scenario.beginnings[number - 1]);
        }
        scenario.document.steps.push(judge);
        scenario
    }

    fn generate(&self, &Additions { trial, watches, settles_first }: &Additions) -> GeneratedScenario {
        let (mut steps, mut origins, mut beginnings) = (Vec::new(), Vec::new(), Vec::new());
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
            }
            let trial = trial.filter(|trial| trial.step_index() == index);
            if trial.is_some() && settles_first {
                steps.push(DocumentStep::leaf(
                    "settle",
                    json!({"clusters": self.clusters, "atMost": Span(QUIET_PERIOD)}),
                ));
            }
            beginnings.push(steps.len());
            if index == self.from {
                steps.extend(watches.iter().map(|watch| escaped_step("watch", watch.clone())));
            }
            if injected.take_if(|trial| self.ends_rules(index, &trial.point.series.cluster)).is_some() {
                steps.push(DocumentStep::leaf("lift", SEARCH_RULE));
            }
            if let Some(trial) = trial {
                let mut inject = escaped_step("inject", trial.rule(SEARCH_RULE, self.times.hold));
                inject.name = Some(FAULT_STEP.into());
                steps.push(inject);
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
        GeneratedScenario { document, origins, beginnings }
    }

    /// After a restore, no controller is still working on the earlier steps. A run on new clusters has to wait for the
    /// same state, or it would have races that the trial did not have.
    fn settle_step(&self) -> DocumentStep {
        DocumentStep::leaf("settle", json!({"clusters": self.clusters}))
    }

    /// No rule may be active during an upgrade, and stopping or destroying a cluster ends its rules anyway.
    pub fn ends_rules(&self, index: usize, cluster: &str) -> bool {
        acts_on(&self.base.steps[index], &["upgrade", "stop", "destroy"], cluster)
    }

    pub fn runs_a_program(&self) -> bool {
        self.base.steps.iter().any(|step| is_or_contains(step, &|step| step.verb() == "run"))
    }

    pub fn has_a_rule_of_the_search(&self) -> bool {
        self.base.steps.iter().any(|step| is_or_contains(step, &|step| injects_or_lifts(step, SEARCH_RULE)))
    }

    /// Whether the step at `index` only waits until a check is true.
    pub fn is_a_wait(&self, index: usize) -> bool {
        self.base.steps[index].verb() == "eventually"
    }

    /// Whether the step at `index` may upgrade `cluster`. No rule can be active during such a step.
    pub fn may_upgrade(&self, index: usize, cluster: &str) -> bool {
        acts_on(&self.base.steps[index], &["upgrade"], cluster)
    }
}

fn end_after(steps: &mut Vec<DocumentStep>, count: usize) {
    steps.truncate(count);
    // A removed step may be the only one that reads a watch, or that shows a suspected typo to be none.
    steps.iter_mut().for_each(mark_checks_as_written);
}

fn is_checkpoint(step: &DocumentStep) -> bool {
    step.verb() == "checkpoint"
}
