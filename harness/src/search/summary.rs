//! search.md.

use super::record::{Finding, Record, Tried};

const RESULTS: [(Tried, &str); 7] = [
    (Tried::Finding, "findings"),
    (Tried::Duplicate, "duplicates"),
    (Tried::Unconfirmed, "unconfirmed"),
    (Tried::Inconclusive, "inconclusive"),
    (Tried::Harmless, "harmless"),
    (Tried::Unreached, "not reached"),
    (Tried::Untried, "not tried"),
];
/// Of one finding, and of the text in one cell. search.json has all.
const MAX_DIFFERENCES: usize = 20;
const MAX_CELL: usize = 200;

/// Such as `of 12 trials, findings: 1, ...`.
pub fn counts(record: &Record) -> String {
    let counts = RESULTS.map(|(result, label)| format!("{label}: {}", record.count(result)));
    format!("of {} trials, {}", record.trials.len(), counts.join(", "))
}

pub fn of(record: &Record) -> String {
    let mut text = format!("# Search of {}/{}\n\n", record.scenario, record.variant);
    let Some(points) = record.points else {
        return text + "The clean runs are not over, and nothing has been tried.\n";
    };
    text += &format!(
        "The clean runs have {points} points. Left out, because some run lacked them: {} kinds of requests.\n\n",
        record.unsteady
    );
    let part = if record.shard.is_some() { " in this shard" } else { "" };
    text += &format!("After {:.0} s{part}, {}.\n", record.seconds, counts(record));
    for finding in &record.findings {
        text += &section(finding, record);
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

fn section(Finding { trial, symptom, command }: &Finding, record: &Record) -> String {
    let mut text =
        format!("\n## Finding {}\n\nAfter {}, {}.\n\n", trial.id, escaped(&trial.to_string()), symptom.headline());
    if let Some(step) = &symptom.failed_step {
        text.extend(step.message.lines().map(|line| format!("    {line}\n")));
        text += "\nThe run ended there, so what any later step does is missing too.\n\n";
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
    let mut duplicates =
        record.trials.iter().filter(|entry| entry.result == Tried::Duplicate && entry.note == trial.id).peekable();
    if duplicates.peek().is_some() {
        text += "\nThe same symptom came after:\n\n";
        text.extend(duplicates.map(|entry| format!("- {}\n", escaped(&entry.trial.to_string()))));
    }
    text
}

fn escaped(text: &str) -> String {
    text.replace('|', "\\|").replace('*', "\\*").replace('<', "\\<")
}
