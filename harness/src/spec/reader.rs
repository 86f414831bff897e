//! Reads files from disk, decodes them as text and parses them into YAML documents with line numbers.

use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::UTF_8;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::Spanned;

use super::limits::{self, LimitExceeded, MAX_BYTES, MAX_DOCUMENTS};
use super::node::{ParsedValue, SourceMap, YamlNode, YamlText};
use crate::error::{Context, Error, Result};

/// The parser's stack frames are large in a debug build.
const PARSER_STACK: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// Scenarios and stacks: a duplicate key is an error.
    Strict,
    /// Manifests: the last of two duplicate keys wins, and JSON objects may follow each other without a `---`.
    Kubectl,
}

/// Parses the non-empty documents of a file.
pub fn documents(path: &Path, dialect: Dialect) -> Result<Vec<ParsedValue>> {
    documents_in(path, read_text(path)?, dialect)
}

/// Parses `text`, which errors call `path`.
pub fn documents_in(path: &Path, mut text: String, dialect: Dialect) -> Result<Vec<ParsedValue>> {
    if dialect == Dialect::Kubectl {
        // kubectl splits a file at each `---` before parsing it. So it accepts a comment directly after the `---`, and
        // a BOM at the start of each document.
        text = text.replace("\n---#", "\n--- #").replace("\n\u{feff}", "\n");
    }
    parse_on_large_stack(path, &text, dialect)
}

/// Parses on a thread whose stack is large enough for the deepest nesting that is allowed.
fn parse_on_large_stack(path: &Path, text: &str, dialect: Dialect) -> Result<Vec<ParsedValue>> {
    let parse_all = || {
        let whole = YamlText { text, lines_before: 0 };
        let json = if dialect == Dialect::Kubectl { split_json_stream(path, text)? } else { None };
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

/// Splits concatenated JSON objects, so that each can be parsed as a YAML document. Returns `None` for any other text.
fn split_json_stream<'a>(path: &Path, text: &'a str) -> Result<Option<Vec<YamlText<'a>>>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut values, mut start, mut lines_before) = (Vec::new(), 0, 0);
    while text[start..].trim_start().starts_with('{') {
        if values.len() == MAX_DOCUMENTS {
            return Err(error_at(path, lines_before + 1, LimitExceeded::Documents));
        }
        match stream.next() {
            Some(Ok(_)) => {}
            Some(Err(error)) if !values.is_empty() => {
                return Err(error_at(path, error.line() as u64, format!("not valid JSON: {error}")));
            }
            _ => return Ok(None),
        }
        let value = &text[start..stream.byte_offset()];
        values.push(YamlText { text: value, lines_before });
        lines_before += value.matches('\n').count() as u64;
        start = stream.byte_offset();
    }
    // The remaining text may be YAML, such as a comment or a `---`.
    values.push(YamlText { text: &text[start..], lines_before });
    Ok((values.len() > 2).then_some(values))
}

/// Lists a directory, sorted by name.
pub fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let listing = std::fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listing.input(format!("cannot read {}", dir.display()))?;
    paths.sort();
    Ok(paths)
}

/// Reads a file as UTF-8, or as UTF-16 if it starts with a UTF-16 BOM. CRLF line endings become LF.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_from(path, std::fs::File::open(path).input(format!("cannot read {}", path.display()))?)
}

/// Like [`read_text`], for content that errors call `path`.
pub fn read_text_from(path: &Path, content: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    let read = content.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    if read.input(format!("cannot read {}", path.display()))? > MAX_BYTES {
        return Err(error_at(path, 1, LimitExceeded::Bytes));
    }
    let (text, encoding, is_malformed) = UTF_8.decode(&bytes);
    if is_malformed {
        let line = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
        return Err(error_at(
            path,
            line as u64,
            format!("the file is not valid {}; save it as UTF-8", encoding.name()),
        ));
    }
    Ok(text.replace("\r\n", "\n"))
}

/// Parses `text` like a scalar in a YAML file. Returns `None` unless it is a number.
pub fn number(text: &str) -> Option<Value> {
    let word = text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c)).then_some(text)?;
    serde_saphyr::from_str_with_options(word, options(Dialect::Strict)).ok().filter(Value::is_number)
}

/// Parses `text`, and keeps a number such as `1.10` as a string, so that its spelling is not lost.
pub fn as_written(text: &str) -> Option<Value> {
    let document = parse_on_large_stack(Path::new(""), text, Dialect::Kubectl).ok()?.pop()?;
    Some(document.source_map.as_written(&document.value))
}

fn options(dialect: Dialect) -> serde_saphyr::Options {
    let mut options = serde_saphyr::Options::default();
    limits::apply(&mut options);
    // In YAML 1.2, `on`, `yes` and `n` are strings.
    options.strict_booleans = true;
    // Kubernetes reads `defaultMode: 0644` as an octal number.
    options.legacy_octal_numbers = true;
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
    options.with_snippet = false;
    if dialect == Dialect::Kubectl {
        options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::PassThrough;
    }
    options
}

fn parse(path: &Path, source: YamlText, dialect: Dialect) -> Result<Vec<ParsedValue>> {
    if let Some(line) = limits::find_alias_bomb(source.text) {
        return Err(error_at(path, source.lines_before + line, LimitExceeded::AliasedValues));
    }
    let documents: Vec<Spanned<YamlNode>> =
        match serde_saphyr::from_str_multiple_with_options(source.text, options(dialect)) {
            Ok(documents) => documents,
            Err(error) => {
                let line = error.location().map_or(1, |location| location.line());
                if let Some(limit) = limits::exceeded(&error) {
                    return Err(error_at(path, source.lines_before + line, limit));
                }
                // JSON allows a few things that YAML does not, such as a DEL character in a string. Parsing the text
                // as JSON loses only the line numbers.
                return match serde_json::from_str(source.text) {
                    Ok(value) if dialect == Dialect::Kubectl => {
                        Ok(vec![ParsedValue { value, source_map: SourceMap::default() }])
                    }
                    _ => Err(error_at(path, source.lines_before + line, explain(&error, source.text, line as usize))),
                };
            }
        };
    let split = |document: Spanned<YamlNode>| {
        let place = document.referenced;
        source.split(document, place)
    };
    Ok(documents.into_iter().map(split).filter(|document| !document.value.is_null()).collect())
}

fn error_at(path: &Path, line: u64, cause: impl Display) -> Error {
    Error::input(format!("{}:{line}: {cause}", path.display()))
}

/// Renders the parser's message, and adds the likely cause if the message does not name it.
fn explain(error: &serde_saphyr::Error, text: &str, line: usize) -> String {
    let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    if text.contains('\0') {
        return format!("{cause}; the file contains NUL bytes, which YAML does not allow; save it as UTF-8");
    }
    if let Some(index) = text.lines().take(line).position(|line| line.contains('\u{a0}')) {
        return format!("{cause}; line {} has a no-break space, which YAML does not treat as a space", index + 1);
    }
    if text.lines().nth(line.saturating_sub(1)).is_some_and(|line| line.contains("${")) {
        return format!(r#"{cause}; inside {{...}} or [...], write "${{name}}" in quotes"#);
    }
    cause
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::latin_1(b"a: b\nc: caf\xe9\n", ":2: the file is not valid UTF-8")]
    #[case::truncated_utf16(b"\xff\xfea\0:", "the file is not valid UTF-16LE")]
    #[case::utf16_le_without_bom(b"a\0:\0 \0b\0\n\0", "NUL bytes")]
    #[case::utf16_be_without_bom(b"\0a\0:\0 \0b\0\n", "NUL bytes")]
    fn a_file_that_is_not_valid_text_is_rejected_with_advice(#[case] bytes: &[u8], #[case] cause: &str) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), bytes).unwrap();
        let message = documents(file.path(), Dialect::Strict).map(drop).unwrap_err().to_string();
        assert!(message.contains(cause) && message.ends_with("save it as UTF-8"), "{message}");
    }
}
