//! Writes image archives that a node can import, and caches them under a hash of their content.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::binary::needed_files;
use super::{Engine, Image};
use crate::error::{Context, Error, Result};
use crate::host::{self, sha256};
use crate::json::items;

/// Manifests and configurations are small; anything larger in an archive is a layer.
const MAX_METADATA: u64 = 1 << 20;
/// The name prefix of a file that is still being written.
const UNFINISHED: &str = ".hubspoke-unfinished-";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// How many digits of a hash go into an image's tag, and into the name of its file.
const TAG_DIGITS: usize = 16;
const FILE_NAME_DIGITS: usize = 32;

/// An image archive in the cache.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct ImageArchive {
    pub path: PathBuf,
    /// The image name that pods use. It contains the digest, so it never refers to two different images.
    pub tag: String,
    /// The engine's ID for the image, if the image came from the engine. Otherwise it is the digest of the image's
    /// configuration, which Docker's classic image store also uses as the ID.
    pub digest: String,
}

/// Adds a file that root owns to a tar archive.
pub fn append(archive: &mut tar::Builder<impl Write>, path: &str, mode: u32, content: &[u8]) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(content.len() as u64);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    archive.append_data(&mut header, path, content)
}

/// Builds an image that has `binary` at `destination`, and the shared libraries that it loads on this machine.
pub fn wrap_binary(
    name: &str,
    binary: &Path,
    destination: &str,
    entrypoint: &[String],
    architecture: &str,
) -> Result<ImageArchive> {
    let cannot = || format!("cannot make an image of {}", binary.display());
    let content = fs::read(binary).environment(cannot())?;
    let needed = needed_files(binary, &content, architecture).environment(cannot())?;
    let mut files = BTreeMap::from([(destination.to_owned(), content)]);
    for path in needed {
        files.insert(path.clone(), fs::read(&path).environment(format!("{}: {path}", cannot()))?);
    }
    let layer = build_layer(files).environment(cannot())?;
    let config = json!({
        "architecture": architecture,
        "os": "linux",
        // Numeric, so that it passes `runAsNonRoot`.
        "config": {"User": "10001", "Entrypoint": entrypoint, "Env": ["PATH=/usr/local/bin:/usr/bin:/bin:/"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer))]},
    })
    .to_string();
    store(name, config.as_bytes(), &[], |archive| {
        append(archive, "config.json", 0o644, config.as_bytes())?;
        append(archive, "layer.tar", 0o644, &layer)?;
        Ok(json!({"Config": "config.json", "Layers": ["layer.tar"]}))
    })
}

/// Builds a layer from `files`, which maps each path to its content.
fn build_layer(files: BTreeMap<String, Vec<u8>>) -> io::Result<Vec<u8>> {
    let mut layer = tar::Builder::new(Vec::new());
    let mut tmp = tar::Header::new_gnu();
    tmp.set_entry_type(tar::EntryType::Directory);
    tmp.set_mode(0o1777);
    tmp.set_size(0);
    layer.append_data(&mut tmp, "tmp", io::empty())?;
    for (path, content) in files {
        append(&mut layer, path.trim_start_matches('/'), 0o755, &content)?;
    }
    layer.into_inner()
}

/// Exports an image from the engine. The archive has both a `hubspoke.local` tag and the image's original name.
pub async fn export_image(engine: &Engine, name: &str, image: Image) -> Result<ImageArchive> {
    let saved = tempfile::NamedTempFile::with_prefix_in(UNFINISHED, host::cache("images")?)
        .environment("cannot save an image")?;
    engine.save(&image, saved.path()).await?;
    let (name, reference) = (name.to_owned(), image.reference);
    let archive = host::blocking(move || retag(&name, saved.path(), &[reference])).await?;
    Ok(ImageArchive { digest: image.id, ..archive })
}

/// Whether the user meant `given` as a file path, and not as an image reference.
pub fn looks_like_file(given: &str) -> bool {
    let has_archive_extension = [".tar", ".tgz", ".tar.gz"].iter().any(|end| given.ends_with(end));
    given.is_empty() || given.starts_with(['/', '.', '~']) || has_archive_extension || Path::new(given).is_file()
}

/// The names that an archive gives its image.
pub fn names_in(source: &Path) -> Result<Vec<String>> {
    let metadata = read_metadata(source).input(format!("{} is not an image archive", source.display()))?;
    let parse =
        |path: &str| metadata.get(path).and_then(|file| serde_json::from_slice(file).ok()).unwrap_or(Value::Null);
    let mut names = items(&parse("manifest.json")[0]["RepoTags"]).to_vec();
    names.push(parse("index.json")["manifests"][0]["annotations"]["io.containerd.image.name"].clone());
    Ok(names.iter().filter_map(Value::as_str).map(Into::into).collect())
}

/// Copies a Docker or OCI archive of one image, which may be gzipped. The copy has a `hubspoke.local` tag and the names
/// in `also_as`.
pub fn retag(name: &str, source: &Path, also_as: &[String]) -> Result<ImageArchive> {
    let not_an_image = |cause: &dyn std::fmt::Display| {
        Error::input(format!("{} is neither a Linux binary nor an archive of one image: {cause}", source.display()))
    };
    let metadata = read_metadata(source).map_err(|error| not_an_image(&error))?;
    let entry = manifest_entry(&metadata).ok_or_else(|| not_an_image(&"make it with `docker save -o FILE IMAGE`"))?;
    let config = entry["Config"].as_str().and_then(|path| metadata.get(path));
    let config = config.ok_or_else(|| not_an_image(&"its configuration is missing"))?;
    store(name, config, also_as, |archive| {
        for file in open(source)?.entries()? {
            let mut file = file?;
            let path = file.path()?.into_owned();
            let mut header = file.header().clone();
            // Without the OCI index, containerd takes the names from the manifest that `store` adds.
            if !["manifest.json", "index.json", "oci-layout"].iter().any(|index| path.ends_with(index)) {
                archive.append_data(&mut header, path, &mut file)?;
            }
        }
        Ok(entry.clone())
    })
}

fn open(source: &Path) -> io::Result<tar::Archive<Box<dyn Read>>> {
    let mut file = File::open(source)?;
    let mut magic = [0; 2];
    file.read_exact(&mut magic)?;
    file.rewind()?;
    let gzipped = magic == GZIP_MAGIC;
    Ok(tar::Archive::new(if gzipped { Box::new(flate2::read::GzDecoder::new(file)) } else { Box::new(file) }))
}

/// Reads the manifests and configurations of an archive, keyed by path.
pub(super) fn read_metadata(source: &Path) -> io::Result<HashMap<String, Vec<u8>>> {
    let mut metadata = HashMap::new();
    for file in open(source)?.entries()? {
        let mut file = file?;
        if file.size() <= MAX_METADATA {
            let path = file.path()?.to_string_lossy().trim_start_matches("./").to_owned();
            file.read_to_end(metadata.entry(path).or_default())?;
        }
    }
    Ok(metadata)
}

/// The archive's only image, as an entry of Docker's `manifest.json`.
pub(super) fn manifest_entry(metadata: &HashMap<String, Vec<u8>>) -> Option<Value> {
    let parse = |path: &str| serde_json::from_slice::<Value>(metadata.get(path)?).ok();
    let only = |list: &Value| list.as_array().filter(|list| list.len() == 1).map(|list| list[0].clone());
    if let Some(manifest) = parse("manifest.json") {
        return only(&manifest).filter(Value::is_object);
    }
    let blob = |descriptor: &Value| Some(format!("blobs/{}", descriptor["digest"].as_str()?.replace(':', "/")));
    let index = parse("index.json")?;
    let descriptor = only(&index["manifests"])?;
    let manifest = parse(&blob(&descriptor)?)?;
    let layers: Vec<String> = manifest["layers"].as_array()?.iter().map(blob).collect::<Option<_>>()?;
    Some(json!({"Config": blob(&manifest["config"])?, "Layers": layers}))
}

/// Writes the archive unless the cache has it. `fill` adds the blobs and returns the manifest's entry.
fn store(
    name: &str,
    config: &[u8],
    also_as: &[String],
    fill: impl FnOnce(&mut tar::Builder<&File>) -> io::Result<Value>,
) -> Result<ImageArchive> {
    let hash = sha256(config);
    // A name may have a tag already, such as `work:v1.0.0`.
    let separator = if name.contains(':') { '-' } else { ':' };
    let tag = format!("hubspoke.local/{name}{separator}{}", &hash[..TAG_DIGITS]);
    let mut tags = vec![tag.as_str()];
    tags.extend(also_as.iter().map(String::as_str));
    let dir = host::cache("images")?;
    let path = dir.join(format!("{}.tar", &sha256(tags.join(" "))[..FILE_NAME_DIGITS]));
    if !path.exists() {
        let write = || -> io::Result<()> {
            // The file is renamed only when it is complete, so a killed process leaves no broken cache entry.
            let file = tempfile::NamedTempFile::with_prefix_in(UNFINISHED, &dir)?;
            let mut archive = tar::Builder::new(file.as_file());
            let mut entry = fill(&mut archive)?;
            entry["RepoTags"] = json!(tags);
            append(&mut archive, "manifest.json", 0o644, json!([entry]).to_string().as_bytes())?;
            archive.into_inner()?;
            file.persist(&path).map_err(io::Error::other)?;
            Ok(())
        };
        write().environment(format!("cannot write image {name} into {}", dir.display()))?;
    }
    // The modification time tells `prune` that the archive is still in use.
    let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
    Ok(ImageArchive { path, tag, digest: format!("sha256:{hash}") })
}

/// Removes the archives that no run has used within `age`, and returns how many it removed. Every rebuild of a binary
/// adds an archive.
pub fn prune(age: Duration) -> Result<usize> {
    let Ok(entries) = fs::read_dir(host::cache("images")?) else { return Ok(0) };
    let mut removed = 0;
    for entry in entries.flatten() {
        if is_archive(&entry.file_name().to_string_lossy())
            && is_older(&entry, age)
            && fs::remove_file(entry.path()).is_ok()
        {
            removed += 1;
        }
    }
    Ok(removed)
}

/// Whether hubspoke wrote the file. The cache may be in a directory where the user has files too.
fn is_archive(name: &str) -> bool {
    name.starts_with(UNFINISHED) || name.strip_suffix(".tar").is_some_and(|stem| host::is_hex(stem, FILE_NAME_DIGITS))
}

fn is_older(entry: &fs::DirEntry, limit: Duration) -> bool {
    let Ok(last_used) = entry.metadata().and_then(|file| file.modified()) else { return false };
    last_used.elapsed().is_ok_and(|age| age > limit)
}
