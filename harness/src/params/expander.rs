//! Replaces `${name}` in values. This happens after parsing, so a param can never change the YAML structure around it.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::ImageKey;
use super::expected_type::{ExpectedType, ValueOrigin};
use super::vars::{RuntimeValue, Vars};
use crate::error::{Result, UnknownName};
use crate::json::as_text;
use crate::spec::Located;
use crate::spec::spelling::Spelled;

const IMAGE_PREFIX: &str = "images.";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ExpandError {
    #[error("`${{` is never closed; write `$${{` for a literal one")]
    Unclosed,
    #[error("`${{images.` is never closed")]
    UnclosedImage,
    #[error("{0} (write `$${{` for a literal `${{`)")]
    UnknownParam(#[source] UnknownName),
    #[error(transparent)]
    UnknownImage(UnknownName),
    #[error("`{0}` is not a valid tag of an image: use up to 100 letters, digits, `-`, `_` and `.`")]
    InvalidTag(String),
}

/// A part of a string: literal text, or the name inside a `${...}`.
enum Segment<'a> {
    Text(&'a str),
    Name(&'a str),
}

fn segments(mut text: &str) -> Result<Vec<Segment<'_>>, ExpandError> {
    let mut segments = Vec::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            segments.extend([Segment::Text(before), Segment::Text("${")]);
            text = after;
        } else {
            let (name, rest) = split_at_closing_brace(after).ok_or(ExpandError::Unclosed)?;
            segments.extend([Segment::Text(before), Segment::Name(name)]);
            text = rest;
        }
    }
    segments.push(Segment::Text(text));
    segments.retain(|segment| !matches!(segment, Segment::Text("")));
    Ok(segments)
}

/// Splits the `text` after a `${` at the matching `}`. Braces nest only in an image, whose tag may be a `${name}`.
fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    for (index, character) in text.char_indices() {
        match character {
            '{' if text.starts_with(IMAGE_PREFIX) => depth += 1,
            '}' if depth == 0 => return Some((&text[..index], &text[index + 1..])),
            '}' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Expands one step, or a part of one, and records the runtime values that it uses.
pub struct Expander<'a> {
    vars: &'a Vars,
    /// The cluster of the step or check that is being expanded. `${images.NAME}` can differ by cluster.
    cluster: Option<String>,
    pub runtime_values: BTreeSet<RuntimeValue>,
}

impl<'a> Expander<'a> {
    pub(super) fn new(vars: &'a Vars) -> Self {
        Self { vars, cluster: None, runtime_values: BTreeSet::new() }
    }

    /// Looks up images for the cluster of the step that has this `body`.
    pub fn for_step(mut self, body: &Located) -> Self {
        self.set_cluster_from(body.value());
        self
    }

    /// An error in `cluster` is ignored here, because it is reported when that key is expanded.
    fn set_cluster_from(&mut self, step_or_check: &Value) {
        if let Some(Ok(cluster)) = step_or_check["cluster"].as_str().map(|text| self.text(text, ExpectedType::Text)) {
            self.cluster = Some(as_text(&cluster));
        }
    }

    fn lookup(&mut self, name: &str) -> Result<Spelled, ExpandError> {
        if let Some(image) = name.strip_prefix(IMAGE_PREFIX) {
            return self.lookup_image(image);
        }
        self.runtime_values.extend(self.vars.runtime_value(name));
        let unknown = || ExpandError::UnknownParam(UnknownName::new("param", name, self.vars.names()));
        self.vars.get(name).ok_or_else(unknown)
    }

    fn lookup_image(&mut self, name: &str) -> Result<Spelled, ExpandError> {
        let name = as_text(&self.text(name, ExpectedType::Text)?);
        let key = self.image_key(ImageKey::parse(&name))?;
        let reference = self.vars.images.get(&key).unwrap_or(&key).clone();
        self.runtime_values.insert(RuntimeValue::Image(key));
        Ok(Spelled::plain(reference.into()))
    }

    fn image_key(&self, written: ImageKey) -> Result<String, ExpandError> {
        if !written.has_valid_tag() {
            return Err(ExpandError::InvalidTag(written.tag.unwrap_or_default().into()));
        }
        let name = written.untagged();
        let declared = self.vars.image_keys.get(&name).unwrap_or(&name);
        if !self.vars.declared_images.contains(declared) {
            return Err(ExpandError::UnknownImage(UnknownName::new("image", &name, self.vars.declared_images.iter())));
        }
        let key = ImageKey { tag: written.tag, ..ImageKey::parse(declared) };
        let on_cluster = ImageKey { cluster: key.cluster.or(self.cluster.as_deref()), ..key };
        // An `--image CLUSTER/NAME` gives that cluster its own key. If the cluster's stack has its own image of this
        // name, the flag means the stack's image instead.
        let has_own_flag = self.vars.flagged_images.contains(&on_cluster.to_string())
            && !self.vars.declared_images.contains(&on_cluster.untagged());
        Ok(if has_own_flag { on_cluster } else { key }.to_string())
    }

    fn text(&mut self, text: &str, expected: ExpectedType) -> Result<Value, ExpandError> {
        let segments = segments(text)?;
        if let [Segment::Name(name)] = segments[..] {
            let param = self.lookup(name)?;
            return Ok(expected.convert(&param.value, &param.written, ValueOrigin::Param));
        }
        let mut joined = String::new();
        for segment in segments {
            match segment {
                Segment::Text(text) => joined += text,
                Segment::Name(name) => joined += &self.lookup(name)?.text(),
            }
        }
        Ok(joined.into())
    }

    /// Expands the body of a verb. The key `except` is left out, for a verb that expands that key in its own way.
    pub fn body(&mut self, body: &Located, except: Option<&str>) -> Result<Value> {
        let Some(written) = body.value().as_object() else {
            // The body of a fault is one or more cluster names. For any other verb, this is a `${name}` whose value is
            // the whole body.
            let names_clusters = body.value().is_array() || body.value().is_number();
            return self.expand_as(body, if names_clusters { ExpectedType::Text } else { ExpectedType::Step });
        };
        self.set_cluster_from(body.value());
        let mut fields = Map::new();
        for key in written.keys().filter(|key| Some(key.as_str()) != except) {
            fields.insert(key.clone(), self.expand_as(&body.at(key), ExpectedType::Step.under(written, key))?);
        }
        Ok(fields.into())
    }

    /// Expands a part of a step, such as a check.
    pub fn expand(&mut self, source: &Located) -> Result<Value> {
        self.expand_as(source, ExpectedType::Step)
    }

    pub fn expand_as(&mut self, source: &Located, expected: ExpectedType) -> Result<Value> {
        self.value(source.value(), expected, &|| source.clone())
    }

    /// Expands values that become params themselves, and so have to keep both their type and their spelling.
    pub fn expand_spelled(&mut self, source: &Located) -> Result<Spelled> {
        Ok(Spelled {
            value: self.expand_as(source, ExpectedType::Typed)?,
            written: self.expand_as(source, ExpectedType::Written)?,
        })
    }

    /// `place` is computed lazily, because only an error or a number needs it.
    fn value(&mut self, value: &Value, expected: ExpectedType, place: &dyn Fn() -> Located) -> Result<Value> {
        match value {
            Value::String(text) => self.text(text, expected).map_err(|cause| place().error(cause)),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| self.value(item, expected, &|| place().at(index)))
                .collect(),
            Value::Object(fields) => {
                let outer_cluster = self.cluster.clone();
                if expected == ExpectedType::Step {
                    self.set_cluster_from(value);
                }
                let mut expanded = Map::new();
                for (key, field) in fields {
                    let name = self.text(key, ExpectedType::Text).map_err(|cause| place().at(key).error(cause))?;
                    expanded
                        .insert(as_text(&name), self.value(field, expected.under(fields, key), &|| place().at(key))?);
                }
                self.cluster = outer_cluster;
                Ok(expanded.into())
            }
            Value::Number(_) => Ok(expected.convert(value, &place().spelled().written, ValueOrigin::Literal)),
            Value::Bool(_) | Value::Null => Ok(value.clone()),
        }
    }

    /// Replaces only `${images.NAME}`, for files in which any other `${...}` is meant for another program.
    pub fn images_only(&mut self, text: &str) -> Result<String, ExpandError> {
        let opening = format!("${{{IMAGE_PREFIX}");
        let mut parts = text.split(&opening);
        let mut result = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (name, rest) = part.split_once('}').ok_or(ExpandError::UnclosedImage)?;
            result += &self.lookup(&format!("{IMAGE_PREFIX}{name}"))?.text();
            result += rest;
        }
        Ok(result)
    }

    /// Expands a script for `sh -c`. Values are passed as variables in `env`, so the shell never runs them as code.
    pub fn shell_script(&mut self, script: &str, env: &mut Map<String, Value>) -> Result<String, ExpandError> {
        let mut result = String::new();
        let mut quoting = ShellQuoting::default();
        for segment in segments(script)? {
            match segment {
                Segment::Text(text) => {
                    quoting.read(text);
                    result += text;
                }
                Segment::Name(name) => {
                    let value = self.lookup(name)?.text();
                    if needs_no_quoting(&value) {
                        result += &value;
                    } else {
                        let variable = format!("HUBSPOKE_VALUE_{}", env.len());
                        result += &quoting.reference_to(&variable);
                        env.insert(variable, value.into());
                    }
                }
            }
        }
        Ok(result)
    }
}

/// Whether a shell reads `value` literally everywhere: unquoted, in either kind of quotes, and in a here-document.
fn needs_no_quoting(value: &str) -> bool {
    !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@,+".contains(c))
}

/// The quoting state of a shell after it has read a part of a script.
#[derive(Default)]
struct ShellQuoting {
    open_quote: Option<char>,
    is_escaped: bool,
}

impl ShellQuoting {
    fn read(&mut self, text: &str) {
        for character in text.chars() {
            if self.is_escaped {
                self.is_escaped = false;
            } else if character == '\\' && self.open_quote != Some('\'') {
                self.is_escaped = true;
            } else if self.open_quote == Some(character) {
                self.open_quote = None;
            } else if self.open_quote.is_none() && matches!(character, '\'' | '"') {
                self.open_quote = Some(character);
            }
        }
    }

    /// The shell syntax that expands `variable` to a single word at this point of the script.
    fn reference_to(&self, variable: &str) -> String {
        match self.open_quote {
            None => format!(r#""${{{variable}}}""#),
            Some('"') => format!("${{{variable}}}"),
            Some(_) => format!(r#"'"${{{variable}}}"'"#),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;
    use serde_json::json;

    const HOSTILE: &str = "a b'\"; $(echo run) `echo run` ${n}\n- x: y";

    fn vars() -> Vars {
        let mut vars = Vars::default();
        vars.insert("n", Spelled::plain(3.into()));
        vars.insert("text", Spelled::plain(HOSTILE.into()));
        vars
    }

    #[rstest]
    #[case("${n}", json!(3))]
    #[case("x-${n}", json!("x-3"))]
    #[case("$${n} $n", json!("${n} $n"))]
    #[case("${text}", json!(HOSTILE))]
    fn expands_once_and_keeps_the_type(#[case] text: &str, #[case] expected: Value) {
        assert_eq!(vars().expander().text(text, ExpectedType::Typed), Ok(expected));
    }

    #[rstest]
    #[case("printf %s ${text}")]
    #[case("printf %s \"${text}\"")]
    #[case("printf %s '${text}'")]
    #[case(": \\' \"'\"; printf %s ${text}")]
    fn a_value_stays_text_in_a_shell(#[case] script: &str) {
        let mut env = Map::new();
        let script = vars().expander().shell_script(script, &mut env).unwrap();
        let env = env.iter().map(|(name, value)| (name, as_text(value)));
        let output = std::process::Command::new("sh").args(["-c", &script]).envs(env).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), HOSTILE);
    }
}
