//! Renders a search's record as search.md, the summary that users read.

use super::record::{Finding, SearchRecord, TrialResult};

const RESULTS: [(TrialResult, &str); 7] = [
    (TrialResult::Finding, "findings"),
    (TrialResult::Duplicate, "duplicates"),
    (TrialResult::Unconfirmed, "unconfirmed"),
    (TrialResult::Inconclusive, "inconclusive"),
    (TrialResult::Harmless, "harmless"),
    (TrialResult::Unreached, "not reached"),
    (TrialResult::Untried, "not tried"),
];
/// The table of one finding has at most this many rows. search.json has every difference in full.
const MAX_DIFFERENCES: usize = 20;
/// The longest text in one cell of that table.
const MAX_CELL: usize = 200;

/// The number of trials with each result, such as `of 12 trials, findings: 1, ...`.
pub fn counts(record: &SearchRecord) -> String {
    let counts = RESULTS.map(|(result, label)| format!("{label}: {}", record.count(result)));
    format!("of {} trials, {}", record.trials.len(), counts.join(", "))
}

pub fn of(record: &SearchRecord) -> String {
    let mut text = format!("# Search of {}/{}\n\n", record.scenario, record.variant);
    let Some(points) = record.points else {
        return text + "The clean runs have not finished, so no trial has run.\n";
    };
    text += &format!(
        "The clean runs have {points} points. {} kinds of requests are skipped, because they did not occur in every clean run.\n\n",
        record.unstable_series
    );
    let part = if record.shard.is_some() { " in this shard" } else { "" };
    text += &format!("After {:.0} s{part}, {}.\n", record.seconds, counts(record));
    for finding in &record.findings {
        text += &finding_section(finding, record);
    }
    for (result, label) in RESULTS.iter().skip(2).filter(|(result, _)| record.count(*result) > 0) {
        text += &format!("\n## Trials: {label}\n\n");
        for entry in record.trials.iter().filter(|entry| entry.result == *result) {
            let note = entry.note.lines().next().map(|line| format!(": {line}")).unwrap_or_default();
            text += &format!("- `{}`, {}{note}\n", entry.trial.id, escaped(&entry.trial.to_string()));
        }
    }
    text
}

fn finding_section(Finding { trial, symptom, command }: &Finding, record: &SearchRecord) -> String {
    let mut text =
        format!("\n## Finding {}\n\nAfter {}, {}.\n\n", trial.id, escaped(&trial.to_string()), symptom.headline());
    if let Some(step) = &symptom.failed_step {
        text.extend(step.message.lines().map(|line| format!("    {line}\n")));
        text += "\nThe run ended there, so the effects of all later steps are missing too.\n\n";
    }
    if !symptom.differences.is_empty() {
        text += "| what | in the clean runs | with the fault |\n|---|---|---|\n";
    }
    for difference in symptom.differences.iter().take(MAX_DIFFERENCES) {
        let cells = [&difference.subject, &difference.clean, &difference.seen]
            .map(|cell| escaped(&format!("{cell:.MAX_CELL$}")));
        text += &format!("| {} |\n", cells.join(" | "));
    }
    text += &format!("\n```sh\n{command}\n```\n");
    let mut duplicates = record
        .trials
        .iter()
        .filter(|entry| entry.result == TrialResult::Duplicate && entry.note == trial.id)
        .peekable();
    if duplicates.peek().is_some() {
        text += "\nThese faults caused the same symptom:\n\n";
        text.extend(duplicates.map(|entry| format!("- {}\n", escaped(&entry.trial.to_string()))));
    }
    text
}

fn escaped(text: &str) -> String {
    text.replace('|', "\\|").replace('*', "\\*").replace('<', "\\<")
}
