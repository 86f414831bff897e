//! Runs generated scenarios on real clusters: the clean runs, the sweeps, each trial that runs alone, and the two runs
//! that confirm a finding.

mod alone;
mod clean_driver;
mod clean_runs;
mod confirm;
mod fault_driver;
mod recorder;
mod runs;
mod sweep;
mod sweep_rules;

pub use runs::SearchClusters;

use super::Searcher;
use super::generate::GeneratedScenario;
use super::output_dir::SCENARIO;
use super::record::{RunPurpose, RunSeconds, RunSummary};
use crate::error::Result;
use crate::provision::Driver;
use crate::report::RunRecord;
use runs::{RunClock, RunSetup, Start};

impl Searcher<'_> {
    fn setup<'a>(&'a self, scenario: &'a GeneratedScenario, start: Start) -> RunSetup<'a> {
        RunSetup { target: &self.target, scenario, start, clusters: &self.clusters, clock: RunClock::default() }
    }

    /// How a run starts whose first fault is injected before the step with the index `step`.
    fn start_for(&self, step: usize) -> Start {
        if self.baseline.can_rewind { Start::Rewind(step) } else { Start::AsPlanned { prefetch: true } }
    }

    /// Runs a generated scenario in the directory `name`.
    async fn run_generated(
        &self,
        name: &str,
        setup: &RunSetup<'_>,
        driver: &dyn Driver,
    ) -> Result<(RunRecord, RunSeconds)> {
        let (dir, document) = (self.output.run(name), &setup.scenario.document);
        let plan = self.target.plan(document, &dir.join(SCENARIO), matches!(setup.start, Start::AsPlanned { .. }))?;
        let run = Box::pin(setup.run(&plan, &dir, driver, self.stop)).await;
        // The file is written after the run, which may have discovered more secrets in it.
        self.target.write(document, &dir.join(SCENARIO), "")?;
        run
    }

    fn add_run(&mut self, name: &str, purpose: RunPurpose, faults: usize, run: &RunRecord, seconds: RunSeconds) {
        let (is_rewound, note) = (run.reused.is_some(), run.notes.join("\n"));
        self.record.runs.push(RunSummary {
            name: name.into(),
            purpose,
            faults,
            is_rewound,
            seconds,
            symptom: None,
            note,
        });
    }
}
