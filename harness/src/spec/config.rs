//! Parses the `--config` file, which holds the stack, params and images that would otherwise be flags on every command.

use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::stack::split_choice;
use super::{Located, Stack};
use crate::error::{Context, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    #[serde(default)]
    #[expect(dead_code, reason = "one stack or a list, so it is read from the source")]
    stack: Value,
    params: Option<Map<String, Value>>,
    images: Option<IndexMap<String, String>>,
}

/// Each value has the syntax of the corresponding flag, with paths made absolute.
#[derive(Default)]
pub struct Config {
    pub stacks: Vec<String>,
    pub params: IndexMap<String, String>,
    pub images: IndexMap<String, String>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let source = Located::read_one(path)?;
        if !source.value().is_object() {
            return Err(source.error("a config is a map with `stack`, `params` and `images`"));
        }
        let file: ConfigFile = source.decode(source.value().clone())?;
        let dir = std::path::absolute(source.dir().join(".")).input(path.display())?;

        let mut config = Self::default();
        let stack = source.at("stack");
        for choice in if stack.value().is_array() { stack.elements() } else { vec![stack] } {
            let written: Option<String> = choice.decode(choice.value().clone())?;
            config.stacks.extend(written.map(|written| resolve_stack(&dir, &written)));
        }
        for name in file.params.unwrap_or_default().keys() {
            let value = source.at("params").at(name);
            if value.value().is_null() {
                return Err(value.error(format!("`{name}` has no value; write \"\" for an empty string")));
            }
            let text = value.spelled().text();
            config.params.insert(name.clone(), if is_relative_path(&text) { resolve_path(&dir, &text) } else { text });
        }
        for (name, written) in file.images.unwrap_or_default() {
            // A binary that has not been built yet must not be taken for an image on Docker Hub.
            let is_in_a_directory = written.split_once('/').is_some_and(|(first, _)| dir.join(first).is_dir());
            let is_file = is_relative_path(&written)
                || dir.join(&written).is_file()
                || is_in_a_directory && !written.starts_with('/') && !written.contains([':', '@']);
            config.images.insert(name, if is_file { resolve_path(&dir, &written) } else { written });
        }
        Ok(config)
    }
}

fn is_relative_path(text: &str) -> bool {
    text.starts_with("./") || text.starts_with("../")
}

fn resolve_path(dir: &Path, path: &str) -> String {
    dir.join(path.trim_start_matches("./")).display().to_string()
}

/// Makes the stack directory in `written` absolute. `written` is `STACK` or `CLUSTER=STACK`.
fn resolve_stack(dir: &Path, written: &str) -> String {
    let resolve =
        |stack: &str| if Stack::is_built_in(stack, dir) { stack.to_owned() } else { resolve_path(dir, stack) };
    match split_choice(written) {
        (Some(cluster), stack) => format!("{cluster}={}", resolve(stack)),
        (None, stack) => resolve(stack),
    }
}
