//! Resolves the stacks, params, images and clusters of one variant of a scenario. All its steps are planned against
//! these.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::scopes::StackScopes;
use super::stacks::Stacks;
use super::topology;
use crate::error::{Result, UnknownName};
use crate::options::Options;
use crate::params::Vars;
use crate::spec::{Capability, ImageSpec, Provider, Scenario, Topology};
use crate::time_limits;

pub struct PlanInputs {
    pub scenario: Scenario,
    pub variant: String,
    pub options: Options,
    pub topology: Topology,
    pub stacks: Stacks,
    /// The params in scope for the scenario's first step.
    pub(super) vars: Vars,
    pub(super) scopes: StackScopes,
}

impl PlanInputs {
    pub(super) fn new(scenario: &Scenario, variant: &str, stacks: Stacks, options: &Options) -> Result<Self> {
        time_limits::check_setting()?;
        let mut vars = Vars { allowed: scenario.file.allowed.clone().into(), ..Vars::default() };
        vars.insert_all(&scenario.source.at("params"));
        for stack in scenario.file.params_on.keys().filter(|stack| stacks.include(stack, scenario)) {
            vars.insert_all(&scenario.source.at("paramsOn").at(stack));
        }
        vars.insert_all(&scenario.source.at("variants").at(variant).at("params"));
        // Flags override the variant, and the variant overrides the config.
        let mut assignments = options.set.clone();
        assignments
            .retain(|set| !(set.is_from_config && scenario.file.variants[variant].params.contains_key(&set.name)));
        vars.apply_flags(&assignments, &scenario.source, None)?;
        let mut scopes = StackScopes::resolve(scenario, &stacks.by_precedence(scenario), &assignments)?;
        vars.declared_images = Arc::new(scopes.images.keys().cloned().collect());
        vars.flagged_images = Arc::new(options.images.iter().map(|flag| flag.name.clone()).collect());

        for (name, image) in &scenario.file.variants[variant].images {
            let source = scenario.source.at("variants").at(variant).at("images").at(name);
            if image.reference.is_some() && image.has_contents() {
                return Err(source.error("an image from `ref` is used as it is; remove the keys that would build it"));
            }
            if !scopes.replace_image(image) {
                return Err(source.error(UnknownName::new("image", name, scopes.images.keys())));
            }
        }
        let topology = topology::resolve(scenario, &vars, &stacks, &scopes, options)?;
        Ok(Self {
            scenario: scenario.clone(),
            variant: variant.into(),
            options: options.clone(),
            topology,
            stacks,
            vars,
            scopes,
        })
    }

    /// The scenario's params, and then the stacks' params. The key of a stack's param is its name, or `CLUSTER/NAME` if
    /// an earlier stack has a param of that name.
    pub fn all_params(&self) -> [Map<String, Value>; 2] {
        [self.vars.values(), self.scopes.params.values()]
    }

    pub fn param_names(&self) -> impl Iterator<Item = &String> {
        self.vars.names().into_iter().chain(self.scopes.params.names())
    }

    /// The params for reports. A number such as `4.10` is a string here, so that it is shown as it was typed.
    pub fn params_as_written(&self) -> Map<String, Value> {
        self.vars.all().map(|(name, value)| (name.clone(), value.written)).collect()
    }

    /// The images of the scenario and its stacks. Their keys are formed like those of [params](Self::all_params).
    pub fn images(&self) -> &IndexMap<String, ImageSpec> {
        &self.scopes.images
    }

    pub fn supports(&self, cluster: &str, capability: Capability) -> bool {
        self.topology.get(cluster).is_some_and(|provider| provider.supports(capability))
    }

    pub fn is_api_only(&self, cluster: &str) -> bool {
        self.topology.get(cluster).is_some_and(Provider::is_api_only)
    }

    pub fn clusters_with(&self, capability: Capability) -> impl Iterator<Item = &String> {
        self.topology.keys().filter(move |cluster| self.supports(cluster, capability))
    }

    pub fn all_support(&self, capability: Capability) -> bool {
        self.topology.values().all(|provider| provider.supports(capability))
    }
}
