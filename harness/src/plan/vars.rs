//! `${name}` in values. It is replaced after parsing, so a value can never change the structure around it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::wanted::{Origin, Wanted};
use crate::error::{Result, unknown};
use crate::json::as_text;
use crate::spec::Located;
use crate::spec::spelling::Spelled;

const IMAGE_PREFIX: &str = "images.";

#[derive(Clone, Debug, Default)]
pub struct Vars {
    pub values: Map<String, Value>,
    /// The values that a param may take, for those that list them.
    pub allowed: IndexMap<String, Vec<Value>>,
    /// How the values were typed.
    pub(super) spellings: IndexMap<String, Spelled>,
    /// Params whose value is a stand-in, because only the run will know it.
    pub(super) pending: BTreeSet<String>,
    /// An image's key in the plan to the reference that pods use.
    pub images: BTreeMap<String, String>,
    /// What a stack calls an image to its key.
    pub(super) image_keys: BTreeMap<String, String>,
    pub(super) other_side: Option<Arc<Side>>,
}

/// The steps that an import takes from the second cluster's stack, and what they see.
#[derive(Debug)]
pub(super) struct Side {
    pub steps: Located,
    pub vars: Vars,
    /// The values that the first side began with. Whatever differs from them was saved since, and is seen here too.
    pub first_values: Map<String, Value>,
}

enum Piece<'a> {
    Text(&'a str),
    Name(&'a str),
}

fn pieces(mut text: &str) -> Result<Vec<Piece<'_>>, String> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            pieces.extend([Piece::Text(before), Piece::Text("${")]);
            text = after;
        } else {
            let (name, rest) = after.split_once('}').ok_or("`${` is never closed; write `$${` for a literal one")?;
            pieces.extend([Piece::Text(before), Piece::Name(name)]);
            text = rest;
        }
    }
    pieces.push(Piece::Text(text));
    pieces.retain(|piece| !matches!(piece, Piece::Text("")));
    Ok(pieces)
}

/// One expansion, which notes the images that it came across.
pub struct Expander<'a> {
    vars: &'a Vars,
    pub images: BTreeSet<String>,
    met_pending: bool,
}

impl Vars {
    pub fn expander(&self) -> Expander<'_> {
        Expander { vars: self, images: BTreeSet::new(), met_pending: false }
    }

    pub fn insert(&mut self, name: &str, value: Spelled) {
        self.values.insert(name.into(), value.value.clone());
        self.spellings.insert(name.into(), value);
    }

    /// Takes each key of `params` as it stands in its file.
    pub(super) fn insert_all(&mut self, params: &Located) {
        for name in params.keys() {
            self.insert(&name, params.at(&name).spelled());
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<Spelled> {
        let value = self.values.get(name)?;
        // A `save` or a counter may have replaced the value since it was typed.
        let typed = self.spellings.get(name).filter(|typed| typed.value == *value);
        Some(typed.cloned().unwrap_or_else(|| Spelled::plain(value.clone())))
    }

    /// Takes the params of `other` that it lacks.
    pub(super) fn fill_from(&mut self, other: &Self) {
        for (name, value) in &other.spellings {
            if !self.values.contains_key(name) {
                self.insert(name, value.clone());
            }
        }
    }

    /// What the step at `source` sees.
    pub fn seen_from(&self, source: &Located) -> Cow<'_, Self> {
        let Some(side) = self.other_side.as_ref().filter(|side| source.is_inside(&side.steps)) else {
            return Cow::Borrowed(self);
        };
        let mut vars = side.vars.clone();
        for (name, value) in &self.values {
            if side.first_values.get(name) != Some(value) {
                vars.values.insert(name.clone(), value.clone());
            }
        }
        vars.pending.extend(self.pending.iter().cloned());
        Cow::Owned(vars)
    }

    /// Whether `source` depends on a value that only the run will know.
    pub(super) fn is_pending(&self, source: &Located) -> bool {
        let mut expander = self.expander();
        expander.expand(source).is_ok() && expander.met_pending
    }
}

impl Expander<'_> {
    fn lookup(&mut self, name: &str) -> Result<Spelled, String> {
        let Some(image) = name.strip_prefix(IMAGE_PREFIX) else {
            self.met_pending |= self.vars.pending.contains(name);
            let unknown = || unknown("param", name, self.vars.values.keys()) + " (write `$${` for a literal `${`)";
            return self.vars.get(name).ok_or_else(unknown);
        };
        let key = self.vars.image_keys.get(image).map_or(image, String::as_str);
        let reference = self.vars.images.get(key).ok_or_else(|| unknown("image", image, self.vars.images.keys()))?;
        self.images.insert(key.into());
        Ok(Spelled::plain(reference.as_str().into()))
    }

    fn text(&mut self, text: &str, wanted: Wanted) -> Result<Value, String> {
        let pieces = pieces(text)?;
        if let [Piece::Name(name)] = pieces[..] {
            return self.lookup(name).map(|param| wanted.shape(&param.value, &param.written, Origin::Param));
        }
        let piece = |piece: Piece| match piece {
            Piece::Text(text) => Ok(text.to_owned()),
            Piece::Name(name) => self.lookup(name).map(|param| param.text()),
        };
        pieces.into_iter().map(piece).collect::<Result<String, _>>().map(Value::String)
    }

    /// Expands the body of a verb, or a check.
    pub fn expand(&mut self, source: &Located) -> Result<Value> {
        self.expand_as(source, Wanted::Step)
    }

    pub fn expand_as(&mut self, source: &Located, wanted: Wanted) -> Result<Value> {
        self.value(source.value(), wanted, &|| source.clone())
    }

    /// Expands values that become params in their turn, and so keep both type and spelling.
    pub fn expand_spelled(&mut self, source: &Located) -> Result<Spelled> {
        Ok(Spelled { value: self.expand_as(source, Wanted::Typed)?, written: self.expand_as(source, Wanted::Written)? })
    }

    /// `place` is lazy because only an error or a number needs it.
    fn value(&mut self, value: &Value, wanted: Wanted, place: &dyn Fn() -> Located) -> Result<Value> {
        match value {
            Value::String(text) => self.text(text, wanted).map_err(|cause| place().error(cause)),
            Value::Array(items) => {
                items.iter().enumerate().map(|(index, item)| self.value(item, wanted, &|| place().at(index))).collect()
            }
            Value::Object(fields) => (fields.iter())
                .map(|(key, field)| {
                    let name = self.text(key, Wanted::Text).map_err(|cause| place().at(key).error(cause))?;
                    Ok((as_text(&name), self.value(field, wanted.under(fields, key), &|| place().at(key))?))
                })
                .collect(),
            Value::Number(_) => Ok(wanted.shape(value, &place().spelled().written, Origin::Literal)),
            Value::Bool(_) | Value::Null => Ok(value.clone()),
        }
    }

    /// Replaces only `${images.NAME}`, for files that are not ours to interpret.
    pub fn images_only(&mut self, text: &str) -> Result<String, String> {
        let opening = format!("${{{IMAGE_PREFIX}");
        let mut parts = text.split(&opening);
        let mut result = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (name, rest) = part.split_once('}').ok_or("`${images.` is never closed")?;
            result += &self.lookup(&format!("{IMAGE_PREFIX}{name}"))?.text();
            result += rest;
        }
        Ok(result)
    }

    /// Expands a script for `sh -c`. Values travel in the environment, where the shell never reads them as code.
    pub fn shell_script(&mut self, script: &str, env: &mut Map<String, Value>) -> Result<String, String> {
        let (mut result, mut quote, mut escaped) = (String::new(), None, false);
        for piece in pieces(script)? {
            match piece {
                Piece::Text(text) => {
                    for character in text.chars() {
                        match (character, quote) {
                            _ if std::mem::take(&mut escaped) => {}
                            ('\\', None | Some('"')) => escaped = true,
                            ('\'' | '"', None) => quote = Some(character),
                            (_, Some(open)) if character == open => quote = None,
                            _ => {}
                        }
                    }
                    result += text;
                }
                Piece::Name(name) => {
                    let value = self.lookup(name)?.text();
                    // These read the same in any quoting, a here-document's included.
                    if !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@,+".contains(c)) {
                        result += &value;
                        continue;
                    }
                    let variable = format!("HUBSPOKE_VALUE_{}", env.len());
                    result += &match quote {
                        None => format!(r#""${{{variable}}}""#),
                        Some('"') => format!("${{{variable}}}"),
                        Some(_) => format!(r#"'"${{{variable}}}"'"#),
                    };
                    env.insert(variable, value.into());
                }
            }
        }
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;
    use serde_json::json;

    const HOSTILE: &str = "a b'\"; $(echo run) `echo run` ${n}\n- x: y";

    fn vars() -> Vars {
        Vars { values: json!({"n": 3, "text": HOSTILE}).as_object().unwrap().clone(), ..Default::default() }
    }

    #[rstest]
    #[case("${n}", json!(3))]
    #[case("x-${n}", json!("x-3"))]
    #[case("$${n} $n", json!("${n} $n"))]
    #[case("${text}", json!(HOSTILE))]
    fn expands_once_and_keeps_the_type(#[case] text: &str, #[case] expected: Value) {
        assert_eq!(vars().expander().text(text, Wanted::Typed), Ok(expected));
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
