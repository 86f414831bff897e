//! Turns a scenario and its params into a tree of steps, and finds every mistake that can be known before a cluster
//! boots. It reads files, and touches neither Docker nor a cluster.
//!
//! A step that needs a [`RuntimeValue`](crate::params::RuntimeValue) is validated with a placeholder, and kept as a
//! [`DeferredStep`]. The executor has it planned again just before it runs.

mod blocks;
mod builder;
mod cluster_settings;
mod cluster_state;
mod document;
mod flags;
mod images;
mod inputs;
mod needs;
mod parse;
mod planner;
mod record_effects;
mod references;
pub mod schema;
mod scopes;
mod stacks;
mod state;
mod step_inputs;
#[cfg(test)]
pub mod tests;
mod topology;
mod tree;

use std::sync::Arc;

pub use blocks::EMPTY_ATTEMPT;
pub use document::{DocumentStep, ScenarioDocument, StepBody};
pub use inputs::PlanInputs;
pub use needs::{CheckSince, Needs, PlannedCheckpoint};
pub use planner::Planner;
pub use stacks::StackOrigin;
pub use step_inputs::StepInputs;
pub use tree::{Branch, Call, Cleanup, DeferredStep, Join, Repeat, Step, StepKind, TopLevelStep};

use crate::cluster::Backups;
use crate::cluster::faults::Faults;
use crate::error::{Error, Result, UnknownName};
use crate::options::Options;
use crate::params::ImageKey;
use crate::spec::{Scenario, Verdict};
use flags::{
    check_config_images_are_used, check_flags_are_known, check_images_are_used, check_node_image_is_used,
    proxied_by_flag,
};
use stacks::Stacks;

/// One variant of a scenario, ready to run.
pub struct Plan {
    pub inputs: Arc<PlanInputs>,
    pub expect: Option<Verdict>,
    pub steps: Vec<TopLevelStep>,
    pub needs: Needs,
    pub has_judge: bool,
}

pub struct ListedVariant {
    pub name: String,
    /// Whether the variant supports the chosen stacks.
    pub is_supported: bool,
}

impl Plan {
    /// The plans of all `scenarios`, with the flags checked against them.
    pub fn of_all(scenarios: &[Scenario], options: &Options) -> Result<Vec<Self>> {
        let mut plans = Vec::new();
        for scenario in scenarios {
            plans.extend(Self::of(scenario, options)?);
        }
        Self::check_flags(&plans, options)?;
        Ok(plans)
    }

    /// Rejects a `--set` or an `--image` that none of `plans` uses.
    pub fn check_flags(plans: &[Self], options: &Options) -> Result<()> {
        check_flags_are_known(plans, options)?;
        check_node_image_is_used(plans, options)?;
        check_images_are_used(plans, options)?;
        check_config_images_are_used(plans, options)
    }

    /// A plan for the chosen variant, or for every variant that supports the stacks.
    pub fn of(scenario: &Scenario, options: &Options) -> Result<Vec<Self>> {
        let stacks = Stacks::choose(scenario, options)?;
        let chosen = chosen_variants(scenario, options)?;
        let mut plans = Vec::new();
        for variant in &chosen {
            if stacks.support(&scenario.file.variants[*variant]) {
                plans.push(Self::build(PlanInputs::new(scenario, variant, stacks.clone(), options)?)?);
            }
        }
        match chosen.first() {
            Some(variant) if plans.is_empty() => Err(stacks.unsupported_error(scenario, variant)),
            _ => Ok(plans),
        }
    }

    /// Like [`Self::of`], but a variant that does not support the stacks is planned on those that it names.
    /// Such a plan is only good for finding mistakes.
    pub fn of_every_variant(scenario: &Scenario, options: &Options) -> Result<Vec<Self>> {
        let mut stacks = Stacks::choose(scenario, options)?;
        if options.stack_choices().is_empty() && options.set.is_empty() && scenario.names_a_built_in_product() {
            stacks.origin = StackOrigin::NamedByVariant;
        }
        let chosen = chosen_variants(scenario, options)?;
        let is_supported = |variant: &&str| stacks.support(&scenario.file.variants[*variant]);
        if !options.stack_choices().is_empty() && !chosen.iter().any(is_supported) {
            return Err(stacks.unsupported_error(scenario, chosen[0]));
        }
        let mut plans = Vec::new();
        for variant in chosen {
            let candidates =
                if is_supported(&variant) { vec![stacks.clone()] } else { stacks.named_by(scenario, variant)? };
            for stacks in candidates {
                plans.push(Self::build(PlanInputs::new(scenario, variant, stacks, options)?)?);
            }
        }
        Ok(plans)
    }

    /// Lists the chosen variant, or all variants. Nothing is planned, so this is quick.
    pub fn variants_of(scenario: &Scenario, options: &Options) -> Result<Vec<ListedVariant>> {
        let stacks = Stacks::choose(scenario, options)?;
        let listed = |name: &str| ListedVariant {
            name: name.into(),
            is_supported: stacks.support(&scenario.file.variants[name]),
        };
        Ok(chosen_variants(scenario, options)?.into_iter().map(listed).collect())
    }

    /// A plan for the Rust API, which adds its steps one at a time.
    pub fn without_steps(scenario: &Scenario, options: &Options) -> Result<Self> {
        let mut plans = Self::of(scenario, options)?;
        check_flags_are_known(&plans, options)?;
        check_node_image_is_used(&plans, options)?;
        let mut plan = plans.remove(0);
        // The warnings about missing steps and checks do not apply: the test adds steps later, and has its own assertions.
        plan.needs.warnings.clear();
        Ok(plan)
    }

    fn build(inputs: PlanInputs) -> Result<Self> {
        let inputs = Arc::new(inputs);
        let mut planner = Planner::new(inputs.clone(), Faults::default(), Backups::new());
        let list = inputs.scenario.source.at("steps");
        let steps: Vec<TopLevelStep> = list.elements().iter().map(|step| planner.add(step)).collect::<Result<_>>()?;
        let mut needs = planner.take_needs();
        needs.proxied.extend(proxied_by_flag(&inputs)?);
        needs.warnings.extend(why_a_pass_is_empty(&planner, &steps).map(|why| format!("{}: {why}", list.place())));
        planner.check_watches_are_read()?;

        let has_judge = steps.iter().any(|step| step.has_judge());
        let expect = inputs.scenario.file.variants[&inputs.variant].expect;
        let variant = inputs.scenario.source.at("variants").at(&inputs.variant);
        if has_judge && expect.is_none() {
            return Err(variant.error("there is a judge, so `variants` is needed, each with an `expect`"));
        }
        if !has_judge && expect.is_some() {
            return Err(variant.at("expect").error("`expect` needs a `judge` step"));
        }
        check_varied_images_are_used(&inputs, &needs)?;
        Ok(Self { inputs, expect, steps, needs, has_judge })
    }

    /// The combined inputs of the first `count` steps.
    pub fn inputs_of_steps(&self, count: usize) -> StepInputs {
        let mut all = StepInputs::default();
        self.steps.iter().take(count).for_each(|step| all.merge(step.inputs.clone()));
        all
    }

    /// The index of the scenario's own step with that name or number.
    pub fn find_step(&self, wanted: &str) -> Result<usize> {
        let by_name = self.steps.iter().position(|step| step.name.as_deref() == Some(wanted));
        let by_number = self.steps.iter().position(|step| step.id.to_string() == wanted);
        by_name.or(by_number).ok_or_else(|| {
            let names = self.steps.iter().filter_map(|step| step.name.as_ref());
            Error::input(format!(
                "{}; or give a number from 1 to {}",
                UnknownName::new("step", wanted, names),
                self.steps.len()
            ))
        })
    }

    /// The command line that runs it again.
    pub fn command(&self) -> Vec<String> {
        let PlanInputs { scenario, variant, options, .. } = &*self.inputs;
        let mut words = vec!["hubspoke".into(), "run".into(), scenario.argument(), "--variant".into(), variant.clone()];
        words.extend(options.flags());
        words
    }
}

fn chosen_variants<'a>(scenario: &'a Scenario, options: &'a Options) -> Result<Vec<&'a str>> {
    let variants = &scenario.file.variants;
    match &options.variant {
        None => Ok(variants.keys().map(String::as_str).collect()),
        Some(chosen) if variants.contains_key(chosen) => Ok(vec![chosen]),
        Some(chosen) => Err(Error::input(format!(
            "{}: {}",
            scenario.file.name,
            UnknownName::new("variant", chosen, variants.keys())
        ))),
    }
}

fn check_varied_images_are_used(inputs: &PlanInputs, needs: &Needs) -> Result<()> {
    let images = inputs.scenario.source.at("variants").at(&inputs.variant).at("images");
    for name in images.keys() {
        let is_this_image = |key: &String| inputs.image_is_varied(key) && ImageKey::parse(key).name == name;
        if !needs.image_keys().chain(&inputs.scenario.file.may_not_run).any(is_this_image) && !needs.has_unplanned_call
        {
            return Err(images
                .at(&name)
                .error(format!("`{name}` is never used: no step of this variant names that image")));
        }
    }
    Ok(())
}

/// The warning for a scenario that would pass whatever the clusters do.
fn why_a_pass_is_empty(planner: &Planner, steps: &[TopLevelStep]) -> Option<&'static str> {
    if !planner.any_step_runs() {
        Some("no step runs, so a pass says nothing; add a step, or look at each `when`")
    } else if !steps.iter().any(|step| step.has_check()) {
        Some("there is no check, so a pass says only that the steps ran; add `eventually`, `holds`, `never` or `judge`")
    } else {
        None
    }
}
