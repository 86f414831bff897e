//! Gives the library a hash of its own source and the version of the programs that it runs in nodes, and rebuilds it
//! when a node file is added.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::Path;

use walkdir::WalkDir;

/// The source of the programs that run in nodes. A published package has none of these directories.
const PROGRAM_SOURCES: &[&str] = &["../fixtures/controllers/src", "clock/src", "proxy/src"];

fn main() -> io::Result<()> {
    // The compiler notices when an embedded file changes, but not when one is added.
    println!("cargo::rerun-if-changed=node");

    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=HUBSPOKE_SOURCE_HASH={:x}", hash_of_source()?);
    println!("cargo::rustc-env=HUBSPOKE_PROGRAM_VERSION={}", program_version()?);
    Ok(())
}

/// The hash is FNV-1a. `DefaultHasher` may differ between the Rust on a Mac and the Rust that builds the Linux programs.
fn program_version() -> io::Result<String> {
    let release = env!("CARGO_PKG_VERSION");
    if !PROGRAM_SOURCES.iter().all(|dir| Path::new(dir).is_dir()) {
        return Ok(release.into());
    }
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    for dir in PROGRAM_SOURCES {
        println!("cargo::rerun-if-changed={dir}");
        for entry in WalkDir::new(dir).sort_by_file_name() {
            let path = entry?.into_path();
            if path.is_file() && path.extension().is_some_and(|extension| extension == "rs") {
                for byte in std::fs::read(path)? {
                    hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
                }
            }
        }
    }
    Ok(format!("{release}+{hash:016x}"))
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
