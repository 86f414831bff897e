//! `include` runs the steps of another file, as if they were written in its place.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Block;
use crate::actions::{Changes, Effects, PrepareNotes, Role, Skip};
use crate::error::{Context, Result, UnknownName};
use crate::params::Expander;
use crate::plan::StepKind;
use crate::plan::builder::StepBuilder;
use crate::spec::Located;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("type" = ["object", "string"]))]
pub struct Include {
    /// A file with a list of steps, or with the keys `params` and `steps`.
    file: PathBuf,
    /// Values for the `params` of that file.
    #[serde(default)]
    with: Map<String, Value>,
}

/// An included file that is more than a list of steps.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "read from the source, which keeps the line numbers")]
struct IncludedFile {
    #[serde(default)]
    params: Map<String, Value>,
    steps: Vec<Value>,
}

impl Block for Include {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        let expanded = expander.body(body, None)?;
        Ok(if expanded.is_string() { json!({"file": expanded}) } else { expanded })
    }

    fn subject(&self) -> String {
        self.file.display().to_string()
    }

    fn effects(&self) -> Effects {
        Effects::new(Role::Support, Changes::Nothing, Skip::Allowed)
    }

    fn build(&self, step: &mut StepBuilder) -> Result<StepKind> {
        let place = step.body.place();
        let path = step.body.dir().join(&self.file);
        let real_path = path.canonicalize().input(format!("{place}: cannot read {}", path.display()))?;
        if step.scope.including.contains(&real_path) {
            return Err(step.body.error(format!("{} includes itself", path.display())));
        }
        let file = Located::read_one(&path)?;
        let list = steps_in(&file)?;
        step.record_notes(PrepareNotes { files_read: vec![path], ..PrepareNotes::default() });

        let outer = step.scope.vars.clone();
        let own_params = self.bind_params(&file.at("params"), step)?;
        let saved_before = step.scope.saved.len();
        step.scope.including.push(real_path);
        let steps = step.tree.list(&list, step.id.clone(), step.position, step.scope);
        step.scope.including.pop();
        // The file's params end with it, but the values that its steps save remain.
        for name in own_params.iter().filter(|name| !step.scope.saved[saved_before..].contains(name)) {
            step.scope.vars.reset_to(name, &outer);
        }
        Ok(StepKind::Include(steps.map_err(|error| error.within(place))?))
    }
}

fn steps_in(file: &Located) -> Result<Located> {
    if file.value().is_object() {
        file.decode::<IncludedFile>(file.value().clone())?;
    }
    let list = if file.value().is_object() { file.at("steps") } else { file.clone() };
    if list.elements().is_empty() {
        return Err(list.error("an included file needs a list of steps, alone or under `steps`"));
    }
    Ok(list)
}

impl Include {
    /// Adds the file's `params` to the scope, and returns their names.
    fn bind_params(&self, params: &Located, step: &mut StepBuilder) -> Result<Vec<String>> {
        let (names, with) = (params.keys(), step.body.at("with"));
        if let Some(unknown) = self.with.keys().find(|key| !names.contains(key)) {
            return Err(with.at(unknown).error(format!(
                "{}: {}",
                self.subject(),
                UnknownName::new("param", unknown, &names)
            )));
        }
        let given = step.scope.vars.expander().expand_spelled(&with)?;
        let pending: Vec<&String> = names.iter().filter(|name| step.needs_saved_value(&with.at(name))).collect();
        for name in &names {
            let value = if self.with.contains_key(name) { given.at(name) } else { params.at(name).spelled() };
            if value.value.is_null() {
                return Err(step.body.error(format!("`with` needs `{name}`")));
            }
            step.scope.vars.shadow(name, value);
        }
        pending.into_iter().for_each(|name| step.scope.vars.mark_unknown(name));
        Ok(names)
    }
}
