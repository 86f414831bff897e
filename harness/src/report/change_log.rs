//! Lists what happened in a run, across all clusters and in order: steps, faults, changes to objects, events and restarts.
//!
//! The page filters the rows with style sheets alone, so that it also works where a CI server forbids scripts. Each row
//! has a numbered class for each filter, so no text from a cluster gets into a style sheet.

use std::collections::BTreeSet;

use serde::Serialize;

use super::record::{RunRecord, StepRecord};
use crate::events::{FieldChange, ObjectChange, Status};

/// The browser lays out a group of rows only when it is scrolled into view.
const ROWS_PER_GROUP: usize = 100;

#[derive(Serialize)]
pub struct ChangeLog {
    filters: [Filter; 3],
    groups: Vec<Vec<Row>>,
    rows: usize,
}

#[derive(Serialize)]
struct Filter {
    name: &'static str,
    /// The class of the option with index N is the filter's name followed by N.
    options: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    class: String,
    time: String,
    cluster: String,
    title: String,
    client: String,
    details: String,
}

/// A row before its classes are known.
#[derive(Default)]
struct LogEntry {
    at: f64,
    style: &'static str,
    clusters: Vec<String>,
    /// `None` for a step, a fault or a problem, which stays visible whatever the kind and the client.
    kind: Option<String>,
    client: String,
    title: String,
    details: String,
}

pub fn change_log(record: &RunRecord) -> ChangeLog {
    let entries = entries(record);
    let filter = |name, options: BTreeSet<&String>| Filter {
        name,
        options: options.into_iter().filter(|option| !option.is_empty()).cloned().collect(),
    };
    let changes = || entries.iter().filter(|entry| entry.kind.is_some());
    let filters = [
        filter("cluster", entries.iter().flat_map(|entry| &entry.clusters).collect()),
        filter("kind", changes().flat_map(|entry| &entry.kind).collect()),
        filter("client", changes().map(|entry| &entry.client).collect()),
    ];
    let groups = entries.chunks(ROWS_PER_GROUP).map(|group| group.iter().map(|entry| row(entry, &filters)).collect());
    ChangeLog { groups: groups.collect(), rows: entries.len(), filters }
}

fn entries(record: &RunRecord) -> Vec<LogEntry> {
    let steps = record.steps.iter().chain(record.inner_steps.iter().filter(|step| step.fault));
    let mut entries: Vec<LogEntry> = steps.filter(|step| step.status != Status::Skipped).map(step_entry).collect();
    entries.extend(record.firings.iter().map(|firing| LogEntry {
        at: firing.at,
        style: "fault",
        clusters: vec![firing.cluster.clone()],
        title: format!("rule {} fired on {}", firing.rule, firing.request),
        ..LogEntry::default()
    }));
    entries.extend(record.problems.iter().map(|problem| LogEntry {
        at: problem.at,
        style: "problem",
        clusters: vec![problem.cluster.clone()],
        title: problem.message.clone(),
        ..LogEntry::default()
    }));
    entries.extend(record.changes.iter().map(|(at, change)| change_entry(*at, change)));
    entries.sort_by(|one, other| one.at.total_cmp(&other.at));
    entries
}

fn step_entry(step: &StepRecord) -> LogEntry {
    let failure = if step.status == Status::Failed { ", which failed" } else { "" };
    LogEntry {
        at: step.at,
        style: if step.fault { "fault" } else { "step" },
        clusters: step.clusters.clone(),
        title: format!("step {}: {}{failure}", step.id, step.name),
        ..LogEntry::default()
    }
}

fn change_entry(at: f64, change: &ObjectChange) -> LogEntry {
    let line = |FieldChange { path, before, after }: &FieldChange| match (before, after) {
        (Some(before), Some(after)) => format!("~ {path}: {before} → {after}"),
        (Some(before), None) => format!("- {path}: {before}"),
        (None, after) => format!("+ {path}: {}", after.as_deref().unwrap_or_default()),
    };
    let lines: Vec<String> = change.fields.iter().map(line).chain([change.message.clone()]).collect();
    let (style, what) = match change.change.as_str() {
        "Warning" => ("problem", "had a warning event"),
        "Normal" => ("", "had an event"),
        "restarted" => ("problem", "restarted"),
        other => ("", other),
    };
    LogEntry {
        at,
        style,
        clusters: vec![change.cluster.clone()],
        kind: Some(change.kind.clone()),
        client: change.client.clone(),
        title: format!("{} {} {what}", change.kind, change.object),
        details: lines.join("\n").trim().into(),
    }
}

fn row(entry: &LogEntry, [clusters, kinds, clients]: &[Filter; 3]) -> Row {
    let class_in =
        |filter: &Filter, value: &String| Some(format!("{}{}", filter.name, filter.options.binary_search(value).ok()?));
    let mut classes = vec![entry.style.to_owned()];
    classes.extend(entry.clusters.iter().filter_map(|cluster| class_in(clusters, cluster)));
    classes.extend((!entry.clusters.is_empty()).then(|| "has-cluster".into()));
    if let Some(kind) = &entry.kind {
        classes.push("has-kind has-client".into());
        classes.extend(class_in(kinds, kind).into_iter().chain(class_in(clients, &entry.client)));
    }
    Row {
        class: classes.join(" "),
        time: format!("{:.2}", entry.at),
        cluster: entry.clusters.join(", "),
        title: entry.title.clone(),
        client: entry.client.clone(),
        details: entry.details.clone(),
    }
}
