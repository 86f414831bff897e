//! Finds the secrets in a Kubernetes object by their location, such as a Secret's data or the value of a `--password`
//! flag.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::{Map, Value};

use super::names::{is_credential, is_identifier, is_plain_word, looks_random, regex};
use super::patterns;
use crate::json::{as_text, text};

/// Parsing a larger file as YAML is slow and finds little. Such a file is still scanned line by line.
const MAX_PARSED_BYTES: usize = 64 << 10;

/// Matches a `name = value` line in an INI, properties, XML or shell file.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"^\s*(?:export +)?<?(?<name>[A-Za-z0-9_.-]+)(?:\s*[=:>]\s*|\s+)["']?(?<value>.*?)["']?(?:</.*)?\s*$"#)
});

/// Matches a login in a `.netrc` or `.pgpass` file. The group that matches is the password.
static LOGIN: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)\bpassword +(\S+)|^[^:\s]+:(?:[0-9]+|\*):[^:\s]+:[^:\s]+:(\S+)"));

pub fn is_secret_data(object: &Map<String, Value>, key: &str) -> bool {
    (key == "data" || key == "stringData") && object.get("kind").is_some_and(|kind| kind == "Secret")
}

/// Whether the string under `key` is a credential. In a container's `env` entry, the sibling field `name` decides.
pub fn holds_a_credential(object: &Map<String, Value>, key: &str) -> bool {
    let name = match object.get("name") {
        Some(name) if key == "value" => text(name),
        _ => key,
    };
    object[key].as_str().is_some_and(|value| is_credential(name, value))
}

/// Whether the argument at `index` is a credential, judging by the flag before it.
pub fn follows_a_credential_flag(arguments: &[Value], index: usize) -> bool {
    let (Some(before), Some(value)) = (index.checked_sub(1), arguments[index].as_str()) else { return false };
    let flag = text(&arguments[before]);
    if flag == "-u" || flag == "--user" {
        return value.split_once(':').is_some_and(|(_, password)| password.parse::<u32>().is_err());
    }
    flag.starts_with('-') && !flag.contains('=') && !value.starts_with('-') && is_credential(flag, value)
}

/// Parses a string that holds an object as JSON, such as kubectl's last-applied-configuration annotation.
pub fn embedded_object(text: &str) -> Option<Value> {
    if !text.starts_with('{') || !text.contains("\"kind\"") {
        return None;
    }
    serde_json::from_str(text).ok()
}

/// Collects the secret values found in objects and files.
#[derive(Default)]
pub struct SecretCollector(pub Vec<Vec<u8>>);

impl SecretCollector {
    /// Collects the secrets in `value`, at any depth.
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
                for (name, entry) in field.as_object().into_iter().flatten() {
                    let written = as_text(entry);
                    let decoded = if key == "data" { BASE64_STANDARD.decode(&written).ok() } else { None };
                    self.secret_entry(name, decoded.unwrap_or_else(|| written.into()));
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
        // Treat the whole string as one `name=value` argument, whose value may contain any character.
        if let Some((name, value)) = text.split_once('=')
            && !name.contains(char::is_whitespace)
            && is_credential(name, value)
        {
            self.credential(value);
        }
        for found in patterns::find(text).into_iter().filter(|found| !found.may_be_prose) {
            let value = &text[found.range];
            self.credential(value);
            // An unquoted match may include the next query parameter or a closing bracket, so also add the part before
            // it.
            self.credential(value.split(['&', ';', '}', ']', ')']).next().unwrap_or_default());
            self.credential(&percent_encoding::percent_decode_str(value).decode_utf8_lossy());
        }
    }

    fn credential(&mut self, value: &str) {
        self.0.push(value.into());
        self.0.extend(patterns::basic_password(value).map(Into::into));
    }

    /// Collects one entry of a Secret's data, unless it is a certificate or a plain identifier.
    pub fn secret_entry(&mut self, name: &str, content: Vec<u8>) {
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

    /// Collects the individual values in a config file, because a program may log them one by one.
    fn file(&mut self, content: &str) {
        self.text(content);
        if content.len() <= MAX_PARSED_BYTES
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
