//! The public API for tests written in Rust. It plans scenarios and steps, and hands them to the executor.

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
pub(crate) use queue::run_all;
#[cfg(feature = "trials")]
pub use trials::test_directory;

use crate::error::Result;
use crate::executor::{Outcome, RunContext, Stop};
use crate::options::Options;
use crate::plan::Plan;
use crate::provision::{self, AllSteps, ClusterSource};
use crate::report::files::remove_reports;
use crate::report::{Reporter, Style, Terminal};
use crate::spec::Scenario;

/// Validates a scenario and returns the names of the variants that [`run`] would run. Does not need Docker.
///
/// `scenario` is a file, or the name of a built-in scenario.
pub fn variants(scenario: impl AsRef<Path>, options: &Options) -> Result<Vec<String>> {
    let plans = Plan::of_all(&[Scenario::find(scenario.as_ref())?], options)?;
    Ok(plans.iter().map(|plan| plan.inputs.variant.clone()).collect())
}

/// Runs the variants of a scenario, and returns the error of the first one that does not pass.
///
/// `scenario` is a file, or the name of a built-in scenario. If all variants pass, returns their outcomes in order.
pub async fn run(scenario: impl AsRef<Path>, options: &Options) -> Result<Vec<Outcome>> {
    remove_earlier_reports(options)?;
    let scenario = Scenario::find(scenario.as_ref())?;
    run_until_failure(&Plan::of_all(std::slice::from_ref(&scenario), options)?, &scenario.file.name, options).await
}

/// Runs every variant of a scenario, even after one has failed, and returns their outcomes.
///
/// Returns an error only for bad input, or if a report cannot be written. If the environment fails, that variant's
/// outcome holds the error and no further variant starts.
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
    run_all(&plans, 1, reporter(&scenario.file.name, options)?, &Stop::default()).await
}

async fn run_until_failure(plans: &[Plan], name: &str, options: &Options) -> Result<Vec<Outcome>> {
    let mut reporter = reporter(name, options)?;
    let mut outcomes = Vec::new();
    for plan in plans {
        let outcome = run_and_report(plan, &mut reporter, &Stop::default()).await?;
        if let Some(error) = outcome.error {
            reporter.close()?;
            return Err(error.within(format!("variant {} (see {})", plan.inputs.variant, reporter.page().display())));
        }
        outcomes.push(outcome);
    }
    reporter.close()?;
    Ok(outcomes)
}

/// Returns an error only if the reports cannot be written. The run's own failure is in the outcome.
async fn run_and_report(plan: &Plan, reporter: &mut Reporter, stop: &Stop) -> Result<Outcome> {
    let recording = reporter.begin(&plan.inputs.scenario.file.name, &plan.inputs.variant)?;
    let context = RunContext { events: recording.events.clone(), out: recording.dir.clone(), stop: stop.clone() };
    let outcome = provision::run(plan, ClusterSource::of(plan), &AllSteps, &context).await;
    reporter.end(&recording)?;
    Ok(outcome)
}

fn remove_earlier_reports(options: &Options) -> Result<()> {
    options.out.as_deref().map_or(Ok(()), remove_reports)
}

/// Tests run in parallel, so by default each one gets its own output directory.
fn reporter(name: &str, options: &Options) -> Result<Reporter> {
    let unique_dir = || Path::new("hubspoke-out").join(format!("{name}-{}", hex::encode(rand::random::<[u8; 3]>())));
    let style = if options.quiet { Style::WarningsOnly } else { Style::Captured };
    Reporter::new(&options.out.clone().unwrap_or_else(unique_dir), Terminal::new(style))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A test awaits dozens of these on a 2 MiB stack, and may pass them to `tokio::spawn`.
    #[test]
    fn the_public_futures_are_small_and_send() {
        fn size_of_output<A, F: Future + Send>(_: impl Fn(A) -> F) -> usize {
            size_of::<F>()
        }
        let options = Options::new();
        let sizes = [
            size_of_output(|()| Clusters::boot(&[], &options)),
            size_of_output(|()| Clusters::attach("", &options)),
            size_of_output(|clusters: &'static mut Clusters| clusters.stop("")),
            size_of_output(Clusters::finish),
            size_of_output(|()| run("", &options)),
            size_of_output(|()| play("", &options)),
        ];
        assert!(sizes.iter().all(|size| *size < 16 << 10), "{sizes:?}");
    }
}
