//! The scenarios that a search plays, each made from the user's: a clean run, a trial, and a finding.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::Times;
use super::derived::{Derived, with_spellings};
use super::record::Symptom;
use super::steps::{acts_on, literal, stretch, take_checks_as_written, turn_judge_into_check, visit};
use super::trial::{RULE, Trial};
use super::witness::STEADY;
use crate::json::{items, text};
use crate::plan::Plan;
use crate::spec::{BUILT_IN_STACKS, Span, Verdict};

/// A finding's variants, and the param in which they differ.
pub const FAULTY: &str = "faulty";
pub const CONTROL: &str = "control";
const SWITCH: &str = "injected";
/// Of a finding's differences, those that its judge has.
const MAX_CHECKS: usize = 5;

pub struct Script {
    /// The user's file, without its steps and its other variants.
    head: Value,
    variant: Value,
    steps: Vec<Value>,
    anchor: PathBuf,
    clusters: Vec<String>,
    times: Times,
    /// The index of the first step that may have a fault.
    pub from: usize,
    pub adds_checkpoint: bool,
}

impl Script {
    pub fn new(plan: &Plan, from: usize, times: Times) -> Self {
        let source = &plan.inputs.scenario.source;
        let spelled = source.spelled();
        let mut head = with_spellings(&spelled.value, &spelled.written);
        let mut steps = items(&head["steps"]).to_vec();
        for step in &mut steps {
            visit(step, &mut |step| turn_judge_into_check(step, plan.expect));
        }
        let [params, _] = plan.inputs.all_params();
        for step in steps.iter_mut().skip(from) {
            visit(step, &mut |step| stretch(step, times.hold + times.heal, &params));
        }
        // A restore would skip the steps that have the fault. The step stays, because a log may count from it.
        for step in steps.iter_mut().skip(from).filter(|step| step.get("checkpoint").is_some()) {
            step["when"] = "false".into();
        }
        let mut variant = head["variants"].get(&plan.inputs.variant).cloned().unwrap_or(json!({}));
        remove(&mut variant, &["expect"]);
        remove(&mut head, &["steps", "variants", "source"]);
        if let Some(Value::Object(by_stack)) = head.get_mut("paramsOn") {
            by_stack.retain(|stack, _| {
                BUILT_IN_STACKS.contains(&stack.as_str()) || items(&variant["stacks"]).contains(&json!(stack))
            });
        }
        let adds_checkpoint = from > 0 && steps[from - 1].get("checkpoint").is_none();
        let clusters = plan.inputs.topology.keys().cloned().collect();
        Self { head, variant, steps, anchor: source.anchor().into(), clusters, times, from, adds_checkpoint }
    }

    pub fn clean(&self) -> Derived {
        self.derive(None, &[])
    }

    pub fn with_fault(&self, trial: &Trial) -> Derived {
        self.derive(Some(trial), &[])
    }

    /// Its variant `faulty` has the fault and expects the symptom, and its `control` neither.
    ///
    /// `idle_images` are the replaced ones that the fault has kept from running.
    pub fn finding(&self, trial: &Trial, symptom: &Symptom, idle_images: &[String]) -> Derived {
        let latest_harm = STEADY + self.times.hold;
        let checks = if symptom.failed_step.is_some() { 0 } else { MAX_CHECKS };
        let differences = &symptom.differences[..symptom.differences.len().min(checks)];
        let watches: Vec<Value> =
            differences.iter().filter_map(|one| Some(json!({"watch": one.watch.as_ref()?}))).collect();
        let Derived { mut file, origins } = self.derive(Some(trial), &watches);
        if !idle_images.is_empty() {
            let own = items(&file["mayNotRun"]).iter().map(text);
            file["mayNotRun"] = json!(BTreeSet::from_iter(own.chain(idle_images.iter().map(String::as_str))));
        }
        let mut steps = items(&file["steps"]).to_vec();
        match &symptom.failed_step {
            Some(failed) => {
                let index = origins.iter().position(|origin| *origin == Some(failed.number - 1)).unwrap_or_default();
                steps.truncate(index + 1);
                // A step that has been cut off may be the one that reads a watch, or that clears a doubt.
                steps.iter_mut().for_each(|step| visit(step, &mut take_checks_as_written));
                steps[index] = json!({"attempt": [steps[index]]});
            }
            None => steps.push(literal(json!({"judge": {
                "within": Span(latest_harm + self.times.heal),
                "after": Span(latest_harm),
                "symptom": [{"any": Value::from_iter(differences.iter().map(|one| one.symptom.clone()))}],
                "healthy": Value::from_iter(differences.iter().map(|one| one.healthy.clone())),
            }}))),
        }
        if symptom.failed_step.is_none()
            && let Some(judge) = steps.last_mut()
        {
            take_checks_as_written(judge);
        }
        for step in steps.iter_mut().filter(|step| step["inject"]["as"] == RULE || step["lift"] == RULE) {
            step["when"] = format!("params.{SWITCH}").into();
        }
        let [mut faulty, mut control] = [self.variant.clone(), self.variant.clone()];
        (faulty["expect"], control["expect"]) = (json!(Verdict::Reproduced), json!(Verdict::Healthy));
        faulty["params"][SWITCH] = true.into();
        file["params"][SWITCH] = false.into();
        (file["name"], file["about"]) = (json!(trial.id), format!("In {}, {trial}.", text(&self.head["name"])).into());
        (file["variants"], file["steps"]) = (json!({FAULTY: faulty, CONTROL: control}), steps.into());
        Derived { file, origins: Vec::new() }
    }

    fn derive(&self, trial: Option<&Trial>, watches: &[Value]) -> Derived {
        let (mut steps, mut origins) = (Vec::new(), Vec::new());
        let mut active: Option<&Trial> = None;
        let mut shared = 0;
        for (index, step) in self.steps.iter().enumerate() {
            if index + 1 == self.from && step.get("checkpoint").is_some() {
                steps.push(self.settling());
            }
            if index == self.from {
                if self.adds_checkpoint {
                    steps.extend([self.settling(), json!({"checkpoint": "before-the-search"})]);
                }
                shared = steps.len();
                steps.extend(watches.iter().cloned().map(literal));
            }
            // No rule may be active in an upgrade, and a power cut ends it by itself.
            if active
                .take_if(|trial| acts_on(step, &["upgrade", "stop", "destroy"], &trial.point.series.cluster))
                .is_some()
            {
                steps.push(json!({"lift": RULE}));
            }
            if let Some(trial) = trial.filter(|trial| trial.point.step == index + 1) {
                steps.push(literal(json!({"inject": trial.rule(self.times.hold)})));
                active = Some(trial);
            }
            origins.resize(steps.len(), None);
            steps.push(step.clone());
            origins.push(Some(index));
        }
        if trial.is_some() {
            // The steps before have to be the same in all runs, for their checkpoint.
            steps.iter_mut().skip(shared).for_each(|step| visit(step, &mut take_checks_as_written));
        }
        let mut file = self.head.clone();
        file["beside"] = json!(self.anchor);
        file["variants"] = json!({"search": self.variant});
        file["steps"] = steps.into();
        Derived { file, origins }
    }

    /// A restored run has no controller still at work on the earlier steps. So a new one must not, or it would race
    /// where the trial did not.
    fn settling(&self) -> Value {
        json!({"settle": {"clusters": self.clusters}})
    }

    /// Whether a rule on `cluster` could not last through the step `index`.
    pub fn ends_rules(&self, index: usize, cluster: &str) -> bool {
        acts_on(&self.steps[index], &["upgrade"], cluster)
    }
}

fn remove(map: &mut Value, keys: &[&str]) {
    if let Some(fields) = map.as_object_mut() {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}
