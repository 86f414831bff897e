//! A scenario that a search has made, and its file.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use crate::embedded;
use crate::error::{Context, Result};
use crate::json::text;

/// Stands before a number such as `1.10` until it is written out, so that it keeps its spelling.
const AS_TYPED: &str = "hubspoke-as-typed-";

pub struct Derived {
    pub file: Value,
    /// For each step, its index in the user's scenario.
    pub origins: Vec<Option<usize>>,
}

impl Derived {
    /// `comment` goes on top. The file finds the user's from where it is, so that the two can move together.
    pub fn write(&self, path: &Path, comment: &str) -> Result<()> {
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
        let yaml = serde_saphyr::to_string(&file).environment(cannot())?.replace(AS_TYPED, "");
        let comment: String = comment.lines().map(|line| format!("# {line}\n")).collect();
        std::fs::write(path, comment + &yaml).environment(cannot())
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
