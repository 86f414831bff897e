//! Reads YAML as people save it, and remembers the line of every value.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::{DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, de};
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::error::{Context, Error, Result, unknown};

const MAX_BYTES: u64 = 4 << 20;
const MAX_DEPTH: usize = 64;
/// Also bounds what aliases may expand to.
const MAX_VALUES: usize = 100_000;
/// The parser's frames are large in a debug build.
const PARSER_STACK: usize = 64 << 20;

#[derive(Debug)]
struct Document {
    path: PathBuf,
    value: Value,
    /// By JSON pointer.
    lines: HashMap<String, u64>,
}

/// A value in a file.
#[derive(Clone, Debug)]
pub struct Located {
    document: Arc<Document>,
    pointer: String,
}

impl Located {
    /// The file's documents, without the empty ones.
    pub fn read_all(path: &Path) -> Result<Vec<Self>> {
        let text = read_text(path)?;
        let parsed = std::thread::scope(|scope| {
            let parser =
                std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, || parse(path, &text));
            parser.ok()?.join().ok()
        });
        parsed.unwrap_or_else(|| Err(Error::Input(format!("{}: cannot be parsed", path.display()))))
    }

    pub fn read_one(path: &Path) -> Result<Self> {
        match Self::read_all(path)?.as_slice() {
            [] => Err(Error::Input(format!("{}:1: the file is empty", path.display()))),
            [only] => Ok(only.clone()),
            [_, second, ..] => Err(second.error("a second YAML document starts here; this file takes one")),
        }
    }

    /// A value that a program made. `path` names it in errors, and anchors relative paths.
    pub fn unlocated(path: &Path, value: Value) -> Self {
        Self {
            document: Arc::new(Document { path: path.into(), value, lines: HashMap::new() }),
            pointer: String::new(),
        }
    }

    pub fn value(&self) -> &Value {
        self.document.value.pointer(&self.pointer).unwrap_or(&Value::Null)
    }

    pub fn at(&self, key: impl Display) -> Self {
        Self { document: self.document.clone(), pointer: child(&self.pointer, &key.to_string()) }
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

    /// The directory that relative paths in this file start from.
    pub fn dir(&self) -> &Path {
        self.file().parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// `file:line`, of this value or else of the nearest one around it.
    pub fn place(&self) -> String {
        let mut around =
            std::iter::successors(Some(self.pointer.as_str()), |pointer| Some(pointer.rsplit_once('/')?.0));
        match around.find_map(|pointer| self.document.lines.get(pointer)) {
            Some(line) => format!("{}:{line}", self.file().display()),
            None => self.file().display().to_string(),
        }
    }

    pub fn error(&self, cause: impl Display) -> Error {
        Error::Input(format!("{}: {cause}", self.place()))
    }

    /// Decodes `value`, which was derived from this one, and reports a mistake at its line.
    pub fn decode<T: DeserializeOwned>(&self, value: Value) -> Result<T> {
        serde_path_to_error::deserialize(value).map_err(|error| {
            let (mut place, mut field) = (self.clone(), String::new());
            for segment in error.path() {
                let name = segment.to_string().trim_matches(['[', ']']).to_owned();
                // A segment that is not in the file is one that the decoder added.
                if place.document.value.pointer(&child(&place.pointer, &name)).is_some() {
                    place = place.at(&name);
                    if name.parse::<usize>().is_err() {
                        field = format!("`{name}`: ");
                    }
                }
            }
            let cause = error.inner().to_string();
            place.error(
                suggest(&cause).unwrap_or_else(|| format!("{field}{}", cause.replace("missing field", "missing key"))),
            )
        })
    }
}

/// Rewords serde's "unknown field `a`, expected one of `b`, `c`".
fn suggest(cause: &str) -> Option<String> {
    let (what, names) = [("unknown field ", "key"), ("unknown variant ", "word")]
        .into_iter()
        .find_map(|(prefix, what)| Some((what, cause.strip_prefix(prefix)?)))?;
    let mut names = names.split('`').skip(1).step_by(2);
    Some(unknown(what, names.next()?, names))
}

fn child(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.input(format!("cannot read {}", path.display()))? as u64 > MAX_BYTES {
        return Err(Error::Input(format!(
            "{}:1: larger than the limit of {} MiB; split it",
            path.display(),
            MAX_BYTES >> 20
        )));
    }
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (units, odd) = bytes.as_chunks::<2>();
        String::from_utf16(&units.iter().copied().map(unit).collect::<Vec<_>>())
            .ok()
            .filter(|_| odd.is_empty())
            .ok_or(1)
    };
    let line_of = |offset: usize| 1 + bytes[..offset].iter().filter(|byte| **byte == b'\n').count();
    let text = match bytes.as_slice() {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes),
        _ => std::str::from_utf8(&bytes).map(Into::into).map_err(|error| line_of(error.valid_up_to())),
    };
    let encoding =
        |line| Error::Input(format!("{}:{line}: neither UTF-8 nor UTF-16; save it as UTF-8", path.display()));
    Ok(text.map_err(encoding)?.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn parse(path: &Path, text: &str) -> Result<Vec<Located>> {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_nodes = MAX_VALUES;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_VALUES;
    // YAML 1.2: `on`, `yes` and `n` are text.
    options.strict_booleans = true;
    // As Kubernetes reads a `defaultMode: 0644`.
    options.legacy_octal_numbers = true;
    options.with_snippet = false;
    let documents: Vec<Spanned<Node>> =
        serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let unquoted = text.lines().nth((line as usize).saturating_sub(1)).is_some_and(|line| line.contains("${"));
            let hint = if cause.contains("too large or too complex") {
                format!("; the limit is {MAX_VALUES} values with aliases expanded, in {MAX_DEPTH} levels")
            } else if let Some(index) = text.lines().take(line as usize).position(|line| line.contains('\u{a0}')) {
                format!("; line {} has a no-break space, which YAML does not take for a space", index + 1)
            } else if unquoted {
                r#"; inside {...} or [...], write "${name}" in quotes"#.into()
            } else {
                String::new()
            };
            Error::Input(format!("{}:{line}: {cause}{hint}", path.display()))
        })?;
    let locate = |document: Spanned<Node>| {
        let mut lines = HashMap::from([(String::new(), document.referenced.line())]);
        let value = document.value.into_value("", &mut lines);
        Located { document: Arc::new(Document { path: path.into(), value, lines }), pointer: String::new() }
    };
    Ok(documents.into_iter().map(locate).filter(|document| !document.value().is_null()).collect())
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

impl Node {
    fn into_value(self, pointer: &str, lines: &mut HashMap<String, u64>) -> Value {
        let mut nested = |key: &str, line: u64, node: Node| {
            let pointer = child(pointer, key);
            let value = node.into_value(&pointer, lines);
            lines.insert(pointer, line);
            value
        };
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => (items.into_iter().enumerate())
                .map(|(index, item)| nested(&index.to_string(), item.referenced.line(), item.value))
                .collect(),
            Self::Map(fields) => (fields.into_iter())
                .map(|(key, node)| (key.value.clone(), nested(&key.value, key.referenced.line(), node)))
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a plain YAML value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| access.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| access.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
