//! A directory of scenarios as tests.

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
        return Err(Error::input(format!("{} holds no scenario", dir.display())));
    }
    let (all_files, all_options) = (files.clone(), options.clone());
    let flags: FlagCheck = Arc::new(LazyLock::new(Box::new(move || check_flags(&all_files, &all_options))));
    let mut trials = Vec::new();
    for file in files {
        let name = file.strip_prefix(dir).unwrap_or(&file).with_extension("").display().to_string();
        match trials_of(&file, &name, options, &flags) {
            Ok(of_file) => trials.extend(of_file),
            Err(error) => {
                let out = out_of(options).to_owned();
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
        let out = out_of(options).join(format!("{name}-{}", variant.name));
        let options = options.clone().variant(&variant.name).out(out);
        let (scenario, flags) = (scenario.clone(), flags.clone());
        let test = move || {
            super::remove_earlier_reports(&options)?;
            Result::clone(&flags)?;
            Ok(play(&scenario, &options)?)
        };
        trials.push(Trial::test(format!("{name}::{}", variant.name), test).with_ignored_flag(!variant.is_supported));
    }
    Ok(trials)
}

fn out_of(options: &Options) -> &Path {
    options.out.as_deref().unwrap_or(Path::new("hubspoke-out"))
}

/// The variants of a `file` that cannot be read are unknown. Their directories start with `prefix`, and name the file.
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
