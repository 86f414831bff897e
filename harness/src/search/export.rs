//! Writes a generated scenario to a YAML file for the user, with references in place of its secrets.

use std::path::Path;

use serde_json::{Value, json};

use crate::error::{Context, Result};
use crate::events::Redactor;
use crate::plan::ScenarioDocument;
use crate::spec::{FROM_BESIDE, Located, YamlValue};

/// Writes `document` to `path`, below `comment`. The file reads its secrets from the scenario `original`.
pub fn write(
    document: &ScenarioDocument,
    path: &Path,
    comment: &str,
    original: &Located,
    redactor: &Redactor,
) -> Result<()> {
    let (dir, cannot_write) = (path.parent().unwrap_or(Path::new(".")), format!("cannot write {}", path.display()));
    std::fs::create_dir_all(dir).environment(&cannot_write)?;
    let yaml = document.to_yaml(dir, |file| {
        let mut redacted = file.to_spelled().written;
        redactor.value(&mut redacted);
        replace_secrets(file, &redacted, original);
    })?;
    let comment: String = comment.lines().map(|line| format!("# {line}\n")).collect();
    std::fs::write(path, comment + &yaml).environment(cannot_write)
}

/// Replaces each string or number that differs in `redacted` with a reference to the same value in `original`. If
/// there is none, the redacted text is written.
fn replace_secrets(value: &mut YamlValue, redacted: &Value, original: &Located) {
    match (&mut *value, redacted) {
        (YamlValue::List(items), Value::Array(redacted)) => {
            items.iter_mut().zip(redacted).for_each(|(item, redacted)| replace_secrets(item, redacted, original));
        }
        (YamlValue::Map(fields), Value::Object(_)) => {
            fields.iter_mut().for_each(|(key, field)| replace_secrets(field, &redacted[key], original));
        }
        (scalar @ (YamlValue::Text(_) | YamlValue::Number { .. }), _) if *redacted != scalar.to_spelled().written => {
            let reference = pointer_to(scalar, original).map(|pointer| json!({FROM_BESIDE: pointer}));
            *value = reference.unwrap_or_else(|| redacted.clone()).into();
        }
        // Other values stay as they are, such as the null of a Secret's key that has no value.
        _ => {}
    }
}

fn pointer_to(scalar: &YamlValue, source: &Located) -> Option<String> {
    if (source.value().is_string() || source.value().is_number()) && YamlValue::from(source) == *scalar {
        return Some(source.pointer().into());
    }
    source.parts().iter().find_map(|part| pointer_to(scalar, part))
}
