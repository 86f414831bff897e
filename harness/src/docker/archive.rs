//! Writes image archives that a node can import, and caches them under a hash of their content.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::contents::{ArchiveContents, ArchiveError, ArchivedImage, open};
use crate::error::{Context, Result};
use crate::host::{self, sha256};

/// The name prefix of a file that is still being written.
const UNFINISHED: &str = ".hubspoke-unfinished-";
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

/// A temporary file in the cache. `prune` removes it if this process is killed.
pub(super) fn unfinished_file() -> Result<tempfile::NamedTempFile> {
    tempfile::NamedTempFile::with_prefix_in(UNFINISHED, host::cache("images")?).environment("cannot save an image")
}

/// Whether the user meant `given` as a file path, and not as an image reference.
pub fn looks_like_file(given: &str) -> bool {
    let has_archive_extension = [".tar", ".tgz", ".tar.gz"].iter().any(|end| given.ends_with(end));
    given.is_empty() || given.starts_with(['/', '.', '~']) || has_archive_extension || Path::new(given).is_file()
}

/// The names that an archive gives its image.
pub fn names_in(source: &Path) -> Result<Vec<String>> {
    Ok(ArchiveContents::read(source).input(format!("{} is not an image archive", source.display()))?.names())
}

/// Copies a Docker or OCI archive of one image, which may be gzipped. The copy has a `hubspoke.local` tag and the names
/// in `also_as`. The image must be built for `architecture`, if that is given.
pub fn retag(name: &str, source: &Path, also_as: &[String], architecture: Option<&str>) -> Result<ImageArchive> {
    let cannot = format!("cannot use {}", source.display());
    let contents = ArchiveContents::read(source).map_err(ArchiveError::Unreadable);
    match contents.and_then(|contents| contents.image(architecture)) {
        Ok(image) => copy(name, source, image, also_as),
        // As with a binary, the same file may be right on another machine.
        Err(error @ ArchiveError::Platform(_)) => Err(error).environment(cannot),
        Err(error) => Err(error).input(cannot),
    }
}

/// Stores `image`, which is in the archive at `source`.
pub(super) fn copy(name: &str, source: &Path, image: ArchivedImage, also_as: &[String]) -> Result<ImageArchive> {
    store(name, &image.config, also_as, |archive| {
        for file in open(source)?.entries()? {
            let mut file = file?;
            let path = file.path()?.into_owned();
            let mut header = file.header().clone();
            // Without the OCI index, containerd takes the names from the manifest that `store` adds.
            if !["manifest.json", "index.json", "oci-layout"].iter().any(|index| path.ends_with(index)) {
                archive.append_data(&mut header, path, &mut file)?;
            }
        }
        Ok(image.entry)
    })
}

/// Writes the archive unless the cache has it. `identity` is what the image's tag is a hash of. `fill` adds the blobs and
/// returns the manifest's entry.
pub(super) fn store(
    name: &str,
    identity: &[u8],
    also_as: &[String],
    fill: impl FnOnce(&mut tar::Builder<&File>) -> io::Result<Value>,
) -> Result<ImageArchive> {
    let hash = sha256(identity);
    // A name may have a tag already, such as `work:v1.0.0`.
    let separator = if name.contains(':') { '-' } else { ':' };
    let tag = format!("hubspoke.local/{name}{separator}{}", &hash[..TAG_DIGITS]);
    let mut tags = vec![tag.as_str()];
    tags.extend(also_as.iter().map(String::as_str));
    let (dir, path) = (host::cache("images")?, cached_path(&tags.join(" "))?);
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
    mark_used(&path);
    Ok(ImageArchive { path, tag, digest: format!("sha256:{hash}") })
}

/// Where the cache has, or would have, the tar archive that `key` stands for.
pub(super) fn cached_path(key: &str) -> Result<PathBuf> {
    Ok(host::cache("images")?.join(format!("{}.tar", &sha256(key)[..FILE_NAME_DIGITS])))
}

/// The modification time tells `prune` that the archive is still in use.
pub(super) fn mark_used(path: &Path) {
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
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
