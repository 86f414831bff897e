//! Runs generated scenarios on real clusters: the clean runs, the sweeps, each trial that runs alone, and the two runs
//! that confirm a finding.

mod alone;
mod clean_driver;
mod clean_runs;
mod confirm;
mod fault_driver;
mod jobs;
mod recorder;
mod runs;
mod sweep;
mod sweep_rules;
mod timers;

use std::collections::BTreeSet;

pub use runs::JobClusters;

use super::Searcher;
use super::baseline::Baseline;
use super::generate::GeneratedScenario;
use super::output_dir::SCENARIO;
use super::record::{RunPurpose, RunSeconds, RunSummary, subject_before};
use crate::error::Result;
use crate::provision::Driver;
use crate::report::RunRecord;
use runs::{RunClock, RunSetup, Start};

/// One of the jobs that try trials side by side, each on its own clusters.
struct Job<'a> {
    search: &'a Searcher<'a>,
    baseline: &'a Baseline,
    clusters: &'a JobClusters,
}

impl Searcher<'_> {
    fn setup<'a>(&'a self, scenario: &'a GeneratedScenario, clusters: &'a JobClusters, start: Start) -> RunSetup<'a> {
        RunSetup { target: &self.target, scenario, start, clusters, clock: RunClock::default() }
    }

    /// Runs a generated scenario in the directory `name`.
    async fn run_generated(
        &self,
        name: &str,
        setup: &RunSetup<'_>,
        driver: &dyn Driver,
    ) -> Result<(RunRecord, RunSeconds)> {
        let (dir, document) = (self.output.run(name), &setup.scenario.document);
        let plan = self.target.plan(document, &dir.join(SCENARIO), setup.uses_checkpoints())?;
        let run = Box::pin(setup.run(&plan, &dir, driver, self.stop)).await;
        // The file is written after the run, which may have discovered more secrets in it.
        self.target.write(document, &dir.join(SCENARIO), "")?;
        run
    }

    /// Leaves `subjects` out of later comparisons, because no fault explains their differences.
    fn ignore(&self, subjects: BTreeSet<String>) {
        for subject in subjects {
            if self.record.borrow_mut().ignored.insert(subject.clone()) {
                (self.say)(format!("no longer compared, because it does not depend on a fault alone: {subject}"));
            }
        }
    }

    /// Notes differences before `step` that did not come again with the same faults. The second time, they are left out
    /// of that comparison, because each sweep in which their race happens would be bisected.
    fn note_unexplained(&self, step: usize, subjects: &BTreeSet<String>) {
        let mut repeated = BTreeSet::from_iter(subjects.iter().map(|subject| subject_before(step, subject)));
        repeated.retain(|subject| !self.record.borrow_mut().unexplained.insert(subject.clone()));
        self.ignore(repeated);
    }
}

fn summary_of(name: &str, purpose: RunPurpose, faults: usize, run: &RunRecord, seconds: RunSeconds) -> RunSummary {
    let (is_rewound, note) = (run.reused.is_some(), run.notes.join("\n"));
    RunSummary { name: name.into(), purpose, faults, is_rewound, seconds, symptom: None, note }
}
