//! Decides which stack each cluster runs, from `--stack`, the config and the scenario.

use std::path::Path;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::scopes::ChosenStack;
use crate::error::{Error, Result, UnknownName};
use crate::options::Options;
use crate::spec::stack::split_choice;
use crate::spec::{BUILT_IN_STACKS, Scenario, Stack, Variant};

#[derive(Clone, Debug)]
pub struct Stacks {
    default: Arc<Stack>,
    by_cluster: IndexMap<String, Arc<Stack>>,
    pub origin: StackOrigin,
}

/// Who chose the stacks of a plan.
#[derive(Clone, Debug, PartialEq)]
pub enum StackOrigin {
    /// The user or the scenario.
    Chosen,
    /// A variant's `stacks` list, or a scenario that is only checked. The user has not configured such a stack,
    /// so a call that needs `--set` is not planned.
    NamedByVariant,
}

impl Stacks {
    pub fn choose(scenario: &Scenario, options: &Options) -> Result<Self> {
        let clusters = &scenario.file.clusters;
        let mut default = None;
        let mut by_cluster = IndexMap::new();
        for choice in options.stack_choices() {
            match split_choice(choice) {
                (Some(cluster), _) if !clusters.contains_key(cluster) => {
                    return Err(Error::input(format!(
                        "--stack: {}",
                        UnknownName::new("cluster", cluster, clusters.keys())
                    )));
                }
                (Some(cluster), stack) => {
                    by_cluster.insert(cluster.to_owned(), Arc::new(Stack::find(stack, Path::new(""))?));
                }
                (None, _) if default.is_some() => {
                    return Err(Error::input("--stack: give one stack, or CLUSTER=STACK"));
                }
                (None, stack) => default = Some(Stack::find(stack, Path::new(""))?),
            }
        }
        let default = match default {
            Some(chosen) => chosen,
            None => own_stack(scenario)?,
        };
        let stacks = Self { default: Arc::new(default), by_cluster, origin: StackOrigin::Chosen };
        stacks.check_names_in(scenario)?;
        Ok(stacks)
    }

    /// Checks the names in each variant's `stacks`. A variant with a typo there would silently be left out of every
    /// run.
    fn check_names_in(&self, scenario: &Scenario) -> Result<()> {
        for (variant, spec) in &scenario.file.variants {
            for (index, name) in spec.stacks.iter().flatten().enumerate() {
                if !BUILT_IN_STACKS.contains(&name.as_str()) && self.chosen(name).is_none() {
                    let place = scenario.source.at("variants").at(variant).at("stacks").at(index);
                    find_named(name, scenario).map_err(|error| error.within(place.place()))?;
                }
            }
        }
        Ok(())
    }

    fn chosen(&self, name: &str) -> Option<&Arc<Stack>> {
        self.by_cluster.values().chain([&self.default]).find(|stack| stack.name == name)
    }

    /// One choice of stacks for each name in the `stacks` list of `variant`.
    pub fn named_by(&self, scenario: &Scenario, variant: &str) -> Result<Vec<Self>> {
        let names = scenario.file.variants[variant].stacks.clone().unwrap_or_default();
        if names.is_empty() {
            let place = scenario.source.at("variants").at(variant).at("stacks");
            return Err(place.error("`stacks` is empty, so this variant can never run; name one, or remove the key"));
        }
        let mut all = Vec::new();
        for name in names {
            let stack = match self.chosen(&name) {
                Some(chosen) => chosen.clone(),
                None => Arc::new(find_named(&name, scenario)?),
            };
            all.push(Self { default: stack, by_cluster: IndexMap::new(), origin: StackOrigin::NamedByVariant });
        }
        Ok(all)
    }

    pub fn of(&self, cluster: &str) -> &Stack {
        self.by_cluster.get(cluster).unwrap_or(&self.default)
    }

    /// Whether some cluster runs the stack of that name.
    pub fn include(&self, name: &str, scenario: &Scenario) -> bool {
        scenario.file.clusters.keys().any(|cluster| self.of(cluster).name == name)
    }

    /// The stacks in the order in which they claim param and image names. The default stack is first, unless no cluster
    /// runs it.
    pub fn by_precedence(&self, scenario: &Scenario) -> Vec<ChosenStack<'_>> {
        let mut stacks: Vec<ChosenStack> =
            self.by_cluster.iter().map(|(cluster, stack)| ChosenStack { cluster: Some(cluster), stack }).collect();
        let place = if stacks.len() < scenario.file.clusters.len() { 0 } else { stacks.len() };
        stacks.insert(place, ChosenStack { cluster: None, stack: &self.default });
        stacks
    }

    pub fn support(&self, variant: &Variant) -> bool {
        let Some(names) = &variant.stacks else { return true };
        names.contains(&self.default.name) && self.by_cluster.values().all(|stack| names.contains(&stack.name))
    }

    /// The error for a variant that does not support these stacks.
    pub fn unsupported_error(&self, scenario: &Scenario, variant: &str) -> Error {
        let (name, label) = (&scenario.file.name, self.label());
        let only = scenario.file.variants[variant].stacks.clone().unwrap_or_default().join(", ");
        let cause = format!("variant {variant} of {name} does not support stack {label}; it runs on: {only}");
        scenario.source.at("variants").at(variant).error(cause)
    }

    /// `bundled`, or for a mixed install `bundled,spoke=upstream`.
    pub fn label(&self) -> String {
        let mut label = self.default.name.clone();
        for (cluster, stack) in &self.by_cluster {
            label += &format!(",{cluster}={}", stack.name);
        }
        label
    }
}

/// Finds the stack `name`: the scenario's own stack, a built-in stack, or a directory next to the scenario.
fn find_named(name: &str, scenario: &Scenario) -> Result<Stack> {
    let (own, dir) = (own_stack(scenario)?, scenario.source.dir());
    if own.name == name {
        return Ok(own);
    }
    if !Stack::exists(name, dir) {
        let known: IndexSet<&str> = BUILT_IN_STACKS.into_iter().chain([own.name.as_str()]).collect();
        let advice = "put a stack of your own, or a link to it, into a directory of its name beside the scenario";
        return Err(Error::input(format!("{} ({advice})", UnknownName::new("stack", name, known))));
    }
    match Stack::find(name, dir)? {
        stack if stack.name == name => Ok(stack),
        stack => Err(Error::input(format!(
            "the stack in `{name}` is named `{}`; give the directory that name, and write it here",
            stack.name
        ))),
    }
}

fn own_stack(scenario: &Scenario) -> Result<Stack> {
    let stack = Stack::find(scenario.file.stack.as_deref().unwrap_or("bundled"), scenario.source.dir());
    stack.map_err(|error| error.within(scenario.source.at("stack").place()))
}
