//! Tells the compiler what it cannot see by itself.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use walkdir::WalkDir;

fn main() -> io::Result<()> {
    // It notices when an embedded file changes, but not when one is added.
    for dir in ["stacks", "bundles", "manifests", "node"] {
        println!("cargo::rerun-if-changed=embedded/fixtures/{dir}");
    }
    println!("cargo::rerun-if-changed=embedded/scenarios");

    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=HUBSPOKE_SOURCE_HASH={:x}", hash_of_source()?);
    Ok(())
}

/// Builds from git share a version number, and must not share checkpoints.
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
