//! The files at the top of an output directory, where the user may have files of the same names.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::error::{Context, Error, Result};

pub const TICKET: &str = "ticket.tar.gz";

/// Each with the words by which it is known as ours, whichever release has written it.
const SIGNATURES: [(&str, &[&str]); 5] = [
    ("report.json", &[r#""format""#, r#""runs""#, r#""scenario""#]),
    ("junit.xml", &[r#"<testsuites name="hubspoke""#]),
    ("report.html", &["<title>hubspoke: "]),
    ("summary.md", &["\nRun it again:\n", "\nEvents and evidence are in `"]),
    (TICKET, &["hubspoke/summary.md"]),
];
const TAR_HEADER: u64 = 512;

/// Fails if a report would replace a file that hubspoke did not write.
pub fn check_all_are_ours(dir: &Path) -> Result<()> {
    for (name, words) in SIGNATURES {
        let path = dir.join(name);
        if path.symlink_metadata().is_ok() && !is_ours(&path, words) {
            let path = path.display();
            return Err(Error::input(format!(
                "--out: hubspoke did not write {path}; move it, or name another directory"
            )));
        }
    }
    Ok(())
}

/// Comes before all that can fail in a run, so that no report still shows an earlier pass. The events stay.
pub fn remove_reports(dir: &Path) -> Result<()> {
    for (name, words) in SIGNATURES {
        let path = dir.join(name);
        if is_ours(&path, words) {
            remove(&path)?;
        }
    }
    Ok(())
}

fn is_ours(path: &Path, words: &[&str]) -> bool {
    let has_signature = |text: String| words.iter().all(|word| text.contains(word));
    // An empty file has nothing to lose, and a full disk leaves such.
    path.symlink_metadata()
        .is_ok_and(|file| file.is_file() && (file.len() == 0 || telling_part(path).is_ok_and(has_signature)))
}

fn telling_part(path: &Path) -> io::Result<String> {
    let file = File::open(path)?;
    if path.ends_with(TICKET) {
        let mut header = Vec::new();
        flate2::read::GzDecoder::new(file).take(TAR_HEADER).read_to_end(&mut header)?;
        return Ok(String::from_utf8_lossy(&header).into_owned());
    }
    io::read_to_string(file)
}

/// Others see the file whole or not at all.
pub fn write(dir: &Path, name: &str, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
    let path = dir.join(name);
    let write = || -> io::Result<()> {
        let file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(dir)?;
        fill(file.as_file())?;
        file.persist(&path)?;
        Ok(())
    };
    write().environment(format!("cannot write {}", path.display()))
}

/// A file that is not there is no error.
pub fn remove(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.environment(format!("cannot remove {}", path.display())),
    }
}
