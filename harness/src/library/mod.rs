//! The API for tests written in Rust.

mod check;
mod clusters;
mod verbs;

use std::path::Path;

pub use check::Check;
pub use clusters::Clusters;

use crate::error::Result;
use crate::options::Options;
use crate::report::{Reporter, Style, Terminal};
use crate::runner::{Stop, play};
use crate::spec::{Scenario, Verdict};

/// Validates a scenario, built-in by name or a file, and names the variants that [`run`] would play. Needs no Docker.
pub fn variants(scenario: impl AsRef<Path>, options: &Options) -> Result<Vec<String>> {
    Ok(options.plans(&[Scenario::find(scenario.as_ref())?])?.into_iter().map(|plan| plan.variant).collect())
}

/// Plays a scenario, built-in by name or a file, and stops at the first variant that does not pass.
///
/// Returns each variant's verdict, which is `None` where there is no judge.
pub async fn run(scenario: impl AsRef<Path>, options: &Options) -> Result<Vec<Option<Verdict>>> {
    let scenario = Scenario::find(scenario.as_ref())?;
    let plans = options.plans(std::slice::from_ref(&scenario))?;
    let mut reporter = reporter(&scenario.file.name, options)?;
    for plan in &plans {
        let recording = reporter.begin(plan, &options.command(plan))?;
        play(plan, &options.settings, &recording.events, recording.dir.clone(), &Stop::default()).await;
        reporter.end(&recording)?;
        if let Some(error) = reporter.records.last().and_then(|record| record.error.clone()) {
            reporter.close()?;
            return Err(error.within(format!(
                "variant {} (see {})",
                plan.variant,
                reporter.dir.join("report.html").display()
            )));
        }
    }
    reporter.close()?;
    Ok(reporter.records.iter().map(|record| record.verdict).collect())
}

/// Tests run side by side, so by default each gets a directory of its own.
fn reporter(name: &str, options: &Options) -> Result<Reporter> {
    let own = || Path::new("hubspoke-out").join(format!("{name}-{}", hex::encode(rand::random::<[u8; 3]>())));
    Reporter::new(
        &options.out.clone().unwrap_or_else(own),
        Terminal::new(if options.quiet { Style::Silent } else { Style::Captured }),
    )
}
