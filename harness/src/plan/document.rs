//! Defines the editable form of a plan: its scenario, with the steps as a tree.
//!
//! A document can be planned again directly, or written as YAML. It holds the steps as the user wrote them, so params
//! are not expanded, a `repeat` has its steps once, and a stack's steps are not included.

use std::path::{Path, PathBuf};

use super::Plan;
use crate::embedded;
use crate::error::{Context, Result};
use crate::spec::{Scenario, YamlValue};

#[derive(Clone, Debug, PartialEq)]
pub struct ScenarioDocument {
    /// A map with every top-level field except `steps` and `beside`.
    pub header: YamlValue,
    pub steps: Vec<DocumentStep>,
    /// The file whose directory relative paths start from. It is written as `beside`.
    anchor: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DocumentStep {
    pub name: Option<YamlValue>,
    pub when: Option<YamlValue>,
    pub body: StepBody,
    /// The keys in the order in which the user wrote them, which is part of the step's definition hash.
    key_order: Vec<String>,
}

/// A step's verb, and the value under it.
#[derive(Clone, Debug, PartialEq)]
pub enum StepBody {
    /// A verb that has no steps inside it in the scenario's file.
    Leaf {
        verb: String,
        value: YamlValue,
    },
    Repeat {
        /// A map with `times` and `as`. If it has the key `steps`, that only marks where the steps are written.
        fields: YamlValue,
        steps: Vec<DocumentStep>,
    },
    Parallel(Vec<Vec<DocumentStep>>),
    Attempt(Vec<DocumentStep>),
}

impl Plan {
    /// The plan's scenario, with all its variants, in a form that can be edited.
    pub fn document(&self) -> ScenarioDocument {
        let source = &self.inputs.scenario.source;
        ScenarioDocument::from_value(source.into(), source.anchor().into())
    }
}

impl ScenarioDocument {
    fn from_value(mut header: YamlValue, anchor: PathBuf) -> Self {
        header.remove("beside");
        let steps = header.remove("steps").as_ref().and_then(parse_steps);
        Self { header, steps: steps.expect("the planner has validated every top-level step"), anchor }
    }

    /// The scenario that would be read from `path` if the document were written there. No YAML is written or parsed,
    /// so errors name `path` without a line.
    pub fn to_scenario(&self, path: &Path) -> Result<Scenario> {
        let mut value = self.header.clone();
        value["beside"] = self.beside(None)?;
        value["steps"] = steps_to_value(&self.steps);
        Scenario::from_source(value.to_located(path))
    }

    /// The text of a file in `dir`, which must exist. The file refers to the original scenario by a relative path, so
    /// that the two can be moved together.
    ///
    /// `redact` may change any value but that path before it is written.
    pub fn to_yaml(&self, dir: &Path, redact: impl FnOnce(&mut YamlValue)) -> Result<String> {
        let mut value = self.header.clone();
        // This keeps `beside` above the steps.
        value["beside"] = YamlValue::Null;
        value["steps"] = steps_to_value(&self.steps);
        redact(&mut value);
        value["beside"] = self.beside(Some(dir))?;
        value.to_yaml().environment("cannot write a scenario as YAML")
    }

    /// The name of a built-in scenario, or else the path of the anchor: relative to `dir`, or absolute without one.
    fn beside(&self, dir: Option<&Path>) -> Result<YamlValue> {
        let name = if self.anchor.starts_with(embedded::root()?) {
            self.anchor.file_stem().unwrap_or_default().into()
        } else {
            path_from(dir, &self.anchor).environment(format!("cannot find the path to {}", self.anchor.display()))?
        };
        Ok(name.to_string_lossy().as_ref().into())
    }
}

fn path_from(dir: Option<&Path>, file: &Path) -> std::io::Result<PathBuf> {
    // Only the directory is resolved: the file may be a symlink, and its relative paths start where the link is.
    let file = std::path::absolute(file)?;
    let file = file.parent().unwrap_or(&file).canonicalize()?.join(file.file_name().unwrap_or_default());
    let Some(dir) = dir else { return Ok(file) };
    let path = pathdiff::diff_paths(&file, dir.canonicalize()?).unwrap_or(file);
    // Without a slash, the path could be taken for the name of a built-in scenario.
    Ok(if path.components().count() == 1 { Path::new(".").join(path) } else { path })
}

impl DocumentStep {
    pub fn new(body: StepBody) -> Self {
        Self { name: None, when: None, body, key_order: Vec::new() }
    }

    pub fn leaf(verb: &str, value: impl Into<YamlValue>) -> Self {
        Self::new(StepBody::Leaf { verb: verb.into(), value: value.into() })
    }

    /// Returns `None` unless `step` is a map with exactly one verb.
    fn parse(step: &YamlValue) -> Option<Self> {
        let YamlValue::Map(fields) = step else { return None };
        let mut verbs = fields.iter().filter(|(key, _)| !["name", "when"].contains(&key.as_str()));
        let (Some((verb, value)), None) = (verbs.next(), verbs.next()) else { return None };
        // The steps inside a disabled block are never validated. If they are malformed, the block is kept as a leaf.
        let leaf = || StepBody::Leaf { verb: verb.clone(), value: value.clone() };
        Some(Self {
            name: fields.get("name").cloned(),
            when: fields.get("when").cloned(),
            body: parse_block(verb, value).unwrap_or_else(leaf),
            key_order: fields.keys().cloned().collect(),
        })
    }

    pub fn verb(&self) -> &str {
        match &self.body {
            StepBody::Leaf { verb, .. } => verb,
            StepBody::Repeat { .. } => "repeat",
            StepBody::Parallel(_) => "parallel",
            StepBody::Attempt(_) => "attempt",
        }
    }

    /// The steps directly inside this one.
    pub fn children(&self) -> Vec<&Self> {
        match &self.body {
            StepBody::Leaf { .. } => Vec::new(),
            StepBody::Repeat { steps, .. } | StepBody::Attempt(steps) => steps.iter().collect(),
            StepBody::Parallel(branches) => branches.iter().flatten().collect(),
        }
    }

    pub fn children_mut(&mut self) -> Vec<&mut Self> {
        match &mut self.body {
            StepBody::Leaf { .. } => Vec::new(),
            StepBody::Repeat { steps, .. } | StepBody::Attempt(steps) => steps.iter_mut().collect(),
            StepBody::Parallel(branches) => branches.iter_mut().flatten().collect(),
        }
    }

    fn to_value(&self) -> YamlValue {
        let body = match &self.body {
            StepBody::Leaf { value, .. } => value.clone(),
            StepBody::Repeat { fields, steps } => {
                let mut fields = fields.clone();
                fields["steps"] = steps_to_value(steps);
                fields
            }
            StepBody::Parallel(branches) => {
                YamlValue::List(branches.iter().map(|steps| steps_to_value(steps)).collect())
            }
            StepBody::Attempt(steps) => steps_to_value(steps),
        };
        let mut fields = [("name", self.name.clone()), (self.verb(), Some(body)), ("when", self.when.clone())];
        fields.sort_by_key(|(key, _)| self.key_order.iter().position(|written| written == key).unwrap_or(usize::MAX));
        YamlValue::map(fields.into_iter().filter_map(|(key, value)| Some((key, value?))))
    }
}

fn parse_block(verb: &str, value: &YamlValue) -> Option<StepBody> {
    match (verb, value) {
        ("repeat", _) => {
            let (mut fields, steps) = (value.clone(), parse_steps(&value["steps"])?);
            fields["steps"] = YamlValue::Null;
            Some(StepBody::Repeat { fields, steps })
        }
        ("parallel", YamlValue::List(lists)) => {
            lists.iter().map(parse_steps).collect::<Option<_>>().map(StepBody::Parallel)
        }
        ("attempt", _) => parse_steps(value).map(StepBody::Attempt),
        _ => None,
    }
}

fn parse_steps(list: &YamlValue) -> Option<Vec<DocumentStep>> {
    let YamlValue::List(steps) = list else { return None };
    steps.iter().map(DocumentStep::parse).collect()
}

fn steps_to_value(steps: &[DocumentStep]) -> YamlValue {
    YamlValue::List(steps.iter().map(DocumentStep::to_value).collect())
}
