//! Reads YAML as people save it.

use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::Spanned;

use super::limits::{self, MAX_BYTES, MAX_DOCUMENTS};
use super::node::{Marked, Marks, Node, Source};
use crate::error::{Context, Error, Result};

/// The parser's frames are large in a debug build.
const PARSER_STACK: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// Scenarios and stacks: a key that is given twice is a mistake.
    Strict,
    /// Manifests: the last of two equal keys counts, and JSON objects may follow each other without a `---`.
    Kubectl,
}

/// The file's documents, without the empty ones.
pub fn documents(path: &Path, dialect: Dialect) -> Result<Vec<Marked>> {
    let mut text = read_text(path)?;
    if dialect == Dialect::Kubectl {
        // kubectl cuts a file at each `---` before it parses, so a comment may touch that, and a part may have a BOM.
        text = text.replace("\n---#", "\n--- #").replace("\n\u{feff}", "\n");
    }
    parse_aside(path, &text, dialect)
}

/// The same for a scenario that is not in a file yet. `path` names it in errors.
pub fn documents_in(text: &str, path: &Path) -> Result<Vec<Marked>> {
    parse_aside(path, text, Dialect::Strict)
}

/// Parses on a thread with room for the deepest file.
fn parse_aside(path: &Path, text: &str, dialect: Dialect) -> Result<Vec<Marked>> {
    let parse_all = || {
        let whole = Source { text, lines_before: 0 };
        let json = if dialect == Dialect::Kubectl { json_values(path, text)? } else { None };
        let mut documents = Vec::new();
        for source in json.unwrap_or(vec![whole]) {
            documents.extend(parse(path, source, dialect)?);
        }
        Ok(documents)
    };
    let parsed = std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, parse_all).ok()?.join().ok()
    });
    parsed.unwrap_or_else(|| Err(Error::input(format!("{}: cannot be parsed", path.display()))))
}

/// Cuts JSON objects that follow each other apart, so that each is a YAML document. `None` if the text is not that.
fn json_values<'a>(path: &Path, text: &'a str) -> Result<Option<Vec<Source<'a>>>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut values, mut start, mut lines_before) = (Vec::new(), 0, 0);
    while text[start..].trim_start().starts_with('{') {
        if values.len() == MAX_DOCUMENTS {
            return Err(Error::input(format!(
                "{}:{}: {}",
                path.display(),
                lines_before + 1,
                limits::too_many_documents()
            )));
        }
        match stream.next() {
            Some(Ok(_)) => {}
            Some(Err(error)) if !values.is_empty() => {
                return Err(Error::input(format!("{}:{}: not valid JSON: {error}", path.display(), error.line())));
            }
            _ => return Ok(None),
        }
        let value = &text[start..stream.byte_offset()];
        values.push(Source { text: value, lines_before });
        lines_before += value.matches('\n').count() as u64;
        start = stream.byte_offset();
    }
    // What is left may be YAML: a comment, or a `---`.
    values.push(Source { text: &text[start..], lines_before });
    Ok((values.len() > 2).then_some(values))
}

/// What is in a directory, by name.
pub fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let listing = std::fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listing.input(format!("cannot read {}", dir.display()))?;
    paths.sort();
    Ok(paths)
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.input(format!("cannot read {}", path.display()))? > MAX_BYTES {
        return Err(Error::input(format!("{}:1: {}", path.display(), limits::too_large())));
    }
    // A BOM overrules this. Stored scenarios may be UTF-16 without one, which YAML tells by its first character.
    let assumed = match bytes.as_slice() {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, _, is_malformed) = assumed.decode(&bytes);
    if is_malformed {
        let line = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
        return Err(Error::input(format!("{}:{line}: neither UTF-8 nor UTF-16; save it as UTF-8", path.display())));
    }
    Ok(text.replace("\r\n", "\n"))
}

/// `text` as a file would give it, if that is a number.
pub fn number(text: &str) -> Option<Value> {
    let word = text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c)).then_some(text)?;
    serde_saphyr::from_str_with_options(word, options(Dialect::Strict)).ok().filter(Value::is_number)
}

/// The value that `text` holds, with numbers such as `1.10` as text.
pub fn as_written(text: &str) -> Option<Value> {
    let document = parse_aside(Path::new(""), text, Dialect::Kubectl).ok()?.pop()?;
    Some(document.marks.as_written(&document.value))
}

fn options(dialect: Dialect) -> serde_saphyr::Options {
    let mut options = serde_saphyr::Options::default();
    limits::set(&mut options);
    // YAML 1.2: `on`, `yes` and `n` are text.
    options.strict_booleans = true;
    // As Kubernetes reads a `defaultMode: 0644`.
    options.legacy_octal_numbers = true;
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
    options.with_snippet = false;
    if dialect == Dialect::Kubectl {
        options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::PassThrough;
    }
    options
}

fn parse(path: &Path, source: Source, dialect: Dialect) -> Result<Vec<Marked>> {
    let refusal =
        |line: u64, cause: String| Error::input(format!("{}:{}: {cause}", path.display(), source.lines_before + line));
    if let Some(line) = limits::alias_bomb(source.text) {
        return Err(refusal(line, limits::too_much_aliased()));
    }
    let documents: Vec<Spanned<Node>> =
        match serde_saphyr::from_str_multiple_with_options(source.text, options(dialect)) {
            Ok(documents) => documents,
            Err(error) => {
                let line = error.location().map_or(1, |location| location.line());
                if let Some(limit) = limits::explain(&error) {
                    return Err(refusal(line, limit));
                }
                // JSON allows a little that YAML does not, such as a DEL in a string. Only the lines are lost.
                return match serde_json::from_str(source.text) {
                    Ok(value) if dialect == Dialect::Kubectl => Ok(vec![Marked { value, marks: Marks::default() }]),
                    _ => Err(refusal(line, explain(&error, source.text, line as usize))),
                };
            }
        };
    let mark = |document: Spanned<Node>| {
        let place = document.referenced;
        source.mark(document, place)
    };
    Ok(documents.into_iter().map(mark).filter(|document| !document.value.is_null()).collect())
}

/// The parser's message, and the likely cause where it does not name that.
fn explain(error: &serde_saphyr::Error, text: &str, line: usize) -> String {
    let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    if let Some(index) = text.lines().take(line).position(|line| line.contains('\u{a0}')) {
        return format!("{cause}; line {} has a no-break space, which YAML does not take for a space", index + 1);
    }
    if text.lines().nth(line.saturating_sub(1)).is_some_and(|line| line.contains("${")) {
        return format!(r#"{cause}; inside {{...}} or [...], write "${{name}}" in quotes"#);
    }
    cause
}
