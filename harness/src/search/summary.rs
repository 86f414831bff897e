//! Renders a search's record as search.md, the summary that users read.

use super::record::{Finding, SearchRecord, TrialResult};

/// The table of one finding has at most this many rows. search.json has every difference in full.
const MAX_DIFFERENCES: usize = 20;
/// The longest text in one cell of that table.
const MAX_CELL: usize = 200;

/// The number of trials with each result, such as `of 12 trials, findings: 1, ...`.
pub fn counts(record: &SearchRecord) -> String {
    let counts = TrialResult::LABELS.map(|(result, label)| format!("{label}: {}", record.count(result)));
    let doubt = "; a run had a symptom that no finding explains, which the report lists";
    let doubt = if record.has_an_unexplained_symptom() { doubt } else { "" };
    format!("of {} trials, {}{doubt}", record.trials.len(), counts.join(", "))
}

/// What `--recheck` has shown, if it was used.
pub fn rechecks(record: &SearchRecord) -> Option<String> {
    let rechecked = Vec::from_iter(record.rechecked());
    let count = |results: &[TrialResult]| rechecked.iter().filter(|entry| results.contains(&entry.result)).count();
    let (harmless, missed) = (count(&[TrialResult::Harmless]), count(&[TrialResult::Finding, TrialResult::Duplicate]));
    let all = rechecked.len();
    (all > 0).then(|| format!("Of {all} pruned or recovered trials that were chosen to run alone too, {harmless} were harmless, and {missed} had a finding's symptom."))
}

/// A finding as Markdown that can be pasted into a bug tracker.
pub fn bug_report(finding: &Finding, record: &SearchRecord) -> String {
    let Finding { trial, symptom, command, images, .. } = finding;
    let mut text = format!(
        "### What happened\n\nThe scenario {}/{} passes without a fault. ",
        escaped(&record.scenario),
        escaped(&record.variant)
    );
    text += &symptom_text(finding);
    text += &format!(
        "\n### How to reproduce it\n\nThe attached `{}.yaml` is a hubspoke scenario. Its variant `faulty` had this \
         symptom on new clusters, and its variant `control`, which has no fault, did not.\n\n{}",
        trial.id,
        code_block(command)
    );
    if !images.is_empty() {
        text += &format!("\n### Images\n\n{}", code_block(&images.join("\n")));
    }
    format!("## After {}, {}\n\n{text}", trial.fault.label(), escaped(&symptom.headline()))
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
    text.extend(rechecks(record).map(|line| line + "\n"));
    for finding in &record.findings {
        text += &finding_section(finding, record);
    }
    for (result, label) in TrialResult::LABELS.iter().skip(2).filter(|(result, _)| record.count(*result) > 0) {
        text += &format!("\n## Trials: {label}\n\n");
        for entry in record.trials.iter().filter(|entry| entry.result == *result) {
            let note = entry.note.lines().next().map(|line| format!(": {line}")).unwrap_or_default();
            text += &format!("- `{}`, {}{note}\n", entry.trial.id, escaped(&entry.trial.to_string()));
        }
    }
    let mut failed = record.runs.iter().filter(|run| run.symptom.is_some()).peekable();
    if failed.peek().is_some() {
        text += "\n## Runs with a symptom\n\nIf no finding has the same symptom, it may take two faults or a race.\n\n";
        text.extend(
            failed.map(|run| format!("- `{}`: {}\n", run.name, escaped(run.symptom.as_deref().unwrap_or_default()))),
        );
    }
    if record.seen_without_a_fault().next().is_some() {
        text += "\n## Also seen without a fault\n\nAn equally slow run without faults had these values too, so they are not symptoms after these steps.\n\n";
        text.extend(record.seen_without_a_fault().map(|difference| format!("- {}\n", escaped(difference))));
    }
    if !record.ignored.is_empty() {
        text += "\n## No longer compared\n\nThese differed before any fault, in a control, or twice without a cause, or --ignore names them.\n\n";
        text.extend(record.ignored.iter().map(|subject| format!("- {}\n", escaped(subject))));
    }
    text
}

fn finding_section(finding: &Finding, record: &SearchRecord) -> String {
    let mut text =
        format!("\n## Finding {}\n\n{}\n{}", finding.trial.id, symptom_text(finding), code_block(&finding.command));
    let mut duplicates = record.duplicates_of(finding).peekable();
    if duplicates.peek().is_some() {
        text += "\nThese faults caused the same symptom:\n\n";
        text.extend(duplicates.map(|entry| format!("- {}\n", escaped(&entry.trial.to_string()))));
    }
    text
}

fn symptom_text(Finding { trial, symptom, .. }: &Finding) -> String {
    let place = symptom.before_step.map(|number| format!(" before step {number}")).unwrap_or_default();
    let mut text = format!("After {}, {}{place}.\n\n", escaped(&trial.to_string()), escaped(&symptom.headline()));
    if let Some(step) = &symptom.failed_step {
        text += &code_block(&step.message);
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
    text
}

/// An indented block, because text from a cluster could close a fenced one.
fn code_block(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}

fn escaped(text: &str) -> String {
    text.replace('|', "\\|").replace('*', "\\*").replace('<', "\\<")
}
