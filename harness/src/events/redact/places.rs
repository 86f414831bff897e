//! Finds the secrets in an object by where they stand.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::{Map, Value};

use super::names::{is_credential, is_identifier, is_plain_word, looks_random, regex};
use super::shapes;
use crate::json::{as_text, text};

/// Reading a larger file as YAML costs more than it finds. Its lines are still read.
const LARGEST_PARSED: usize = 64 << 10;

/// A line of an INI, properties, XML or shell file.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"^\s*(?:export +)?<?(?<name>[A-Za-z0-9_.-]+)(?:\s*[=:>]\s*|\s+)["']?(?<value>.*?)["']?(?:</.*)?\s*$"#)
});

/// In a `.netrc`, and in a `.pgpass`. The one group is the password.
static LOGIN: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)\bpassword +(\S+)|^[^:\s]+:(?:[0-9]+|\*):[^:\s]+:[^:\s]+:(\S+)"));

pub fn is_secret_data(object: &Map<String, Value>, key: &str) -> bool {
    (key == "data" || key == "stringData") && object.get("kind").is_some_and(|kind| kind == "Secret")
}

/// Whether the text under `key` is a credential. In an environment, its name stands beside it.
pub fn holds_a_credential(object: &Map<String, Value>, key: &str) -> bool {
    let name = match object.get("name") {
        Some(name) if key == "value" => text(name),
        _ => key,
    };
    object[key].as_str().is_some_and(|value| is_credential(name, value))
}

/// Whether the argument at `index` is a credential, by the flag before it.
pub fn follows_a_credential_flag(arguments: &[Value], index: usize) -> bool {
    let (Some(before), Some(value)) = (index.checked_sub(1), arguments[index].as_str()) else { return false };
    let flag = text(&arguments[before]);
    if flag == "-u" || flag == "--user" {
        return value.split_once(':').is_some_and(|(_, password)| password.parse::<u32>().is_err());
    }
    flag.starts_with('-') && !flag.contains('=') && !value.starts_with('-') && is_credential(flag, value)
}

/// kubectl keeps a copy of what it applied in an annotation.
pub fn embedded_object(text: &str) -> Option<Value> {
    if !text.starts_with('{') || !text.contains("\"kind\"") {
        return None;
    }
    serde_json::from_str(text).ok()
}

#[derive(Default)]
pub struct Harvest(pub Vec<Vec<u8>>);

impl Harvest {
    /// At any depth.
    pub fn value(&mut self, value: &Value) {
        match value {
            Value::Object(fields) => self.fields(fields),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    if follows_a_credential_flag(items, index) {
                        self.credential(text(item));
                        self.credential(text(item).split_once(':').unwrap_or_default().1);
                    }
                    self.value(item);
                }
            }
            Value::String(text) => match embedded_object(text) {
                Some(inner) => self.value(&inner),
                None => self.text(text),
            },
            _ => {}
        }
    }

    fn fields(&mut self, fields: &Map<String, Value>) {
        for (key, field) in fields {
            if is_secret_data(fields, key) {
                for (name, datum) in field.as_object().into_iter().flatten() {
                    let written = as_text(datum);
                    let decoded = if key == "data" { BASE64_STANDARD.decode(&written).ok() } else { None };
                    self.datum(name, decoded.unwrap_or_else(|| written.into()));
                }
            } else if key != "managedFields" {
                if holds_a_credential(fields, key) {
                    self.credential(text(field));
                }
                self.value(field);
            }
        }
    }

    fn text(&mut self, text: &str) {
        // As an argument, a value may have any characters.
        if let Some((name, value)) = text.split_once('=')
            && !name.contains(char::is_whitespace)
            && is_credential(name, value)
        {
            self.credential(value);
        }
        for found in shapes::find(text).into_iter().filter(|found| !found.may_be_prose) {
            let value = &text[found.place];
            self.credential(value);
            // A bare value runs on into a query's next parameter, or a closing bracket.
            self.credential(value.split(['&', ';', '}', ']', ')']).next().unwrap_or_default());
            self.credential(&percent_encoding::percent_decode_str(value).decode_utf8_lossy());
        }
    }

    fn credential(&mut self, value: &str) {
        self.0.push(value.into());
        self.0.extend(shapes::basic_password(value).map(Into::into));
    }

    /// One entry of a Secret.
    pub fn datum(&mut self, name: &str, content: Vec<u8>) {
        if let Ok(text) = std::str::from_utf8(&content) {
            let is_pem = text.trim_start().starts_with("-----BEGIN ");
            let is_public = is_pem && text.contains("CERTIFICATE-----") && !text.contains("PRIVATE KEY");
            if is_public || is_identifier(name, text) {
                return;
            }
            if !is_pem {
                self.file(text);
            }
        }
        self.0.push(content);
    }

    /// A program logs the values in its configuration one by one.
    fn file(&mut self, content: &str) {
        self.text(content);
        if content.len() <= LARGEST_PARSED
            && content.contains(':')
            && let Ok(parsed @ (Value::Object(_) | Value::Array(_))) = serde_saphyr::from_str(content)
        {
            self.value(&parsed);
        }
        for setting in content.lines().filter_map(|line| SETTING.captures(line)) {
            if is_credential(&setting["name"], &setting["value"]) {
                self.credential(&setting["value"]);
            }
        }
        for login in LOGIN.captures_iter(content) {
            let password = login.get(1).or(login.get(2)).map_or("", |password| password.as_str());
            if !is_plain_word(password) {
                self.credential(password);
            }
        }
        let words = content.split(|c: char| c.is_whitespace() || "\"',:;=<>@".contains(c));
        self.0.extend(words.filter(|word| looks_random(word)).map(Into::into));
    }
}
