//! Condenses a trace into the timeline that a finding shows beside that of a clean run.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::trace::{RequestSeries, StableNames, TraceEntry};
use crate::cluster::proxy::FiredFault;
use crate::events::{Redactor, to_millis};

/// Each side of a finding's timeline has at most this many rows.
const MAX_ROWS: usize = 200;

/// A write, a failed request or a watch event.
#[derive(Clone, Deserialize, Serialize)]
pub struct TimelineEntry {
    step: usize,
    time: f64,
    series: RequestSeries,
    /// The event's type, or the request's verb.
    action: String,
    status: u16,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TimelineRow {
    /// The time since the first row.
    pub seconds: f64,
    pub client: String,
    pub text: String,
    pub mark: Option<RowMark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RowMark {
    Fault,
    /// The other run does not have this request, or has it less often.
    OnlyHere,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Timelines {
    pub clean: Vec<TimelineRow>,
    pub faulty: Vec<TimelineRow>,
}

pub fn entries_of(trace: &[TraceEntry], names: &StableNames) -> Vec<TimelineEntry> {
    let is_shown =
        |entry: &&TraceEntry| entry.is_change() || entry.event.is_some() || entry.status >= 400 && entry.status != 404;
    let condensed = |entry: &TraceEntry| TimelineEntry {
        step: entry.step,
        time: entry.time,
        series: names.series_of(entry),
        action: entry.event.clone().unwrap_or_else(|| entry.verb.clone()),
        status: entry.status,
    };
    trace.iter().filter(is_shown).map(condensed).collect()
}

impl Timelines {
    /// Covers `steps`. Of the watch events, it shows only those for the client of `faulted`.
    pub fn new(
        [clean, faulty]: [&[TimelineEntry]; 2],
        steps: &std::ops::Range<usize>,
        (faulted, fired): (&RequestSeries, Option<&FiredFault>),
        redactor: &Redactor,
    ) -> Self {
        let is_shown = |entry: &&TimelineEntry| {
            steps.contains(&entry.step) && (entry.series.verb != "watch" || entry.series.has_client_of(faulted))
        };
        let [clean, faulty] = [clean, faulty].map(|entries| Vec::from_iter(entries.iter().filter(is_shown)));
        let mut timelines = Self { clean: rows(&clean, &faulty), faulty: rows(&faulty, &clean) };
        if let Some(FiredFault { time, .. }) = fired {
            let index = faulty.partition_point(|entry| entry.time < *time);
            let seconds = to_millis(faulty.first().map_or(0.0, |first| (time - first.time).max(0.0)));
            let text = format!("the fault, at {} {} on {}", faulted.verb, faulted.object_label(), faulted.cluster);
            timelines.faulty.insert(
                index,
                TimelineRow { seconds, client: faulted.client_label(), text, mark: Some(RowMark::Fault) },
            );
            // A long run-up would push the fault off the page.
            let skipped = index.saturating_sub(MAX_ROWS / 2);
            for side in [&mut timelines.clean, &mut timelines.faulty] {
                side.drain(..skipped.min(side.len()));
            }
        }
        for side in [&mut timelines.clean, &mut timelines.faulty] {
            side.truncate(MAX_ROWS);
            for row in side {
                (row.client, row.text) = (redactor.text(&row.client), redactor.text(&row.text));
            }
        }
        timelines
    }
}

fn rows(own: &[&TimelineEntry], other: &[&TimelineEntry]) -> Vec<TimelineRow> {
    let mut unmatched: HashMap<_, usize> = HashMap::new();
    for entry in other {
        *unmatched.entry((&entry.series, &entry.action, entry.status)).or_default() += 1;
    }
    let mut rows = Vec::new();
    for TimelineEntry { time, series, action, status, .. } in own {
        let left = unmatched.entry((series, action, *status)).or_default();
        let mark = (*left == 0 && series.verb != "watch").then_some(RowMark::OnlyHere);
        *left = left.saturating_sub(1);
        let failure = if *status >= 400 { format!(": {status}") } else { String::new() };
        let sees = if series.verb == "watch" { "sees " } else { "" };
        let text = format!("{sees}{action} {} on {}{failure}", series.object_label(), series.cluster);
        rows.push(TimelineRow { seconds: to_millis(time - own[0].time), client: series.client_label(), text, mark });
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::trace::trace_of;

    #[test]
    fn a_request_that_the_other_run_lacks_is_marked() {
        let clean = [
            "1 a ADDED pods x",
            "1 b ADDED pods x",
            "1 a get pods x",
            "1 a create jobs y !",
            "1 a patch pods x !",
            "2 a delete jobs y !",
        ];
        let runs = [trace_of(&clean), trace_of(&["1 a ADDED pods x", "1 a create jobs y 500", "1 a patch pods x !"])];
        let names = StableNames::of(&runs);
        let [clean, faulty] = runs.map(|run| entries_of(&run, &names));
        let timelines = Timelines::new([&clean, &faulty], &(0..1), (&faulty[1].series, None), &Redactor::default());
        let lines =
            |rows: &[TimelineRow]| Vec::from_iter(rows.iter().map(|row| (row.text.clone(), row.mark.is_some())));
        let expected = |create: &str| {
            [
                ("sees ADDED pods x on hub".to_owned(), false),
                (create.into(), true),
                ("patch pods x on hub".into(), false),
            ]
        };
        assert_eq!(lines(&timelines.clean), expected("create jobs y on hub"));
        assert_eq!(lines(&timelines.faulty), expected("create jobs y on hub: 500"));
    }
}
