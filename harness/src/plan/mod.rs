//! One walk turns a scenario and its params into a tree of steps with ids, and finds every mistake that can be known
//! before a cluster boots. It reads files, and touches neither Docker nor a cluster.
//!
//! What only the run will know stays a [`Hole`](vars::Hole). A step that has one is kept as a [`Draft`], and the same
//! walk completes it when its turn comes.

mod basis;
mod call;
mod checkpoint;
mod expander;
mod flags;
mod host_inputs;
mod images;
mod ledger;
mod needs;
mod nesting;
mod outline;
mod planning;
mod reading;
mod references;
mod scopes;
mod stacks;
mod step;
mod topology;
mod vars;
mod vet;
mod walk;
mod wanted;

use std::sync::Arc;

pub use basis::Basis;
pub use call::{Call, Part};
pub use checkpoint::Checkpoint;
pub use expander::Expander;
pub use host_inputs::{HostCommand, HostInputs};
pub use images::ImageKey;
pub use needs::{Named, Needs};
pub use nesting::Branch;
pub use outline::{Leaves, Outline};
pub use planning::Planning;
pub use stacks::Standing;
pub use step::{Draft, Late, Step, Work};
pub use vars::Known;
pub use vet::Vet;
pub use walk::Compiler;
pub use wanted::Wanted;

use crate::env::Backups;
use crate::env::faults::Faults;
use crate::error::{Error, Result, unknown};
use crate::options::Options;
use crate::spec::{Scenario, Verdict};
use flags::{
    check_config_images_are_used, check_flags_are_known, check_images_are_used, check_node_image_is_used,
    proxied_by_flag,
};
use stacks::Stacks;

/// One variant of a scenario, ready to be played.
pub struct Plan {
    pub basis: Arc<Basis>,
    pub expect: Option<Verdict>,
    pub steps: Vec<Step>,
    /// One for each of `steps`.
    pub outlines: Vec<Outline>,
    pub needs: Needs,
    /// Of all steps, checks too: as they are written, and with their params.
    pub digest: String,
}

pub struct Listed {
    pub name: String,
    /// Whether it runs on the chosen stacks.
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

    /// Refuses a `--set` or an `--image` that none of `plans` uses.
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
                plans.push(Self::compile(Basis::new(scenario, variant, stacks.clone(), options)?)?);
            }
        }
        match chosen.first() {
            Some(variant) if plans.is_empty() => Err(stacks.refusal(scenario, variant)),
            _ => Ok(plans),
        }
    }

    /// Like [`Self::of`], but a variant that does not support the stacks is planned on those that it names.
    /// Such a plan is only good for finding mistakes.
    pub fn of_every_variant(scenario: &Scenario, options: &Options) -> Result<Vec<Self>> {
        let stacks = Stacks::choose(scenario, options)?;
        let chosen = chosen_variants(scenario, options)?;
        let is_supported = |variant: &&str| stacks.support(&scenario.file.variants[*variant]);
        if !options.stack_choices().is_empty() && !chosen.iter().any(is_supported) {
            return Err(stacks.refusal(scenario, chosen[0]));
        }
        let mut plans = Vec::new();
        for variant in chosen {
            let candidates =
                if is_supported(&variant) { vec![stacks.clone()] } else { stacks.named_by(scenario, variant)? };
            for stacks in candidates {
                plans.push(Self::compile(Basis::new(scenario, variant, stacks, options)?)?);
            }
        }
        Ok(plans)
    }

    /// The chosen variant, or all. Nothing is planned, so this is quick.
    pub fn variants_of(scenario: &Scenario, options: &Options) -> Result<Vec<Listed>> {
        let stacks = Stacks::choose(scenario, options)?;
        let listed =
            |name: &str| Listed { name: name.into(), is_supported: stacks.support(&scenario.file.variants[name]) };
        Ok(chosen_variants(scenario, options)?.into_iter().map(listed).collect())
    }

    /// For steps that come one at a time, from Rust.
    pub fn without_steps(scenario: &Scenario, options: &Options) -> Result<Self> {
        let mut plans = Self::of(scenario, options)?;
        check_flags_are_known(&plans, options)?;
        check_node_image_is_used(&plans, options)?;
        let mut plan = plans.remove(0);
        // The steps are yet to come, and the checks may be the test's own assertions.
        plan.needs.warnings.clear();
        Ok(plan)
    }

    fn compile(basis: Basis) -> Result<Self> {
        let basis = Arc::new(basis);
        let mut compiler = Compiler::new(basis.clone(), Faults::default(), Backups::new());
        let (mut steps, mut outlines) = (Vec::new(), Vec::new());
        for source in basis.scenario.source.at("steps").elements() {
            let (step, outline) = compiler.add_with_outline(&source)?;
            steps.push(step);
            outlines.push(outline);
        }
        let mut needs = compiler.take_needs();
        needs.proxied.extend(proxied_by_flag(&basis)?);
        needs.warnings.extend(compiler.empty_pass());
        compiler.check_watches_are_read()?;

        let expect = basis.scenario.file.variants[&basis.variant].expect;
        let variant = basis.scenario.source.at("variants").at(&basis.variant);
        if needs.has_judge && expect.is_none() {
            return Err(variant.error("there is a judge, so `variants` is needed, each with an `expect`"));
        }
        if !needs.has_judge && expect.is_some() {
            return Err(variant.at("expect").error("`expect` needs a `judge` step"));
        }
        check_varied_images_are_used(&basis, &needs)?;
        Ok(Self { basis, expect, steps, outlines, needs, digest: compiler.digest() })
    }

    /// The index of the scenario's own step with that name or number.
    pub fn find_step(&self, wanted: &str) -> Result<usize, String> {
        let by_name = self.steps.iter().position(|step| step.name.as_deref() == Some(wanted));
        let by_number = self.steps.iter().position(|step| step.id.to_string() == wanted);
        by_name.or(by_number).ok_or_else(|| {
            let names = self.steps.iter().filter_map(|step| step.name.as_ref());
            format!("{}; or give a number from 1 to {}", unknown("step", wanted, names), self.steps.len())
        })
    }

    /// The command line that runs it again.
    pub fn command(&self) -> Vec<String> {
        let Basis { scenario, variant, options, .. } = &*self.basis;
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
        Some(chosen) => {
            Err(Error::Input(format!("{}: {}", scenario.file.name, unknown("variant", chosen, variants.keys()))))
        }
    }
}

fn check_varied_images_are_used(basis: &Basis, needs: &Needs) -> Result<()> {
    let images = basis.scenario.source.at("variants").at(&basis.variant).at("images");
    for name in images.keys() {
        let is_it = |key: &String| basis.image_is_varied(key) && ImageKey::parse(key).name == name;

        if !needs.image_keys().chain(&basis.scenario.file.may_not_run).any(is_it) && !needs.has_unopened_call {
            return Err(images
                .at(&name)
                .error(format!("`{name}` is never used: no step of this variant names that image")));
        }
    }
    Ok(())
}
