//! Reads the files of a directory that a step sends to a cluster.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::error::{Context, Error, Result};
use crate::params::Expander;
use crate::spec::reader;

/// The files at any depth, sorted by name. A git repository's own data is left out.
pub fn files_in(dir: &Path) -> impl Iterator<Item = Result<PathBuf>> {
    let entries = WalkDir::new(dir).follow_links(true).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(|entry| entry.file_name() != ".git");
    let files = entries.filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.file_type().is_dir()));
    files.map(move |file| Ok(file.input(format!("cannot read {}", dir.display()))?.into_path()))
}

/// The content of a file. In a text file, each `${images.NAME}` is replaced. Other files are unchanged.
pub fn content(path: &Path, expander: &mut Expander) -> Result<Vec<u8>> {
    let Ok(text) = reader::read_text(path) else {
        return std::fs::read(path).input(format!("cannot read {}", path.display()));
    };
    Ok(expander.images_only(&text).map_err(|cause| Error::input(format!("{}: {cause}", path.display())))?.into())
}
