//! Reads the text of manifests from files, from a git revision or from a kustomization.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::actions::revision::{self, ExportScope};
use crate::error::{Context, Error, Result};
use crate::spec::reader;

const KUSTOMIZATION_FILES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub struct ManifestText {
    /// What errors call it.
    pub name: PathBuf,
    pub text: String,
}

pub fn is_kustomization(dir: &Path) -> bool {
    KUSTOMIZATION_FILES.iter().any(|name| dir.join(name).is_file())
}

/// The file at `path`, or the manifests directly in that directory.
pub fn read_files(path: &Path) -> Result<Vec<ManifestText>> {
    if is_kustomization(path) {
        return Err(Error::input(format!(
            "{} is a kustomization; write `kustomization` in place of `file`",
            path.display()
        )));
    }
    let is_manifest = |file: &PathBuf| {
        !file.is_dir() && file.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json")
    };
    let files = if path.is_dir() {
        reader::entries(path)?.into_iter().filter(is_manifest).collect()
    } else {
        vec![path.into()]
    };
    files.into_iter().map(|name| Ok(ManifestText { text: reader::read_text(&name)?, name })).collect()
}

pub fn read_files_at(path: &Path, revision: &str) -> Result<Vec<ManifestText>> {
    let exported = revision::export(path, revision, ExportScope::OnlyThePath).map_err(Error::input)?;
    let mut files = read_files(&exported.path)?;
    for ManifestText { name, .. } in &mut files {
        let original = PathBuf::from_iter(path.iter().chain(name.strip_prefix(&exported.path).unwrap_or(name)));
        *name = format!("{}@{revision}", original.display()).into();
    }
    Ok(files)
}

/// Runs `kubectl kustomize`.
pub fn build_kustomization(dir: &Path, revision: Option<&str>) -> Result<ManifestText> {
    // A kustomization may name files anywhere in its repository.
    let exported = revision.map(|revision| revision::export(dir, revision, ExportScope::WholeRepository));
    let exported = exported.transpose().map_err(Error::input)?;
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["kustomize", "--"]).arg(exported.as_ref().map_or(dir, |exported| &exported.path));
    printed_by(&mut kubectl, format!("the output of kustomization {}", dir.display()))
}

/// Runs a program that prints manifests.
pub fn printed_by(command: &mut Command, name: String) -> Result<ManifestText> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().input(format!("{name} needs {program} on PATH"))?;
    if !output.status.success() {
        return Err(Error::input(format!("cannot get {name}: {}", String::from_utf8_lossy(&output.stderr).trim())));
    }
    Ok(ManifestText { text: reader::read_text_from(Path::new(&name), output.stdout.as_slice())?, name: name.into() })
}
