//! Renders junit.xml from the run records.

use std::collections::HashMap;
use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::RunRecord;
use crate::error::{Context, Error, Result};

/// Renders a test suite for each scenario, with a test case for each run.
pub fn render(records: &[RunRecord]) -> Result<String> {
    let mut report = Report::new("hubspoke");
    let mut times_seen: HashMap<(&str, String), u32> = HashMap::new();
    for runs in records.chunk_by(|one, other| one.scenario == other.scenario) {
        let mut suite = TestSuite::new(runs[0].scenario.as_str());
        for run in runs {
            let mut name = format!("{} [{}]", run.variant, run.stack);
            let nth = *times_seen.entry((&run.scenario, name.clone())).and_modify(|times| *times += 1).or_insert(1);
            // Number the repeats, because GitLab keeps only the first test case with a given name.
            if nth > 1 {
                name += &format!(" #{nth}");
            }
            suite.add_test_case(case(name, run));
        }
        report.add_test_suite(suite);
    }
    report.to_string().environment("cannot make junit.xml")
}

fn case(name: String, record: &RunRecord) -> TestCase {
    let status = match &record.error {
        Some(error) => failure(error),
        None => TestCaseStatus::success(),
    };
    let steps = record.steps.iter().map(|step| format!("{:?} {:.1}s {}\n", step.status, step.seconds, step.name));
    let mut case = TestCase::new(name, status);
    case.set_classname(record.scenario.as_str())
        .set_time(Duration::try_from_secs_f64(record.seconds).unwrap_or_default())
        .add_property(("stack", record.stack.as_str()))
        .add_property(("outcome", record.outcome().as_str()))
        .add_properties(record.partial.then_some(("partial", "true")))
        .add_properties(record.origin().as_deref().map(|origin| ("origin", origin)))
        .add_properties(record.overrides().iter().map(|line| ("override", line.as_str())))
        .set_system_out(
            record
                .origin()
                .map(|origin| format!("partial run: {origin}\n"))
                .into_iter()
                .chain(steps)
                .collect::<String>(),
        );
    if !record.warnings.is_empty() {
        // Write warnings both as properties and as stderr, because CI systems differ in which they show.
        case.add_properties(record.warnings.iter().map(|warning| ("warning", warning.as_str())));
        case.set_system_err(record.warnings.iter().map(|warning| format!("warning: {warning}\n")).collect::<String>());
    }
    case
}

fn failure(error: &Error) -> TestCaseStatus {
    let (kind, name) = match error {
        Error::Failed(_) => (NonSuccessKind::Failure, "failed"),
        Error::Inconclusive(_) => (NonSuccessKind::Error, "inconclusive"),
        Error::Input(_) => (NonSuccessKind::Error, "input"),
        Error::Environment(_) => (NonSuccessKind::Error, "environment"),
        Error::Interrupted => (NonSuccessKind::Error, "interrupted"),
    };
    let mut status = TestCaseStatus::non_success(kind);
    status.set_type(name);
    let text = error.to_string();
    status.set_message(text.lines().next().unwrap_or_default()).set_description(text.as_str());
    status
}
