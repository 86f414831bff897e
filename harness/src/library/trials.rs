//! A directory of scenarios as tests.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, LazyLock};

use libtest_mimic::{Arguments, Trial};

use crate::error::{Context, Error, Result};
use crate::options::Options;
use crate::plan::Plan;
use crate::spec::Scenario;
use crate::spec::search::search;

/// The whole `main` of a test target that has `harness = false`: a test for each variant of each scenario under `dir`.
///
/// A test is named like `upgrades/my-bug::fixed`, and `cargo test` and `cargo nextest` list and filter it as any other.
/// A variant that does not support the stack is ignored. A file that cannot be read is a test that fails.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     hubspoke::test_directory("tests/scenarios", &hubspoke::Options::new())
/// }
/// ```
pub fn test_directory(dir: impl AsRef<Path>, options: &Options) -> ExitCode {
    let arguments = Arguments::from_args();
    // libtest-mimic captures nothing, and the tests run side by side.
    let options = Options { quiet: options.quiet || !arguments.nocapture, ..options.clone() };
    let trials = trials(dir.as_ref(), &options).unwrap_or_else(|error| vec![failing("scenarios".into(), error)]);
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// Whether the flags fit the directory as a whole. It is worked out only if a test runs.
type FlagCheck = Arc<LazyLock<Result<()>, Box<dyn FnOnce() -> Result<()> + Send>>>;

fn trials(dir: &Path, options: &Options) -> Result<Vec<Trial>> {
    let files = search(dir)?.scenarios;
    if files.is_empty() {
        return Err(Error::Input(format!("{} holds no scenario", dir.display())));
    }
    let (all_files, all_options) = (files.clone(), options.clone());
    let flags: FlagCheck = Arc::new(LazyLock::new(Box::new(move || check_flags(&all_files, &all_options))));
    let mut trials = Vec::new();
    for file in files {
        let name = file.strip_prefix(dir).unwrap_or(&file).with_extension("").display().to_string();
        match trials_of(&file, &name, options, &flags) {
            Ok(of_file) => trials.extend(of_file),
            Err(error) => trials.push(failing(name, error)),
        }
    }
    Ok(trials)
}

fn trials_of(file: &Path, name: &str, options: &Options, flags: &FlagCheck) -> Result<Vec<Trial>> {
    let scenario = Scenario::find(file)?;
    let mut trials = Vec::new();
    for variant in Plan::variants_of(&scenario, options)? {
        let out = options.out.as_deref().unwrap_or(Path::new("hubspoke-out")).join(format!("{name}-{}", variant.name));
        let options = options.clone().variant(&variant.name).out(out);
        let (scenario, flags) = (scenario.clone(), flags.clone());
        let test = move || {
            Result::clone(&flags)?;
            Ok(play(&scenario, &options)?)
        };
        trials.push(Trial::test(format!("{name}::{}", variant.name), test).with_ignored_flag(!variant.is_supported));
    }
    Ok(trials)
}

fn failing(name: String, error: Error) -> Trial {
    Trial::test(name, move || Err(error.into()))
}

fn check_flags(files: &[PathBuf], options: &Options) -> Result<()> {
    if options.set.is_empty() && options.images.is_empty() {
        return Ok(());
    }
    // A scenario that cannot be planned fails in its own test.
    let plans_of = |file: &PathBuf| Plan::of(&Scenario::find(file)?, options);
    let plans: Vec<Plan> = files.iter().filter_map(|file| plans_of(file).ok()).flatten().collect();
    if plans.is_empty() { Ok(()) } else { Plan::check_flags(&plans, options) }
}

fn play(scenario: &Scenario, options: &Options) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().environment("cannot start")?;
    runtime.block_on(super::run_plans(&Plan::of(scenario, options)?, &scenario.file.name, options))?;
    Ok(())
}
