//! Reads a Docker or OCI image archive, and finds the image in it that the engine's architecture can run.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use serde_json::{Value, json};

use crate::json::{items, text};

/// Manifests and configurations are small; anything larger in an archive is a layer.
const MAX_METADATA: u64 = 1 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const SAVE_ONE_IMAGE: &str = "make it with `docker save -o FILE IMAGE`";

/// Why an archive has no image to load.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("it is neither a Linux binary nor an archive of one image")]
    Unreadable(#[source] io::Error),
    #[error("it is neither a Linux binary nor an archive of one image; {SAVE_ONE_IMAGE}")]
    NoImage,
    #[error("it has {0} images, and must have one; {SAVE_ONE_IMAGE}")]
    SeveralImages(usize),
    #[error(
        "it lacks {0}. `docker save` leaves out the layers that Docker's containerd store did not download because \
         another image shares them. Give the image's reference instead of an archive"
    )]
    Incomplete(String),
    #[error(transparent)]
    Platform(#[from] WrongPlatform),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "it is built for {actual}, and the engine runs linux/{wanted}. Build or pull it with `--platform linux/{wanted}`"
)]
pub struct WrongPlatform {
    pub actual: String,
    pub wanted: String,
}

/// An image's system and architecture. An image may leave either one empty.
pub struct Platform<'a> {
    pub os: &'a str,
    pub architecture: &'a str,
}

impl Platform<'_> {
    pub fn runs_on(&self, architecture: &str) -> bool {
        ["", "linux"].contains(&self.os) && ["", architecture].contains(&self.architecture)
    }
}

impl std::fmt::Display for Platform<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}/{}", self.os, self.architecture)
    }
}

pub struct ArchivedImage {
    /// The image's entry for Docker's `manifest.json`.
    pub entry: Value,
    /// The configuration as it is stored. Its hash identifies the image.
    pub config: Vec<u8>,
    pub parsed_config: Value,
}

impl ArchivedImage {
    fn platform(&self) -> Platform<'_> {
        Platform { os: text(&self.parsed_config["os"]), architecture: text(&self.parsed_config["architecture"]) }
    }
}

/// Every path in an archive, with the content of the small files.
pub struct ArchiveContents(HashMap<String, Vec<u8>>);

impl ArchiveContents {
    pub fn read(source: &Path) -> io::Result<Self> {
        let mut files = HashMap::new();
        for file in open(source)?.entries()? {
            let mut file = file?;
            let mut content = Vec::new();
            if file.size() <= MAX_METADATA {
                file.read_to_end(&mut content)?;
            }
            files.insert(file.path()?.to_string_lossy().trim_start_matches("./").to_owned(), content);
        }
        Ok(Self(files))
    }

    /// The names that the archive gives its image.
    pub fn names(&self) -> Vec<String> {
        let mut names = items(&self.json("manifest.json")[0]["RepoTags"]).to_vec();
        names.push(self.json("index.json")["manifests"][0]["annotations"]["io.containerd.image.name"].clone());
        names.iter().filter_map(Value::as_str).map(Into::into).collect()
    }

    /// The only image for `architecture`. With `None`, an image for any architecture will do.
    pub fn image(&self, architecture: Option<&str>) -> Result<ArchivedImage, ArchiveError> {
        let (images, missing) = self.images();
        let platforms: BTreeSet<String> = images.iter().map(|image| image.platform().to_string()).collect();
        let first = images.first().map(|image| image.platform().architecture.to_owned()).unwrap_or_default();
        let wanted = architecture.unwrap_or(&first);
        let mut usable: Vec<_> = images.into_iter().filter(|image| image.platform().runs_on(wanted)).collect();
        if usable.len() > 1 {
            return Err(ArchiveError::SeveralImages(usable.len()));
        }
        let Some(image) = usable.pop() else {
            return Err(match missing {
                _ if !platforms.is_empty() => {
                    WrongPlatform { actual: Vec::from_iter(platforms).join(", "), wanted: wanted.into() }.into()
                }
                Some(path) => ArchiveError::Incomplete(path),
                None => ArchiveError::NoImage,
            });
        };
        match items(&image.entry["Layers"]).iter().map(text).find(|layer| self.file(layer).is_none()) {
            Some(layer) => Err(ArchiveError::Incomplete(format!("the layer {layer}"))),
            None => Ok(image),
        }
    }

    /// Also returns the first manifest or configuration that is named but missing. That alone is no error: an index
    /// names every platform, and `docker save` writes only the ones that it has.
    fn images(&self) -> (Vec<ArchivedImage>, Option<String>) {
        let mut entries = items(&self.json("manifest.json")).to_vec();
        let mut missing = None;
        let mut documents = VecDeque::from([self.json("index.json")]);
        // Digests are not verified here, so an index could name itself.
        let mut seen = HashSet::new();
        while let Some(document) = documents.pop_front() {
            if document["config"].is_object() {
                let layers: Vec<String> = items(&document["layers"]).iter().map(blob_path).collect();
                entries.push(json!({"Config": blob_path(&document["config"]), "Layers": layers}));
            }
            for path in items(&document["manifests"]).iter().map(blob_path) {
                if self.file(&path).is_none() {
                    missing.get_or_insert(format!("the manifest {path}"));
                } else if seen.insert(path.clone()) {
                    documents.push_back(self.json(&path));
                }
            }
        }

        let mut images: Vec<ArchivedImage> = Vec::new();
        for entry in entries {
            let Some(path) = entry["Config"].as_str() else { continue };
            let Some(config) = self.file(path) else {
                missing.get_or_insert(format!("the configuration {path}"));
                continue;
            };
            let image = ArchivedImage { config: config.clone(), parsed_config: self.json(path), entry };
            // BuildKit stores its attestations as images for the platform `unknown/unknown`.
            let is_image = image.parsed_config["rootfs"].is_object() && image.platform().os != "unknown";
            if is_image && images.iter().all(|known| known.config != image.config) {
                images.push(image);
            }
        }
        (images, missing)
    }

    fn file(&self, path: &str) -> Option<&Vec<u8>> {
        self.0.get(path.trim_start_matches("./"))
    }

    fn json(&self, path: &str) -> Value {
        self.file(path).and_then(|file| serde_json::from_slice(file).ok()).unwrap_or_default()
    }
}

fn blob_path(descriptor: &Value) -> String {
    format!("blobs/{}", text(&descriptor["digest"]).replace(':', "/"))
}

/// Opens a tar archive that may be gzipped.
pub fn open(source: &Path) -> io::Result<tar::Archive<Box<dyn Read>>> {
    let mut file = File::open(source)?;
    let mut magic = [0; 2];
    file.read_exact(&mut magic)?;
    file.rewind()?;
    let gzipped = magic == GZIP_MAGIC;
    Ok(tar::Archive::new(if gzipped { Box::new(flate2::read::GzDecoder::new(file)) } else { Box::new(file) }))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn index(names: &[&str]) -> Value {
        json!({"manifests": names.iter().map(|name| json!({"digest": format!("sha256:{name}")})).collect::<Value>()})
    }

    /// An OCI archive whose `index.json` names `top`, and that lacks the blob `without`.
    fn archive(top: &[&str], without: &str) -> ArchiveContents {
        let mut blobs = vec![
            ("all".to_owned(), index(&["amd", "arm", "not-pulled", "attestation"])),
            ("outer".to_owned(), index(&["all"])),
            ("loop".to_owned(), index(&["loop"])),
        ];
        for (name, os, architecture) in [
            ("amd", "linux", "amd64"),
            ("second", "linux", "amd64"),
            ("arm", "linux", "arm64"),
            ("windows", "windows", "amd64"),
            ("attestation", "unknown", "unknown"),
        ] {
            let blob = |part: &str| json!({"digest": format!("sha256:{name}-{part}")});
            let config = json!({"os": os, "architecture": architecture, "rootfs": {"diff_ids": [name]}});
            blobs.push((name.into(), json!({"config": blob("config"), "layers": [blob("layer")]})));
            blobs.extend([(format!("{name}-config"), config), (format!("{name}-layer"), Value::Null)]);
        }
        blobs.retain(|(name, _)| name != without);
        let files = blobs.into_iter().map(|(name, content)| (format!("blobs/sha256/{name}"), content));
        let files = files.chain([("index.json".into(), index(top))]);
        ArchiveContents(files.map(|(path, content)| (path, content.to_string().into_bytes())).collect())
    }

    #[rstest]
    #[case::one_manifest(&["amd"], Some("amd64"), "amd")]
    #[case::two_tags(&["amd", "amd"], Some("amd64"), "amd")]
    #[case::an_index(&["all"], Some("arm64"), "arm")]
    #[case::nested_indexes(&["outer"], Some("amd64"), "amd")]
    #[case::any_architecture(&["attestation", "arm"], None, "arm")]
    fn the_image_of_the_architecture_is_found(#[case] top: &[&str], #[case] wanted: Option<&str>, #[case] name: &str) {
        let blob = |part| format!("blobs/sha256/{name}-{part}");
        let entry = archive(top, "").image(wanted).unwrap().entry;
        assert_eq!(entry, json!({"Config": blob("config"), "Layers": [blob("layer")]}));
    }

    #[test]
    fn an_image_in_both_formats_counts_once() {
        let mut archive = archive(&["amd"], "");
        let entry = json!({"Config": "./blobs/sha256/amd-config", "Layers": ["blobs/sha256/amd-layer"]});
        archive.0.insert("manifest.json".into(), json!([entry]).to_string().into());
        assert_eq!(archive.image(Some("amd64")).unwrap().entry, entry);
    }

    #[rstest]
    #[case(&["arm", "attestation"], "", "built for linux/arm64, and the engine runs linux/amd64")]
    #[case(&["windows"], "", "built for windows/amd64")]
    #[case(&["amd", "second"], "", "has 2 images")]
    #[case(&["all"], "amd-layer", "lacks the layer blobs/sha256/amd-layer")]
    #[case(&["amd"], "amd-config", "lacks the configuration")]
    #[case(&["amd"], "amd", "lacks the manifest")]
    #[case(&["loop"], "", "docker save -o FILE")]
    fn an_unusable_archive_is_refused_with_the_cause(#[case] top: &[&str], #[case] without: &str, #[case] cause: &str) {
        let error = archive(top, without).image(Some("amd64")).map(drop).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
