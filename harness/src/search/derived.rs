//! A scenario that a search has made, and its file.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::secrets::with_references;
use crate::embedded;
use crate::error::{Context, Result};
use crate::events::Redactor;
use crate::json::text;
use crate::spec::{Located, Scenario};

/// Stands before a number such as `1.10` until it is written out, so that it keeps its spelling.
const AS_TYPED: &str = "hubspoke-as-typed-";

pub struct Derived {
    pub file: Value,
    /// For each step, its index in the user's scenario.
    pub origins: Vec<Option<usize>>,
}

impl Derived {
    /// The scenario as it would be at `path`. It has its secrets, so it is not written anywhere.
    pub fn read_as(&self, path: &Path) -> Result<Scenario> {
        Scenario::from_source(Located::parse(&self.to_yaml(path)?, path)?)
    }

    /// `comment` goes on top. The file takes its secrets from the scenario `original`.
    pub fn write(&self, path: &Path, comment: &str, original: &Located, redactor: &Redactor) -> Result<()> {
        let mut file = with_references(&self.file, original, redactor);
        file["beside"] = self.file["beside"].clone();
        let yaml = Self { file, origins: Vec::new() }.to_yaml(path)?;
        let comment: String = comment.lines().map(|line| format!("# {line}\n")).collect();
        std::fs::write(path, comment + &yaml).environment(format!("cannot write {}", path.display()))
    }

    /// The file finds the user's from where it is, so that the two can move together.
    fn to_yaml(&self, path: &Path) -> Result<String> {
        let cannot = || format!("cannot write {}", path.display());
        let dir = path.parent().unwrap_or(Path::new("."));
        std::fs::create_dir_all(dir).environment(cannot())?;
        let mut file = self.file.clone();
        let anchor = Path::new(text(&self.file["beside"]));
        file["beside"] = if anchor.starts_with(embedded::root()?) {
            anchor.file_stem().unwrap_or_default().to_string_lossy().into()
        } else {
            let (from, to) = (dir.canonicalize().environment(cannot())?, canonical_dir(anchor).environment(cannot())?);
            way_between(&from, &to).to_string_lossy().into()
        };
        Ok(serde_saphyr::to_string(&file).environment(cannot())?.replace(AS_TYPED, ""))
    }
}

/// The file itself may be a link, and its paths start where the link is.
fn canonical_dir(file: &Path) -> std::io::Result<PathBuf> {
    let file = std::path::absolute(file)?;
    Ok(file.parent().unwrap_or(&file).canonicalize()?.join(file.file_name().unwrap_or_default()))
}

fn way_between(dir: &Path, file: &Path) -> PathBuf {
    let shared = dir.components().zip(file.components()).take_while(|(one, other)| one == other).count();
    let up = dir.components().skip(shared).map(|_| Component::ParentDir);
    let way: PathBuf = up.chain(file.components().skip(shared)).collect();
    if way.components().count() == 1 { Path::new(".").join(way) } else { way }
}

/// `value`, with each number that is text in `written` marked for [`Derived::write`].
pub fn with_spellings(value: &Value, written: &Value) -> Value {
    match (value, written) {
        (Value::Array(items), _) => {
            items.iter().enumerate().map(|(at, item)| with_spellings(item, &written[at])).collect()
        }
        (Value::Object(fields), _) => {
            fields.iter().map(|(key, field)| (key.clone(), with_spellings(field, &written[key]))).collect()
        }
        (Value::Number(_), Value::String(spelling)) => format!("{AS_TYPED}{spelling}").into(),
        _ => value.clone(),
    }
}
