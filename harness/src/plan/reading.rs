//! Reads one step from its place in a file, with the params that are known at that point.

use std::collections::BTreeSet;

use serde_json::Value;

use super::vars::{Hole, Vars};
use super::vet::Condition;
use super::{Vet, Wanted};
use crate::error::{Result, unknown};
use crate::expr::Expr;
use crate::spec::Located;
use crate::verbs::{Entry, Read, VERBS, Verb};

/// The keys that stand beside a verb.
const COMMON_KEYS: [&str; 2] = ["name", "when"];

pub struct Reading {
    pub verb: Box<dyn Verb>,
    /// The value under the verb.
    pub body: Located,
    /// The verb and its body, with each `${...}` replaced.
    pub expanded: Value,
    /// The params that its CEL reads.
    pub read_by_cel: Value,
    pub name: Option<String>,
    pub title: String,
    /// `None` if it has no `when`.
    pub when: Option<Condition>,
    pub holes: BTreeSet<Hole>,
}

impl Reading {
    /// A saved value has no type yet, so the step has to be valid with a stand-in of some type.
    pub fn of(source: &Located, vars: &Vars) -> Result<Self> {
        let error = match Self::with(source, vars) {
            Ok(reading) => return Ok(reading),
            Err(error) => error,
        };
        vars.other_guesses().iter().find_map(|vars| Self::with(source, vars).ok()).ok_or(error)
    }

    fn with(source: &Located, vars: &Vars) -> Result<Self> {
        let entry = verb_of(source)?;
        let body = source.at(entry.name);
        let mut expander = vars.expander();
        let Read { mut verb, expanded } = entry.read(source, &mut expander)?;
        let name: Option<String> = source.at("name").decode(expander.expand_as(&source.at("name"), Wanted::Text)?)?;

        let mut vet = Vet::new(vars);
        let when = match source.at("when").decode::<Option<Expr>>(source.value()["when"].clone())? {
            Some(when) => Some(vet.condition(&when).map_err(|cause| source.at("when").error(cause))?),
            None => None,
        };
        vet.is_on = when.is_none_or(Condition::is_taken_as_true);
        verb.vet(&mut vet).map_err(|cause| body.error(cause))?;

        let title = name.clone().unwrap_or_else(|| format!("{} {}", entry.name, verb.subject()).trim_end().to_owned());
        let holes = expander.holes.into_iter().chain(vet.holes).collect();
        Ok(Self { verb, body, expanded, read_by_cel: vet.read.into(), name, title, when, holes })
    }
}

fn verb_of(source: &Located) -> Result<&'static Entry> {
    if !source.value().is_object() {
        return Err(source.error("a step is a map with one verb, such as `apply:`"));
    }
    let mut entries = Vec::new();
    for key in source.keys().iter().filter(|key| !COMMON_KEYS.contains(&key.as_str())) {
        match VERBS.iter().find(|entry| entry.name == key) {
            Some(entry) => entries.push(entry),
            None => {
                let known = VERBS.iter().map(|entry| entry.name).chain(COMMON_KEYS);
                return Err(source.at(key).error(unknown("verb", key, known)));
            }
        }
    }
    match entries[..] {
        [] => Err(source.error("this step has no verb")),
        [only] => Ok(only),
        [first, second, ..] => {
            let cause = format!("a step has one verb, and this has `{}` and `{}`; add a `-`", first.name, second.name);
            Err(source.at(second.name).error(cause))
        }
    }
}
