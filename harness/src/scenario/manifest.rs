//! The objects that a step sends.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::vars::Expander;
use super::wanted::Wanted;
use super::{Action, Apply, Located, Partial, Upload};
use crate::docker::archive::append;
use crate::error::{Context, Error, Result};

/// The API server's limit for a ConfigMap.
const MAX_UPLOAD: usize = 1 << 20;
const MAX_UPLOAD_DEPTH: usize = 16;

pub fn objects_of(action: &Action, body: &Located, expander: &mut Expander) -> Result<Vec<Partial>> {
    match action {
        Action::Apply(apply) => applied(apply, body, expander),
        Action::Upload(upload) => {
            Ok(vec![pack(upload, body.dir(), expander).map_err(|error| error.within(body.place()))?])
        }
        _ => Ok(Vec::new()),
    }
}

fn applied(apply: &Apply, body: &Located, expander: &mut Expander) -> Result<Vec<Partial>> {
    // Empty means none, so that a param can choose.
    let namespace = apply.namespace.as_deref().filter(|namespace| !namespace.is_empty());
    match (&apply.manifest, &apply.file) {
        (Some(object), None) => Ok(vec![named(object.clone(), namespace, &body.at("manifest"))?]),
        (None, Some(file)) => {
            let objects = read(&body.dir().join(file), namespace, apply.expand.then_some(expander));
            objects.map_err(|error| error.within(body.at("file").place()))
        }
        _ => Err(body.error("`apply` needs exactly one of `file` and `manifest`")),
    }
}

fn named(mut object: Partial, namespace: Option<&str>, source: &Located) -> Result<Partial> {
    if object.name().is_none() && !object.0["metadata"]["generateName"].is_string() {
        return Err(source.error(format!("this {} needs `metadata.name`", object.kind())));
    }
    if let Some(namespace) = namespace {
        if object.namespace().is_some_and(|own| own != namespace) {
            let cause = format!("{object} is not in the step's namespace, {namespace}; remove one of the two");
            return Err(source.at("metadata").at("namespace").error(cause));
        }
        object.0["metadata"]["namespace"] = namespace.into();
    }
    Ok(object)
}

fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let listing = std::fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listing.input(format!("cannot read {}", dir.display()))?;
    paths.sort();
    Ok(paths)
}

fn read(path: &Path, namespace: Option<&str>, mut expander: Option<&mut Expander>) -> Result<Vec<Partial>> {
    let is_manifest =
        |file: &PathBuf| file.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json");
    let files =
        if path.is_dir() { entries(path)?.into_iter().filter(is_manifest).collect() } else { vec![path.into()] };
    let mut objects = Vec::new();
    for file in files {
        for document in Located::read_all(&file)? {
            let is_list = document.value()["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
                && document.value()["items"].is_array();
            for source in if is_list { document.at("items").elements() } else { vec![document] } {
                let value = expander.as_mut().map_or_else(
                    || Ok(source.value().clone()),
                    |expander| expander.expand_as(&source, Wanted::OBJECT),
                )?;
                objects.push(named(source.decode(value)?, namespace, &source)?);
            }
        }
    }
    if objects.is_empty() {
        return Err(Error::Input(format!("{} holds no objects", path.display())));
    }
    Ok(objects)
}

/// Each directory keeps its own name in the archive.
fn pack(upload: &Upload, base: &Path, expander: &mut Expander) -> Result<Partial> {
    let mut pending: Vec<(PathBuf, PathBuf)> = Vec::new();
    for dir in &upload.dirs {
        let dir = base.join(dir).canonicalize().input(format!("cannot read {}", base.join(dir).display()))?;
        let name = PathBuf::from(dir.file_name().unwrap_or_default());
        if pending.iter().any(|(_, taken)| *taken == name) {
            return Err(Error::Input(format!("two of the directories are named {}", name.display())));
        }
        pending.push((dir, name));
    }
    let too_large = || Error::Input("the directories pass a ConfigMap's limit of 1 MiB, even compressed".into());
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default()));
    while let Some((path, name)) = pending.pop() {
        if name.components().count() > MAX_UPLOAD_DEPTH {
            return Err(Error::Input(format!("{} is nested too deeply; is it a link to its parent?", path.display())));
        }
        if path.is_dir() {
            pending.extend(
                entries(&path)?
                    .into_iter()
                    .map(|entry| (entry.clone(), name.join(entry.file_name().unwrap_or_default()))),
            );
            continue;
        }
        let content = match super::reader::read_text(&path) {
            Ok(text) => expander
                .images_only(&text)
                .map_err(|cause| Error::Input(format!("{}: {cause}", path.display())))?
                .into(),
            Err(_) => std::fs::read(&path).input(format!("cannot read {}", path.display()))?,
        };
        append(&mut archive, &name.to_string_lossy(), 0o644, &content).input(path.display())?;
        if archive.get_ref().get_ref().len() > MAX_UPLOAD {
            return Err(too_large());
        }
    }
    let packed = archive.into_inner().and_then(|gzip| gzip.finish()).input("cannot pack the directories")?;
    if packed.len() > MAX_UPLOAD {
        return Err(too_large());
    }
    Ok(Partial(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": upload.config_map, "namespace": upload.namespace},
        "binaryData": {"files.tar.gz": BASE64_STANDARD.encode(packed)},
    })))
}
