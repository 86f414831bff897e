//! One test for each scenario and variant. Those that CI has no time for are ignored, and run at night.

use std::path::{Path, PathBuf};
use std::process::Command;

use hubspoke::Options;
use hubspoke_test_support::{binaries, out, repository};
use libtest_mimic::{Arguments, Failed, Trial};

const NIGHTLY_CONTROLS: [&str; 8] = [
    "addon-rollout::cached",
    "addon-rollout::more-workers",
    "hub-reimport::crd-kept",
    "hub-reimport::no-rebuild",
    "local-cluster-upgrade::kubernetes-upgrade",
    "local-cluster-upgrade::no-outage",
    "local-cluster-upgrade::pod-killed",
    "operator-upgrade::incomplete-fix",
];
const EXAMPLES_IN_CI: [&str; 2] = ["work-and-addon", "stale-greeting"];

fn files(dir: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(repository().join(dir)).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.filter(|file| file.extension().is_some_and(|end| end == "yaml")).collect();
    files.sort();
    files
}

/// Through the CLI, whose output can be held back until a test has failed.
fn play(file: &Path, variant: &str, name: &str) -> Result<(), Failed> {
    let mut command = Command::new(binaries().join("hubspoke"));
    let output = command.arg("run").arg(file).args(["--variant", variant, "--out"]).arg(out(name)).output()?;
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
    }
}

fn main() {
    let mut trials = Vec::new();
    for (dir, examples) in [("scenarios", false), ("scenarios/examples", true)] {
        for file in files(dir) {
            let scenario = file.file_stem().unwrap().to_str().unwrap();
            for variant in hubspoke::variants(&file, &Options::new()).unwrap_or_else(|error| panic!("{error}")) {
                let (name, file) = (format!("{scenario}::{variant}"), file.clone());
                let nightly =
                    NIGHTLY_CONTROLS.contains(&name.as_str()) || examples && !EXAMPLES_IN_CI.contains(&scenario);
                trials.push(Trial::test(name.clone(), move || play(&file, &variant, &name)).with_ignored_flag(nightly));
            }
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
