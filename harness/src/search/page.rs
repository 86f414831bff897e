//! Renders a search's record as search.html.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::record::{Finding, RunPurpose, SearchRecord, TrialRecord, TrialResult};
use super::schedule::Trial;
use super::summary;
use crate::error::Result;
use crate::report::render_page;

const PURPOSES: [(RunPurpose, &str); 6] = [
    (RunPurpose::Clean, "clean runs"),
    (RunPurpose::Sweep, "sweeps"),
    (RunPurpose::Alone, "trials alone"),
    (RunPurpose::Repeat, "repeats of a symptom"),
    (RunPurpose::Control, "controls"),
    (RunPurpose::Slow, "slow runs without faults"),
];

pub fn render(record: &SearchRecord) -> Result<String> {
    let results = Vec::from_iter(TrialResult::LABELS.into_iter().filter(|(result, _)| record.count(*result) > 0));
    let trials_with = |&(result, label): &(TrialResult, &str)| {
        let trials = record.trials.iter().filter(|entry| entry.result == result);
        json!({"result": result, "label": label, "trials": Value::from_iter(trials.map(trial_row))})
    };
    let coverage = |title: &str, key: fn(&Trial) -> String| {
        let mut rows: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for entry in &record.trials {
            let counts = rows.entry(key(&entry.trial)).or_insert_with(|| vec![0; results.len()]);
            counts
                .iter_mut()
                .zip(&results)
                .for_each(|(count, (result, _))| *count += usize::from(entry.result == *result));
        }
        json!({"title": title, "rows": Vec::from_iter(rows)})
    };
    let page = json!({
        "search": record,
        "withoutAFault": Vec::from_iter(record.seen_without_a_fault()),
        "coverage": format!("{:?}", record.coverage()),
        "rechecks": summary::rechecks(record),
        "results": Value::from_iter(results.iter().map(trials_with)),
        "findings": Value::from_iter(record.findings.iter().map(|finding| finding_section(finding, record))),
        "tables": [
            coverage("client", |trial| format!("{} on {}", trial.point.series.client_label(), trial.point.series.cluster)),
            coverage("resource", |trial| trial.point.series.resource.clone()),
            coverage("fault", |trial| trial.fault.label().into()),
        ],
        "times": time_rows(record),
    });
    render_page("search.html", include_str!("search.html"), &page)
}

fn trial_row(entry: &TrialRecord) -> Value {
    json!({"id": entry.trial.id, "title": entry.trial.to_string(), "note": entry.note, "run": entry.run})
}

fn finding_section(finding: &Finding, record: &SearchRecord) -> Value {
    let mut section = json!(finding);
    section["title"] = finding.trial.to_string().into();
    section["headline"] = finding.symptom.headline().into();
    section["bugReport"] = summary::bug_report(finding, record).into();
    section["duplicates"] = record.duplicates_of(finding).map(|entry| entry.trial.to_string()).collect();
    section
}

fn time_rows(record: &SearchRecord) -> Vec<Value> {
    let row = |(purpose, label): (RunPurpose, &str)| {
        let runs = Vec::from_iter(record.runs.iter().filter(|run| run.purpose == purpose));
        let mut seconds = [0.0; 4];
        for run in &runs {
            let own = [run.seconds.start, run.seconds.steps, run.seconds.compare, run.seconds.finish];
            seconds.iter_mut().zip(own).for_each(|(sum, part)| *sum += part);
        }
        let rewound = runs.iter().filter(|run| run.is_rewound).count();
        (!runs.is_empty()).then(|| json!({"label": label, "runs": runs.len(), "rewound": rewound, "seconds": seconds}))
    };
    PURPOSES.into_iter().filter_map(row).collect()
}
