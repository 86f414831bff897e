//! Turns a directory of scenarios into tests for `cargo test` and `cargo nextest`, using libtest-mimic.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, LazyLock};

use libtest_mimic::{Arguments, Trial};

use crate::error::{Context, Error, Result};
use crate::options::Options;
use crate::plan::Plan;
use crate::report::files::remove_reports;
use crate::spec::search::search;
use crate::spec::{Scenario, reader};

/// Runs each variant of each scenario under `dir` as a test. Call it from the `main` of a test target that has `harness
/// = false`.
///
/// Tests have names like `upgrades/my-bug::fixed`, which `cargo test` and `cargo nextest` list and filter as usual. A
/// variant that does not support the stack is ignored. A file that cannot be read becomes a failing test.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     hubspoke::test_directory("tests/scenarios", &hubspoke::Options::new())
/// }
/// ```
pub fn test_directory(dir: impl AsRef<Path>, options: &Options) -> ExitCode {
    let arguments = Arguments::from_args();
    // libtest-mimic does not capture output, so the progress of parallel tests would be interleaved.
    let options = Options { quiet: options.quiet || !arguments.nocapture, ..options.clone() };
    let trials = trials(dir.as_ref(), &options).unwrap_or_else(|error| vec![failing_trial("scenarios".into(), error)]);
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// Whether each param and image override applies to at least one scenario in the directory. Evaluated when the first
/// test runs, so that listing the tests stays fast.
type FlagCheck = Arc<LazyLock<Result<()>, Box<dyn FnOnce() -> Result<()> + Send>>>;

fn trials(dir: &Path, options: &Options) -> Result<Vec<Trial>> {
    let files = search(dir)?.scenarios;
    if files.is_empty() {
        return Err(Error::input(format!("{} holds no scenario", dir.display())));
    }
    let (all_files, all_options) = (files.clone(), options.clone());
    let flags: FlagCheck = Arc::new(LazyLock::new(Box::new(move || check_flags(&all_files, &all_options))));
    let mut trials = Vec::new();
    for file in files {
        let name = file.strip_prefix(dir).unwrap_or(&file).with_extension("").display().to_string();
        match trials_of(&file, &name, options, &flags) {
            Ok(file_trials) => trials.extend(file_trials),
            Err(error) => {
                let out = output_dir(options).to_owned();
                trials.push(Trial::test(name.clone(), move || {
                    remove_reports_of(&file, &out.join(name))?;
                    Err(error.into())
                }));
            }
        }
    }
    Ok(trials)
}

fn trials_of(file: &Path, name: &str, options: &Options, flags: &FlagCheck) -> Result<Vec<Trial>> {
    let scenario = Scenario::find(file)?;
    let mut trials = Vec::new();
    for variant in Plan::variants_of(&scenario, options)? {
        let out = output_dir(options).join(format!("{name}-{}", variant.name));
        let options = options.clone().variant(&variant.name).out(out);
        let (scenario, flags) = (scenario.clone(), flags.clone());
        let test = move || {
            super::remove_earlier_reports(&options)?;
            Result::clone(&flags)?;
            Ok(run_scenario(&scenario, &options)?)
        };
        trials.push(Trial::test(format!("{name}::{}", variant.name), test).with_ignored_flag(!variant.is_supported));
    }
    Ok(trials)
}

fn output_dir(options: &Options) -> &Path {
    options.out.as_deref().unwrap_or(Path::new("hubspoke-out"))
}

/// Removes the earlier reports of a scenario `file` that can no longer be read. Its variants are unknown, so this looks
/// for directories that start with `prefix` and whose summary mentions the file.
fn remove_reports_of(file: &Path, prefix: &Path) -> Result<()> {
    for dir in reader::entries(prefix.parent().unwrap_or(prefix)).unwrap_or_default() {
        let summary = || std::fs::read_to_string(dir.join("summary.md")).unwrap_or_default();
        if dir.to_string_lossy().starts_with(&*prefix.to_string_lossy()) && summary().contains(&*file.to_string_lossy())
        {
            remove_reports(&dir)?;
        }
    }
    Ok(())
}

fn failing_trial(name: String, error: Error) -> Trial {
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

fn run_scenario(scenario: &Scenario, options: &Options) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().environment("cannot start")?;
    runtime.block_on(super::run_until_failure(&Plan::of(scenario, options)?, &scenario.file.name, options))?;
    Ok(())
}
