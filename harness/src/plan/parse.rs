//! Decodes and validates one step, with the params that are known at that point of the scenario.

use std::collections::BTreeSet;

use serde_json::Value;

use super::blocks::{BLOCKS, Block};
use crate::actions::{ACTIONS, Action, Effects};
use crate::error::{Result, UnknownName};
use crate::expr::Expr;
use crate::params::{Expander, ExpectedType, RuntimeValue, Validator, Vars, WhenResult};
use crate::spec::Located;

/// The keys that any step may have beside its verb.
const COMMON_KEYS: [&str; 2] = ["name", "when"];

pub struct ParsedStep {
    pub body: Body,
    /// The value under the verb, as it is written.
    pub source: Located,
    /// `{verb: body}`, with each `${...}` replaced.
    pub expanded: Value,
    /// The params that its CEL expressions read.
    pub read_by_cel: Value,
    pub name: Option<String>,
    pub title: String,
    /// `None` if the step has no `when`.
    pub when: Option<WhenResult>,
    pub runtime_values: BTreeSet<RuntimeValue>,
}

pub enum Body {
    Action(Box<dyn Action>),
    Block(Box<dyn Block>),
}

impl Body {
    fn read(verb: &str, step: &Located, expander: &mut Expander) -> Result<(Self, Value)> {
        if let Some(verb) = ACTIONS.iter().find(|action| action.name == verb) {
            return verb.read(step, expander).map(|(action, expanded)| (Self::Action(action), expanded));
        }
        if let Some(verb) = BLOCKS.iter().find(|block| block.name == verb) {
            return verb.read(step, expander).map(|(block, expanded)| (Self::Block(block), expanded));
        }
        Err(step.at(verb).error(UnknownName::new("verb", verb, verb_names().chain(COMMON_KEYS))))
    }

    pub fn effects(&self) -> Effects {
        match self {
            Self::Action(action) => action.effects(),
            Self::Block(block) => block.effects(),
        }
    }
}

impl ParsedStep {
    /// A saved value has no type yet, so the step only has to be valid with a placeholder of some type.
    pub fn of(step: &Located, vars: &Vars) -> Result<Self> {
        Self::with(step, vars).or_else(|error| {
            vars.with_other_placeholders().iter().find_map(|vars| Self::with(step, vars).ok()).ok_or(error)
        })
    }

    fn with(step: &Located, vars: &Vars) -> Result<Self> {
        let verb = verb_of(step)?;
        let mut expander = vars.expander();
        let (mut body, expanded) = Body::read(&verb, step, &mut expander)?;
        let name: Option<String> = step.at("name").decode(expander.expand_as(&step.at("name"), ExpectedType::Text)?)?;

        let mut validator = Validator::new(vars, step.at("when"));
        let when: Option<Expr> = step.at("when").decode(step.value()["when"].clone())?;
        let when = when.map(|when| validator.condition(&when)).transpose()?;
        let source = step.at(&verb);
        (validator.is_enabled, validator.source) = (when.is_none_or(WhenResult::is_taken_as_true), source.clone());
        let subject = match &mut body {
            Body::Action(action) => action.validate(&mut validator).map(|()| action.subject())?,
            Body::Block(block) => block.validate(&validator).map(|()| block.subject())?,
        };

        let title = name.clone().unwrap_or_else(|| format!("{verb} {subject}").trim_end().to_owned());
        let runtime_values = expander.runtime_values.into_iter().chain(validator.runtime_values).collect();
        Ok(Self { body, source, expanded, read_by_cel: validator.read.into(), name, title, when, runtime_values })
    }
}

fn verb_names() -> impl Iterator<Item = &'static str> {
    ACTIONS.iter().map(|verb| verb.name).chain(BLOCKS.iter().map(|verb| verb.name))
}

/// The key that should be the step's verb. An unknown key comes first, so that the error can suggest a spelling.
fn verb_of(step: &Located) -> Result<String> {
    if !step.value().is_object() {
        return Err(step.error("a step is a map with one verb, such as `apply:`"));
    }
    let mut keys = step.keys();
    keys.retain(|key| !COMMON_KEYS.contains(&key.as_str()));
    match (keys.iter().find(|key| verb_names().all(|name| name != *key)), &keys[..]) {
        (Some(key), _) | (None, [key]) => Ok(key.clone()),
        (None, []) => Err(step.error("this step has no verb")),
        (None, [first, second, ..]) => {
            Err(step.at(second).error(format!("a step has one verb, and this has `{first}` and `{second}`; add a `-`")))
        }
    }
}
