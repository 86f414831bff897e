//! Inspects a binary that will run in a pod: whether the engine can run it, and which files it needs.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use elf::ElfBytes;
use elf::abi::{DT_NEEDED, EM_AARCH64, EM_X86_64, PT_INTERP};
use elf::endian::AnyEndian;

const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
/// The magic numbers of a single-architecture and of a universal macOS binary.
const MACH_O_MAGICS: [[u8; 4]; 2] = [[0xcf, 0xfa, 0xed, 0xfe], [0xca, 0xfe, 0xba, 0xbe]];

/// Why a binary cannot run in a pod.
#[derive(Debug, thiserror::Error)]
pub enum BinaryError {
    #[error("it is a macOS program, and pods run Linux. Give a static build for linux/{0}")]
    MacOs(String),
    #[error("it is not a Linux program. Give a static build for linux/{0}, or an image")]
    NotElf(String),
    #[error("it is built for {actual}, and the engine runs {wanted}. Give a static build for linux/{wanted}")]
    Architecture { actual: String, wanted: String },
    #[error("it needs {0}, which this machine lacks. Give a static build, as with CGO_ENABLED=0")]
    MissingFile(String),
    #[error("cannot run ldd to find its libraries; install that, or give a static build")]
    NoLdd(#[source] std::io::Error),
}

/// True for ELF and Mach-O, so that a macOS binary gets a specific error.
pub fn is_program(path: &Path) -> bool {
    let mut magic = [0; 4];
    let is_read = File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok();
    is_read && (magic == ELF_MAGIC || MACH_O_MAGICS.contains(&magic))
}

/// The loader and the libraries that the program at `path` needs. `architecture` is the engine's.
pub fn needed_files(path: &Path, content: &[u8], architecture: &str) -> Result<Vec<String>, BinaryError> {
    if MACH_O_MAGICS.iter().any(|magic| content.starts_with(magic)) {
        return Err(BinaryError::MacOs(architecture.into()));
    }
    let program =
        ElfBytes::<AnyEndian>::minimal_parse(content).map_err(|_| BinaryError::NotElf(architecture.into()))?;
    let actual = match program.ehdr.e_machine {
        EM_X86_64 => "amd64".into(),
        EM_AARCH64 => "arm64".into(),
        other => elf::to_str::e_machine_to_string(other),
    };
    if actual != architecture {
        return Err(BinaryError::Architecture { actual, wanted: architecture.into() });
    }
    // Use the loader path from the ELF header. ldd may print a different path, and prints none for a program without
    // libraries.
    let Some(loader) = loader_of(&program) else { return Ok(Vec::new()) };
    if !Path::new(&loader).exists() {
        return Err(BinaryError::MissingFile(loader));
    }
    let has_libraries =
        program.dynamic().ok().flatten().is_some_and(|table| table.iter().any(|entry| entry.d_tag == DT_NEEDED));
    let mut files = if has_libraries { shared_libraries(path)? } else { Vec::new() };
    files.push(loader);
    Ok(files)
}

fn loader_of(program: &ElfBytes<AnyEndian>) -> Option<String> {
    let segment = program.segments()?.iter().find(|segment| segment.p_type == PT_INTERP)?;
    Some(String::from_utf8_lossy(program.segment_data(&segment).ok()?).trim_end_matches('\0').into())
}

fn shared_libraries(path: &Path) -> Result<Vec<String>, BinaryError> {
    let output = std::process::Command::new("ldd").arg(path).output().map_err(BinaryError::NoLdd)?;
    let listing = String::from_utf8_lossy(&output.stdout);
    if let Some(missing) = listing.lines().find_map(|line| line.strip_suffix("=> not found")) {
        return Err(BinaryError::MissingFile(missing.trim().into()));
    }
    Ok(listing.lines().filter_map(library_path).map(Into::into).collect())
}

/// Parses a line of ldd's output: `libc.so.6 => /lib/libc.so.6 (0x…)`, or `/lib/ld.so (0x…)` for the loader.
fn library_path(line: &str) -> Option<&str> {
    let resolved = line.rsplit("=> ").next()?.trim();
    let (path, _address) = resolved.rsplit_once(" (0x")?;
    if path.starts_with('/') { Some(path) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    /// Builds an ELF header, with a segment that names `loader` unless that is empty.
    fn program(machine: u16, loader: &str) -> Vec<u8> {
        let mut bytes = vec![0; 120];
        bytes[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
        bytes[18..20].copy_from_slice(&machine.to_le_bytes());
        (bytes[32], bytes[54], bytes[56]) = (64, 56, u8::from(!loader.is_empty()));
        (bytes[64], bytes[72], bytes[96]) = (PT_INTERP as u8, 120, loader.len() as u8);
        [&bytes, loader.as_bytes()].concat()
    }

    #[rstest]
    #[case::static_binary(program(EM_X86_64, ""), &[])]
    #[case::a_loader_and_no_library(program(EM_X86_64, "/bin/sh\0"), &["/bin/sh"])]
    fn the_header_names_the_loader(#[case] content: Vec<u8>, #[case] expected: &[&str]) {
        assert_eq!(needed_files(Path::new("unread"), &content, "amd64").unwrap(), expected);
    }

    #[rstest]
    #[case(program(EM_AARCH64, ""), "built for arm64, and the engine runs amd64")]
    #[case(program(EM_X86_64, "/lib/no-such-loader.so"), "needs /lib/no-such-loader.so")]
    #[case(MACH_O_MAGICS[0].into(), "macOS")]
    #[case(b"#!/bin/sh".into(), "not a Linux program")]
    #[case(ELF_MAGIC.into(), "not a Linux program")]
    fn a_binary_that_cannot_run_is_rejected_with_the_cause(#[case] content: Vec<u8>, #[case] cause: &str) {
        let refusal = needed_files(Path::new("unread"), &content, "amd64").unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
