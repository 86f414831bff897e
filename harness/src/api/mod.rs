//! The API for tests written in Rust.

mod check;
mod clusters;
mod judge;
mod queue;
#[cfg(feature = "trials")]
mod trials;
mod verbs;

use std::path::Path;

pub use check::Check;
pub use clusters::Clusters;
pub use judge::Judge;
pub(crate) use queue::play_all;
#[cfg(feature = "trials")]
pub use trials::test_directory;

use crate::error::Result;
use crate::executor::{Outcome, RunContext, Stop};
use crate::options::Options;
use crate::plan::Plan;
use crate::provision::{self, AllSteps, ClusterSource};
use crate::report::files::remove_reports;
use crate::report::{Reporter, Style, Terminal};
use crate::spec::{Scenario, Verdict};

/// Validates a scenario, built-in by name or a file, and names the variants that [`run`] would play. Needs no Docker.
pub fn variants(scenario: impl AsRef<Path>, options: &Options) -> Result<Vec<String>> {
    let plans = Plan::of_all(&[Scenario::find(scenario.as_ref())?], options)?;
    Ok(plans.iter().map(|plan| plan.inputs.variant.clone()).collect())
}

/// Plays a scenario, built-in by name or a file, and stops at the first variant that does not pass.
///
/// Returns each variant's verdict, which is `None` where there is no judge.
pub async fn run(scenario: impl AsRef<Path>, options: &Options) -> Result<Vec<Option<Verdict>>> {
    remove_earlier_reports(options)?;
    let scenario = Scenario::find(scenario.as_ref())?;
    run_plans(&Plan::of_all(std::slice::from_ref(&scenario), options)?, &scenario.file.name, options).await
}

/// Plays every variant of a scenario, also after one has failed, and returns how each came out.
///
/// An error is bad input, or a report that cannot be written. Trouble with the machine is in an outcome, and is the last.
///
/// ```no_run
/// # async fn example() -> hubspoke::Result<()> {
/// for outcome in hubspoke::play("tests/my-bug.yaml", &hubspoke::Options::new()).await? {
///     assert!(outcome.passed() && outcome.warnings.is_empty(), "{outcome:#?}");
/// }
/// # Ok(()) }
/// ```
pub async fn play(scenario: impl AsRef<Path>, options: &Options) -> Result<Vec<Outcome>> {
    remove_earlier_reports(options)?;
    let scenario = Scenario::find(scenario.as_ref())?;
    let plans = Plan::of_all(std::slice::from_ref(&scenario), options)?;
    play_all(&plans, 1, reporter(&scenario.file.name, options)?, &Stop::default()).await
}

async fn run_plans(plans: &[Plan], name: &str, options: &Options) -> Result<Vec<Option<Verdict>>> {
    let mut reporter = reporter(name, options)?;
    let mut verdicts = Vec::new();
    for plan in plans {
        match play_and_report(plan, &mut reporter, &Stop::default()).await?.into_result() {
            Ok(verdict) => verdicts.push(verdict),
            Err(error) => {
                reporter.close()?;
                return Err(error.within(format!(
                    "variant {} (see {})",
                    plan.inputs.variant,
                    reporter.page().display()
                )));
            }
        }
    }
    reporter.close()?;
    Ok(verdicts)
}

/// An error is one of the reports. Whatever became of the run is in its outcome.
async fn play_and_report(plan: &Plan, reporter: &mut Reporter, stop: &Stop) -> Result<Outcome> {
    let recording = reporter.begin(&plan.inputs.scenario.file.name, &plan.inputs.variant)?;
    let context = RunContext { events: recording.events.clone(), out: recording.dir.clone(), stop: stop.clone() };
    let outcome = provision::run(plan, ClusterSource::of(plan), &AllSteps, &context).await;
    reporter.end(&recording)?;
    Ok(outcome)
}

fn remove_earlier_reports(options: &Options) -> Result<()> {
    options.out.as_deref().map_or(Ok(()), remove_reports)
}

/// Tests run side by side, so by default each gets a directory of its own.
fn reporter(name: &str, options: &Options) -> Result<Reporter> {
    let own = || Path::new("hubspoke-out").join(format!("{name}-{}", hex::encode(rand::random::<[u8; 3]>())));
    let style = if options.quiet { Style::Silent } else { Style::Captured };
    Reporter::new(&options.out.clone().unwrap_or_else(own), Terminal::new(style))
}
