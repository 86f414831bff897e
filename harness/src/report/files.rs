//! Writes and removes the report files in an output directory, without ever touching a user's file of the same name.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::error::{Context, Error, Result};

pub const TICKET: &str = "ticket.tar.gz";
pub const TREND: &str = "trend.html";

/// Each report file, with the strings that identify it as written by any release of hubspoke.
const SIGNATURES: [(&str, &[&str]); 5] = [
    ("report.json", &[r#""format""#, r#""runs""#, r#""scenario""#]),
    ("junit.xml", &[r#"<testsuites name="hubspoke""#]),
    ("report.html", &["<title>hubspoke: "]),
    ("summary.md", &["\nRun it again:\n", "\nEvents and evidence are in `"]),
    (TICKET, &["hubspoke/summary.md"]),
];
const TAR_HEADER: u64 = 512;

/// Fails if a report would replace a file that hubspoke did not write.
pub fn check_no_user_file_is_replaced(dir: &Path) -> Result<()> {
    SIGNATURES.into_iter().try_for_each(|(name, words)| check_is_no_user_file(dir, name, words))
}

/// Fails if the file exists, and lacks one of the `words` that hubspoke always writes into it.
pub fn check_is_no_user_file(dir: &Path, name: &str, words: &[&str]) -> Result<()> {
    let path = dir.join(name);
    if path.symlink_metadata().is_ok() && !is_report(&path, words) {
        let path = path.display();
        return Err(Error::input(format!("--out: hubspoke did not write {path}; move it, or name another directory")));
    }
    Ok(())
}

/// Removes the reports but keeps the events. Call this before anything that can fail, so that a failed run does not
/// leave an earlier run's pass behind.
pub fn remove_reports(dir: &Path) -> Result<()> {
    for (name, words) in SIGNATURES {
        let path = dir.join(name);
        if is_report(&path, words) {
            remove(&path)?;
        }
    }
    Ok(())
}

fn is_report(path: &Path, words: &[&str]) -> bool {
    let has_signature = |text: String| words.iter().all(|word| text.contains(word));
    // An empty file is safe to replace, and a full disk can leave an empty report behind.
    path.symlink_metadata()
        .is_ok_and(|file| file.is_file() && (file.len() == 0 || read_signature_part(path).is_ok_and(has_signature)))
}

/// Reads the part of a file that holds its signature: the first tar header of the archive, or all of any other file.
fn read_signature_part(path: &Path) -> io::Result<String> {
    let file = File::open(path)?;
    if path.ends_with(TICKET) {
        let mut header = Vec::new();
        flate2::read::GzDecoder::new(file).take(TAR_HEADER).read_to_end(&mut header)?;
        return Ok(String::from_utf8_lossy(&header).into_owned());
    }
    io::read_to_string(file)
}

/// Writes a file atomically, so that readers never see a partial one.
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

/// Removes a file. It is not an error if the file does not exist.
pub fn remove(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.environment(format!("cannot remove {}", path.display())),
    }
}
