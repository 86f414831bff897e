//! Defines [`Located`], a value that knows its file, its line and the spelling of its numbers, so that errors can
//! point to it.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::node::SourceMap;
use super::reader::{self, Dialect};
use super::spelling::Spelled;
use crate::error::{Error, Result, UnknownName};
use crate::json::child_pointer;

#[derive(Debug)]
struct YamlDocument {
    path: PathBuf,
    value: Value,
    source_map: SourceMap,
}

/// A value in a file. Cloning it does not copy the value.
#[derive(Clone, Debug)]
pub struct Located {
    document: Arc<YamlDocument>,
    pointer: String,
    /// Set if relative paths start from the directory of another file.
    beside: Option<Arc<Path>>,
}

impl Located {
    /// Reads each non-empty document in a file of Kubernetes objects.
    pub fn read_manifests(path: &Path) -> Result<Vec<Self>> {
        Self::read_all(path, Dialect::Kubectl)
    }

    /// Like [`Self::read_manifests`], for text that errors call `name`.
    pub fn parse_manifests(name: &Path, text: String) -> Result<Vec<Self>> {
        let documents = reader::documents_in(name, text, Dialect::Kubectl)?;
        Ok(documents.into_iter().map(|document| Self::new(name, document.value, document.source_map)).collect())
    }

    fn read_all(path: &Path, dialect: Dialect) -> Result<Vec<Self>> {
        let documents = reader::documents(path, dialect)?;
        Ok(documents.into_iter().map(|document| Self::new(path, document.value, document.source_map)).collect())
    }

    pub fn read_one(path: &Path) -> Result<Self> {
        match Self::read_all(path, Dialect::Strict)?.as_slice() {
            [] => Err(Error::input(format!("{}:1: the file is empty", path.display()))),
            [only] => Ok(only.clone()),
            [_, second, ..] => Err(second.error("a second YAML document starts here; this file takes one")),
        }
    }

    /// The whole file, with the first value of each pair replaced by the second, which keeps its spelling.
    pub fn with_replacements(&self, replacements: Vec<(Self, Self)>) -> Self {
        let (mut value, mut source_map) = (self.document.value.clone(), self.document.source_map.clone());
        for (old, new) in replacements {
            if let Some(place) = value.pointer_mut(&old.pointer) {
                *place = new.value().clone();
            }
            let entry = old.path_segments().fold(&mut source_map, |map, segment| map.inner.entry(segment).or_default());
            entry.spelling = new.source_map().and_then(|map| map.spelling.clone());
        }
        Self { beside: self.beside.clone(), ..Self::new(self.file(), value, source_map) }
    }

    /// The value at a JSON pointer from the root of the file.
    pub fn at_pointer(&self, pointer: &str) -> Self {
        Self { pointer: pointer.into(), ..self.clone() }
    }

    /// The JSON pointer from the root of the file to this value.
    pub fn pointer(&self) -> &str {
        &self.pointer
    }

    /// The elements of a list, or the values of a map.
    pub fn parts(&self) -> Vec<Self> {
        match self.value() {
            Value::Object(fields) => fields.keys().map(|key| self.at(key)).collect(),
            _ => self.elements(),
        }
    }

    /// Wraps a value that was not read from a file. Errors name `path`, and relative paths start from its directory.
    pub fn unlocated(path: &Path, value: Value) -> Self {
        Self::new(path, value, SourceMap::default())
    }

    pub(super) fn new(path: &Path, value: Value, source_map: SourceMap) -> Self {
        Self {
            document: Arc::new(YamlDocument { path: path.into(), value, source_map }),
            pointer: String::new(),
            beside: None,
        }
    }

    pub fn beside(self, file: &Path) -> Self {
        Self { beside: Some(file.into()), ..self }
    }

    pub fn value(&self) -> &Value {
        self.document.value.pointer(&self.pointer).unwrap_or(&Value::Null)
    }

    pub fn spelled(&self) -> Spelled {
        let value = self.value().clone();
        match self.source_map() {
            Some(source_map) => Spelled { written: source_map.as_written(&value), value },
            None => Spelled::plain(value),
        }
    }

    /// The keys and indexes that lead from the document to this value.
    fn path_segments(&self) -> impl Iterator<Item = String> {
        self.pointer.split('/').skip(1).map(|segment| segment.replace("~1", "/").replace("~0", "~"))
    }

    /// Returns `None` if the file has no such value.
    fn source_map(&self) -> Option<&SourceMap> {
        let mut source_map = &self.document.source_map;
        for segment in self.path_segments() {
            source_map = source_map.inner.get(&segment)?;
        }
        Some(source_map)
    }

    fn nearest_line(&self) -> Option<u64> {
        let mut source_map = &self.document.source_map;
        let mut line = source_map.line?;
        for segment in self.path_segments() {
            let Some(inner) = source_map.inner.get(&segment) else { break };
            let Some(inner_line) = inner.line else { break };
            source_map = inner;
            line = inner_line;
        }
        Some(line)
    }

    pub fn at(&self, key: impl Display) -> Self {
        Self {
            pointer: child_pointer(&self.pointer, &key.to_string()),
            document: self.document.clone(),
            beside: self.beside.clone(),
        }
    }

    pub fn elements(&self) -> Vec<Self> {
        (0..self.value().as_array().map_or(0, Vec::len)).map(|index| self.at(index)).collect()
    }

    pub fn keys(&self) -> Vec<String> {
        self.value().as_object().map(|fields| fields.keys().cloned().collect()).unwrap_or_default()
    }

    pub fn file(&self) -> &Path {
        &self.document.path
    }

    /// The file whose directory relative paths start from. It is this value's own file, unless `beside` names another.
    pub fn anchor(&self) -> &Path {
        self.beside.as_deref().unwrap_or(self.file())
    }

    /// The directory that relative paths in this file start from.
    pub fn dir(&self) -> &Path {
        self.anchor().parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// The `file:line` of this value, or of its nearest parent if the value is missing.
    pub fn place(&self) -> String {
        match self.nearest_line() {
            Some(line) => format!("{}:{line}", self.file().display()),
            None => self.file().display().to_string(),
        }
    }

    pub fn error(&self, cause: impl Display) -> Error {
        Error::input(format!("{}: {cause}", self.place()))
    }

    /// Decodes `value`, which was derived from this one, and reports an error at the line of the wrong field.
    pub fn decode<T: DeserializeOwned>(&self, value: Value) -> Result<T> {
        serde_path_to_error::deserialize(value).map_err(|error| self.decoding_error(&error))
    }

    fn decoding_error(&self, error: &serde_path_to_error::Error<serde_json::Error>) -> Error {
        let mut place = self.clone();
        let mut key_prefix = String::new();
        for segment in error.path() {
            let name = segment.to_string().trim_matches(['[', ']']).to_owned();
            // The decoder adds segments that are not in the file.
            if place.document.value.pointer(&child_pointer(&place.pointer, &name)).is_none() {
                continue;
            }
            place = place.at(&name);
            let is_index = name.parse::<usize>().is_ok();
            if !is_index {
                key_prefix = format!("`{name}`: ");
            }
        }
        let cause = error.inner().to_string();
        match suggest(&cause) {
            Some(suggestion) => place.error(suggestion),
            None => place.error(format!("{key_prefix}{}", cause.replace("missing field", "missing key"))),
        }
    }
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into an error that suggests the closest name.
fn suggest(cause: &str) -> Option<UnknownName> {
    // serde_json gives this error no type, so its message has to be parsed.
    let (what, rest) = match cause.strip_prefix("unknown field ") {
        Some(rest) => ("key", rest),
        None => ("word", cause.strip_prefix("unknown variant ")?),
    };
    let mut quoted = rest.split('`').skip(1).step_by(2);
    let given = quoted.next()?;
    Some(UnknownName::new(what, given, quoted))
}
