//! Hashes the current state of the files, programs and environment variables that steps read from this machine.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::{HostCommand, HostInputs};
use crate::error::{Context, Result};
use crate::host::sha256;

/// A shell or the step sets these for each command, so their inherited values have no effect.
const IGNORED_VARIABLES: [&str; 7] = ["_", "SHLVL", "PWD", "OLDPWD", "KUBECACHEDIR", "HUBSPOKE_RUN", "HUBSPOKE_LOG"];
/// With these flags, kubectl reads a whole directory.
const FILE_FLAGS: [&str; 4] = ["-f", "--filename", "-k", "--kustomize"];
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// A hash of each input, keyed by a description such as `the variable TAG`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Fingerprint(BTreeMap<String, String>);

impl Fingerprint {
    pub fn of(inputs: &HostInputs) -> Result<Self> {
        let mut fingerprint = Self::default();
        // Paths are identified by number, because another checkout has the same files under another path.
        for (number, path) in (1..).zip(&inputs.paths) {
            let name = path.file_name().unwrap_or_default().display();
            fingerprint.0.insert(format!("{name} (path {number})"), hash_of_tree(path)?);
        }
        for command in &inputs.commands {
            fingerprint.add_variables(command.variable_prefix);
            fingerprint.add_programs(command)?;
        }
        Ok(fingerprint)
    }

    /// Describes the first input in which the two fingerprints differ.
    pub fn difference<'a>(&'a self, other: &'a Self) -> Option<&'a str> {
        self.0.keys().chain(other.0.keys()).find(|name| self.0.get(*name) != other.0.get(*name)).map(String::as_str)
    }

    fn add_variables(&mut self, prefix: &str) {
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            if name.starts_with(prefix) && !name.starts_with("KUBECONFIG") && !IGNORED_VARIABLES.contains(&&*name) {
                self.0.insert(format!("the variable {name}"), sha256(value.as_encoded_bytes()));
            }
        }
    }

    /// Adds the files among the command's arguments, and each program that it calls, directly or through scripts.
    fn add_programs(&mut self, HostCommand { words, dir, search_path, .. }: &HostCommand) -> Result<()> {
        let mut scripts = vec![words.join(" ")];
        let mut dirs = IndexSet::from([dir.clone()]);
        for (before, word) in words.iter().zip(words.iter().skip(1)) {
            let (flag, argument) = word.split_once('=').unwrap_or((before, word));
            let path = dir.join(argument);
            let is_subdirectory = path.is_dir() && !["", ".", "./"].contains(&argument) && !argument.starts_with("..");
            if path.is_file() || is_subdirectory && FILE_FLAGS.contains(&flag) {
                dirs.extend(path.parent().map(Into::into));
                self.0.insert(format!("the file {argument}"), hash_of_tree(&path)?);
                scripts.extend(read_script(&path));
            }
        }
        let on_path = programs_on_path(search_path.clone().map(Into::into).or(std::env::var_os("PATH")), dir);
        let mut seen = HashSet::new();
        while let Some(script) = scripts.pop() {
            let words: IndexSet<&str> = script.split(|c: char| !c.is_alphanumeric() && !"/._+-".contains(c)).collect();
            // A script may change its working directory, or call the scripts next to it.
            dirs.extend(
                words
                    .iter()
                    .filter(|word| !word.starts_with('/'))
                    .map(|word| dir.join(word))
                    .filter(|path| path.is_dir()),
            );
            let candidates = |word: &str| {
                let nearby = dirs.iter().map(|dir| dir.join(word.trim_start_matches('/')));
                Vec::from_iter(nearby.chain([dir.join(word)]).chain(on_path.get(word).cloned()))
            };
            let named: Vec<(&str, PathBuf)> =
                words.iter().flat_map(|word| candidates(word).into_iter().map(|path| (*word, path))).collect();
            for (word, path) in
                named.into_iter().filter(|(_, path)| seen.insert(path.canonicalize().unwrap_or_default()))
            {
                let Some(file) = path.metadata().ok().filter(|file| file.is_file()) else { continue };
                let script = read_script(&path);
                // Hashing a large binary would slow down every step.
                let state = match &script {
                    Some(script) => sha256(script),
                    None if file.mode() & 0o111 != 0 && (word.contains('/') || on_path.get(word) == Some(&path)) => {
                        format!("{} {} {}", file.len(), file.mtime(), file.mtime_nsec())
                    }
                    None => continue,
                };
                *self.0.entry(format!("the program {word}")).or_default() += &state;
                if script.is_some() && on_path.get(word) != Some(&path) {
                    dirs.extend(path.parent().map(Into::into));
                }
                scripts.extend(script);
            }
        }
        Ok(())
    }
}

/// Maps each program name to the file that a shell would run for it.
fn programs_on_path(search_path: Option<OsString>, working_dir: &Path) -> HashMap<String, PathBuf> {
    let mut programs = HashMap::new();
    for dir in std::env::split_paths(&search_path.unwrap_or_default()) {
        for entry in std::fs::read_dir(working_dir.join(dir)).into_iter().flatten().flatten() {
            programs.entry(entry.file_name().display().to_string()).or_insert_with(|| entry.path());
        }
    }
    programs
}

fn read_script(path: &Path) -> Option<String> {
    let mut text = String::new();
    std::fs::File::open(path).ok()?.take(MAX_SCRIPT_BYTES).read_to_string(&mut text).ok()?;
    let is_script = text.starts_with("#!") || path.extension().is_some_and(|end| end == "sh");
    (is_script && (text.len() as u64) < MAX_SCRIPT_BYTES).then_some(text)
}

/// Hashes a file or a whole directory, independent of its location. A missing path is no error, because an earlier step
/// may create it.
fn hash_of_tree(path: &Path) -> Result<String> {
    if !path.exists() {
        return Ok(String::new());
    }
    let context = |path: &Path| format!("cannot read {}, on which a step depends", path.display());
    let mut files = Vec::new();
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let entry = entry.input(context(path))?;
        if entry.file_type().is_file() {
            let name = entry.path().strip_prefix(path).unwrap_or(entry.path()).display();
            files.push(format!("{name} {}", sha256(std::fs::read(entry.path()).input(context(entry.path()))?)));
        }
    }
    Ok(sha256(files.join("\n")))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::on_path("installer", "bin/installer", Some("the program installer"))]
    #[case::through_a_script("installer", "bin/helper", Some("the program helper"))]
    #[case::in_a_shell("sh -c true;./bin/helper", "bin/helper", Some("the program ./bin/helper"))]
    #[case::as_an_argument("kubectl apply --filename=chart/a.yaml", "chart/a.yaml", Some("the file chart/a.yaml"))]
    #[case::as_a_directory("kubectl apply -f chart", "chart/a.yaml", Some("the file chart"))]
    #[case::after_a_cd("sh -c cd;lib;./make.sh", "lib/make.sh", Some("the program ./make.sh"))]
    #[case::beside_a_script("sh lib/make.sh", "lib/part.sh", Some("the program /part.sh"))]
    #[case::listed("true", "listed/a.yaml", Some("listed (path 1)"))]
    #[case::unrelated("helper", "bin/installer", None)]
    fn an_edit_shows_if_the_command_depends_on_it(
        #[case] command: &str,
        #[case] edited: &str,
        #[case] shown: Option<&str>,
    ) {
        let dir = tempfile::tempdir().unwrap();
        let write = |name: &str, content: &str| {
            let path = dir.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, content).unwrap();
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
        };
        write("bin/installer", "#!/bin/sh\nhelper");
        write("lib/make.sh", r#""$(dirname "$0")/part.sh""#);
        ["lib/part.sh", "bin/helper", "chart/a.yaml", "listed/a.yaml"].iter().for_each(|name| write(name, "old"));
        let words = command.split(' ').map(Into::into).collect();
        let command =
            HostCommand { words, dir: dir.path().into(), search_path: Some("bin".into()), variable_prefix: "" };
        let inputs = HostInputs { paths: [dir.path().join("listed")].into(), commands: [command].into() };
        let before = Fingerprint::of(&inputs).unwrap();
        assert!(before.0.contains_key("the variable PATH"));
        write(edited, &(std::fs::read_to_string(dir.path().join(edited)).unwrap() + " # edited"));
        assert_eq!(before.difference(&Fingerprint::of(&inputs).unwrap()), shown);
    }
}
