//! Which stack each cluster runs.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

use super::scopes::Chosen;
use crate::error::{Error, Result, unknown};
use crate::options::Options;
use crate::spec::{Scenario, Stack, Variant};

#[derive(Clone, Debug)]
pub struct Stacks {
    default: Arc<Stack>,
    by_cluster: IndexMap<String, Arc<Stack>>,
    pub standing: Standing,
}

/// How the stacks came to be those of a plan.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// By the user, or by the scenario.
    Chosen,
    /// By a variant's `stacks`. The user has not set it up, so a call that needs that is left unopened.
    Borrowed,
    /// A variant names this stack, and nothing says where it is. Every call is left unopened.
    Missing(String),
}

impl Stacks {
    pub fn choose(scenario: &Scenario, options: &Options) -> Result<Self> {
        let clusters = &scenario.file.clusters;
        let mut default = None;
        let mut by_cluster = IndexMap::new();
        for choice in options.stack_choices() {
            // A directory may have a `=` in its name.
            match choice.split_once('=').filter(|(cluster, _)| !cluster.contains('/')) {
                Some((cluster, _)) if !clusters.contains_key(cluster) => {
                    return Err(Error::Input(format!("--stack: {}", unknown("cluster", cluster, clusters.keys()))));
                }
                Some((cluster, stack)) => {
                    by_cluster.insert(cluster.to_owned(), Arc::new(Stack::find(stack, Path::new(""))?));
                }
                None if default.is_some() => {
                    return Err(Error::Input("--stack: give one stack, or CLUSTER=STACK".into()));
                }
                None => default = Some(Stack::find(choice, Path::new(""))?),
            }
        }
        let default = match default {
            Some(chosen) => chosen,
            None => own_stack(scenario)?,
        };
        Ok(Self { default: Arc::new(default), by_cluster, standing: Standing::Chosen })
    }

    /// Each stack that `variant` runs on: a built-in one, the scenario's own, or a directory of that name beside it.
    pub fn named_by(scenario: &Scenario, variant: &str) -> Result<Vec<Self>> {
        let names = scenario.file.variants[variant].stacks.clone().unwrap_or_default();
        if names.is_empty() {
            let place = scenario.source.at("variants").at(variant).at("stacks");
            return Err(place.error("`stacks` is empty, so this variant can never run; name one, or remove the key"));
        }
        let dir = scenario.source.dir();
        let mut all = Vec::new();
        for name in names {
            let own = own_stack(scenario)?;
            let (stack, standing) = if own.name == name {
                (own, Standing::Borrowed)
            } else if Stack::exists(&name, dir) {
                (Stack::find(&name, dir)?, Standing::Borrowed)
            } else {
                (own, Standing::Missing(name))
            };
            all.push(Self { default: Arc::new(stack), by_cluster: IndexMap::new(), standing });
        }
        Ok(all)
    }

    pub fn of(&self, cluster: &str) -> &Stack {
        self.by_cluster.get(cluster).unwrap_or(&self.default)
    }

    /// Whether some cluster runs the stack of that name.
    pub fn include(&self, name: &str, scenario: &Scenario) -> bool {
        match &self.standing {
            Standing::Missing(missing) => missing == name,
            _ => scenario.file.clusters.keys().any(|cluster| self.of(cluster).name == name),
        }
    }

    /// The default stack is first, unless no cluster runs it.
    pub fn by_precedence(&self, scenario: &Scenario) -> Vec<Chosen<'_>> {
        let mut stacks: Vec<Chosen> =
            self.by_cluster.iter().map(|(cluster, stack)| Chosen { cluster: Some(cluster), stack }).collect();
        let place = if stacks.len() < scenario.file.clusters.len() { 0 } else { stacks.len() };
        stacks.insert(place, Chosen { cluster: None, stack: &self.default });
        stacks
    }

    pub fn support(&self, variant: &Variant) -> bool {
        let Some(names) = &variant.stacks else { return true };
        names.contains(&self.default.name) && self.by_cluster.values().all(|stack| names.contains(&stack.name))
    }

    /// For a variant that they do not support.
    pub fn refusal(&self, scenario: &Scenario, variant: &str) -> Error {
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

fn own_stack(scenario: &Scenario) -> Result<Stack> {
    let stack = Stack::find(scenario.file.stack.as_deref().unwrap_or("bundled"), scenario.source.dir());
    stack.map_err(|error| error.within(scenario.source.at("stack").place()))
}
