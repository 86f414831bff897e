//! Builds an image from binaries, files and links, without a Dockerfile and without the engine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::json;
use tar::EntryType;
use walkdir::WalkDir;

use super::archive::{ImageArchive, append, store};
use super::binary::{is_program, needed_files};
use crate::error::{Context, Error, Result};
use crate::host::sha256;

/// Numeric and not zero, so that it passes `runAsNonRoot`.
const DEFAULT_USER: u32 = 10001;
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/";
/// In Debian these are links into /usr. A directory in a later layer would hide the link.
const LINKED_DIRS: [&str; 4] = ["bin/", "sbin/", "lib/", "lib64/"];

#[derive(Default)]
pub struct ImageRecipe {
    /// The program that the image is for: its path in the image, and on this machine.
    pub binary: Option<(String, PathBuf)>,
    /// Files and directories on this machine, by their path in the image.
    pub files: BTreeMap<String, PathBuf>,
    pub links: BTreeMap<String, String>,
    /// The archive of a root file system. Without one, the image gets the libraries that its programs load here.
    pub base: Option<PathBuf>,
    pub entrypoint: Vec<String>,
    pub user: Option<u32>,
    pub env: BTreeMap<String, String>,
}

enum LayerEntry {
    File(Vec<u8>),
    Link(String),
}

impl ImageRecipe {
    pub fn build(&self, name: &str, architecture: &str) -> Result<ImageArchive> {
        let cannot = format!("cannot build image {name}");
        let mut layers = Vec::from_iter(self.base.as_ref().map(fs::read).transpose().environment(&cannot)?);
        layers.push(build_layer(self.entries(architecture)?).input(&cannot)?);

        let mut env = BTreeMap::from([("PATH".to_owned(), DEFAULT_PATH.to_owned())]);
        env.extend(self.env.clone());
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "config": {
                "User": self.user.unwrap_or(DEFAULT_USER).to_string(),
                "Entrypoint": self.entrypoint,
                "Env": Vec::from_iter(env.iter().map(|(name, value)| format!("{name}={value}"))),
            },
            "rootfs": {
                "type": "layers",
                "diff_ids": Vec::from_iter(layers.iter().map(|layer| format!("sha256:{}", sha256(layer)))),
            },
        })
        .to_string();
        store(name, config.as_bytes(), &[], |archive| {
            append(archive, "config.json", 0o644, config.as_bytes())?;
            let names = Vec::from_iter((0..layers.len()).map(|index| format!("layer-{index}.tar")));
            for (name, layer) in names.iter().zip(&layers) {
                append(archive, name, 0o644, layer)?;
            }
            Ok(json!({"Config": "config.json", "Layers": names}))
        })
    }

    /// The entries of the image's own layer, by their relative paths.
    fn entries(&self, architecture: &str) -> Result<BTreeMap<String, LayerEntry>> {
        let mut entries = BTreeMap::new();
        for (path, source) in &self.files {
            for file in WalkDir::new(source).follow_links(true) {
                let file = file.input(format!("cannot read {}", source.display()))?;
                if file.file_type().is_file() {
                    let inside = file.path().strip_prefix(source).unwrap_or(file.path());
                    let path = PathBuf::from_iter(Path::new(path).components().chain(inside.components()));
                    let program_for = is_program(file.path()).then_some(architecture);
                    self.add_file(&mut entries, &path.to_string_lossy(), file.path(), program_for)?;
                }
            }
        }
        for (path, target) in &self.links {
            entries.insert(self.in_layer(path), LayerEntry::Link(target.clone()));
        }
        if let Some((path, source)) = &self.binary {
            if entries.contains_key(&self.in_layer(path)) {
                return Err(Error::input(format!("`files` or `links` would replace the image's binary at {path}")));
            }
            self.add_file(&mut entries, path, source, Some(architecture))?;
        }
        Ok(entries)
    }

    /// `program_for` is the architecture that has to run the file, if it is a program.
    fn add_file(
        &self,
        entries: &mut BTreeMap<String, LayerEntry>,
        path: &str,
        source: &Path,
        program_for: Option<&str>,
    ) -> Result<()> {
        let cannot = format!("cannot make an image of {}", source.display());
        let content = fs::read(source).environment(&cannot)?;
        let needed = program_for.map(|architecture| needed_files(source, &content, architecture));
        // This machine's libraries would break the programs of the base, which has its own.
        for library in needed.transpose().environment(&cannot)?.into_iter().flatten().filter(|_| self.base.is_none()) {
            let content = fs::read(&library).environment(format!("{cannot}: {library}"))?;
            entries.insert(self.in_layer(&library), LayerEntry::File(content));
        }
        entries.insert(self.in_layer(path), LayerEntry::File(content));
        Ok(())
    }

    fn in_layer(&self, path: &str) -> String {
        let path = path.trim_start_matches('/');
        let is_linked = self.base.is_some() && LINKED_DIRS.iter().any(|dir| path.starts_with(dir));
        if is_linked { format!("usr/{path}") } else { path.into() }
    }
}

fn build_layer(entries: BTreeMap<String, LayerEntry>) -> io::Result<Vec<u8>> {
    let header = |kind: EntryType, mode: u32| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(0);
        header
    };
    let mut layer = tar::Builder::new(Vec::new());
    layer.append_data(&mut header(EntryType::Directory, 0o1777), "tmp", io::empty())?;
    for (path, entry) in entries {
        match entry {
            LayerEntry::File(content) => append(&mut layer, &path, 0o755, &content)?,
            LayerEntry::Link(target) => layer.append_link(&mut header(EntryType::Symlink, 0o777), path, target)?,
        }
    }
    layer.into_inner()
}
