//! Gives the library a hash of its own source, and rebuilds it when a node file is added.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use walkdir::WalkDir;

fn main() -> io::Result<()> {
    // The compiler notices when an embedded file changes, but not when one is added.
    println!("cargo::rerun-if-changed=node");

    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=HUBSPOKE_SOURCE_HASH={:x}", hash_of_source()?);
    Ok(())
}

/// Builds from different commits have the same version number, so checkpoints are keyed by this hash instead.
fn hash_of_source() -> io::Result<u64> {
    let mut hasher = DefaultHasher::new();
    for entry in WalkDir::new("src").sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            std::fs::read(entry.path())?.hash(&mut hasher);
        }
    }
    Ok(hasher.finish())
}
