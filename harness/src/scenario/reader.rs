//! Reads YAML as people save it.

use std::io::Read;
use std::path::Path;

use serde_json::Value;
use serde_saphyr::Spanned;

use super::node::{Marked, Node, Source};
use crate::error::{Context, Error, Result};

const MAX_BYTES: u64 = 4 << 20;
const MAX_DEPTH: usize = 64;
/// Also bounds what aliases may expand to.
const MAX_VALUES: usize = 100_000;
/// The parser's frames are large in a debug build.
const PARSER_STACK: usize = 64 << 20;

/// The file's documents, without the empty ones.
pub fn documents(path: &Path) -> Result<Vec<Marked>> {
    parse_aside(path, &read_text(path)?)
}

/// Parses on a thread with room for the deepest file.
fn parse_aside(path: &Path, text: &str) -> Result<Vec<Marked>> {
    let parsed = std::thread::scope(|scope| {
        let parser = std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, || parse(path, text));
        parser.ok()?.join().ok()
    });
    parsed.unwrap_or_else(|| Err(Error::Input(format!("{}: cannot be parsed", path.display()))))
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

/// `text` as a file would give it, if that is a number.
pub fn number(text: &str) -> Option<Value> {
    let word = text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c)).then_some(text)?;
    serde_saphyr::from_str_with_options(word, options()).ok().filter(Value::is_number)
}

/// The value that `text` holds, with numbers such as `1.10` as text.
pub fn as_written(text: &str) -> Option<Value> {
    let document = parse_aside(Path::new(""), text).ok()?.pop()?;
    Some(document.marks.as_written(&document.value))
}

fn options() -> serde_saphyr::Options {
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
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
    options.with_snippet = false;
    options
}

fn parse(path: &Path, text: &str) -> Result<Vec<Marked>> {
    let documents: Vec<Spanned<Node>> =
        serde_saphyr::from_str_multiple_with_options(text, options()).map_err(|error| {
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
    let mark = |document: Spanned<Node>| {
        let place = document.referenced;
        Source { text }.mark(document, place)
    };
    Ok(documents.into_iter().map(mark).filter(|document| !document.value.is_null()).collect())
}
