//! Finds symptoms in a trial's requests: an error that repeats without end, a hot loop of writes, and a delete that the
//! clean runs never made.

use std::collections::BTreeSet;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{FAULT_STEP, StateDifference};
use crate::json::joined;
use crate::search::trace::{RequestSeries, StableNames, TraceEntry};
use crate::spec::Span;

/// With client-go's backoff, a request that keeps failing has failed this often within a second.
const MIN_FAILURES: usize = 4;
/// A loop is hot if it writes one object more than this many times a second, over [`HOT_WINDOW`].
const HOT_RATE: usize = 2;
const HOT_WINDOW: Duration = Duration::from_secs(3);

/// What the clean runs did with their requests.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CleanRequests {
    pub names: StableNames,
    /// The deletes of any clean run.
    deletes: BTreeSet<RequestSeries>,
    /// The objects that anyone deleted in a clean run, each with the step. The series name no client.
    deleted_objects: BTreeSet<(usize, RequestSeries)>,
    /// The series that were looping in a clean run when its state was recorded.
    loops: BTreeSet<RequestSeries>,
    /// The changes that every clean run made, each with its step.
    changes: BTreeSet<(usize, RequestSeries)>,
    /// Each create of any clean run, with its step and its number among the creates of its series in that step.
    creates: BTreeSet<(usize, RequestSeries, usize)>,
}

enum Loop {
    Failing { status: u16, count: usize },
    Hot,
}

impl CleanRequests {
    /// `settled_at` has, for each run, the times at which its state was recorded.
    pub fn of(runs: &[Vec<TraceEntry>], settled_at: &[Vec<f64>]) -> Self {
        let mut clean = Self { names: StableNames::of(runs), ..Self::default() };
        clean.changes =
            runs.iter().map(|run| clean.changes_in(run)).reduce(|one, other| &one & &other).unwrap_or_default();
        for (run, times) in runs.iter().zip(settled_at) {
            let deletes = run.iter().filter(|entry| entry.is_change() && entry.verb == "delete");
            clean.deletes.extend(deletes.map(|entry| clean.names.series_of(entry)));
            let deletions = run.iter().filter(|entry| entry.is_deletion());
            clean.deleted_objects.extend(deletions.map(|entry| deleted_object(&clean.names, entry)));
            clean.creates.extend(numbered_creates(&clean.names, run).map(|(_, create)| create));
            for &time in times {
                let so_far = &run[..run.partition_point(|entry| entry.time <= time)];
                clean.loops.extend(loops_in(&clean.names, so_far, time).into_keys());
            }
        }
        clean
    }

    fn changes_in(&self, trace: &[TraceEntry]) -> BTreeSet<(usize, RequestSeries)> {
        trace.iter().filter(|entry| entry.is_change()).map(|entry| (entry.step, self.names.series_of(entry))).collect()
    }

    /// Whether `trace` has every change that the client of `series` made during `steps` in the clean runs.
    pub fn has_changes_of(&self, series: &RequestSeries, steps: std::ops::Range<usize>, trace: &[TraceEntry]) -> bool {
        let made: BTreeSet<RequestSeries> = self.changes_in(trace).into_iter().map(|(_, series)| series).collect();
        let mut expected =
            self.changes.iter().filter(|(step, change)| steps.contains(step) && change.has_client_of(series));
        expected.all(|(_, change)| made.contains(change))
    }

    /// The creates and deletes in `trace` that no clean run made.
    pub fn unexpected_writes<'a>(&self, trace: &'a [TraceEntry]) -> Vec<&'a TraceEntry> {
        let is_known = |(step, series, number): &(usize, RequestSeries, usize)| {
            // A fault may delay a create into a later step.
            (0..=*step).any(|step| self.creates.contains(&(step, series.clone(), *number)))
        };
        let creates = numbered_creates(&self.names, trace).filter(|(_, create)| !is_known(create));
        creates.map(|(entry, _)| entry).chain(self.unexpected_deletes(trace)).collect()
    }

    fn unexpected_deletes<'a>(&self, trace: &'a [TraceEntry]) -> impl Iterator<Item = &'a TraceEntry> {
        // A controller that has lost track of an object with a generated name is right to remove the extra one.
        let is_an_extra_object = |delete: &TraceEntry| {
            let is_its_create = |entry: &TraceEntry| {
                let is_same = !delete.uid.is_empty() && entry.uid == delete.uid || entry.object() == delete.object();
                entry.status == 201 && entry.resource == delete.resource && (is_same || entry.name.is_empty())
            };
            self.names.series_of(delete).name.is_none() && trace.iter().any(is_its_create)
        };
        // Several controllers may race to delete an object, so another one may win than in the clean runs.
        let is_expected = |delete: &TraceEntry| {
            self.deletes.contains(&self.names.series_of(delete))
                || self.deleted_objects.contains(&deleted_object(&self.names, delete))
        };
        trace.iter().filter(move |entry| {
            entry.is_change() && entry.verb == "delete" && !is_expected(entry) && !is_an_extra_object(entry)
        })
    }

    /// The symptoms in `trace` at the time `now`. `heal` is how long a finding waits for them to end.
    pub fn differences(&self, trace: &[TraceEntry], now: f64, heal: Duration) -> Vec<StateDifference> {
        let mut differences = Vec::new();
        for (series, found) in
            loops_in(&self.names, trace, now).iter().filter(|(series, _)| !self.loops.contains(*series))
        {
            differences.push(match found {
                Loop::Failing { status, count } => {
                    let is_failing = format!("requests.count >= {MIN_FAILURES} && requests.rate > 0");
                    let seen = format!("keeps failing with {status}, {count} times so far");
                    difference(
                        series,
                        ["does not keep failing", &seen],
                        json!({"status": status, "rateOver": Span(heal)}),
                        &is_failing,
                    )
                }
                Loop::Hot => {
                    let seen = format!("is repeated more than {HOT_RATE} times a second");
                    let is_hot = format!("requests.rate > {}", HOT_RATE / 2);
                    difference(series, ["ends", &seen], json!({"rateOver": Span(HOT_WINDOW)}), &is_hot)
                }
            });
        }
        let deletes: IndexMap<RequestSeries, u16> =
            self.unexpected_deletes(trace).map(|entry| (self.names.series_of(entry), entry.status)).collect();
        for (series, status) in deletes {
            differences.push(difference(
                &series,
                ["never happens", "happens"],
                json!({"status": status}),
                "requests.count > 0",
            ));
        }
        differences
    }
}

fn deleted_object(names: &StableNames, deletion: &TraceEntry) -> (usize, RequestSeries) {
    let series = names.series_of(deletion);
    (deletion.step, RequestSeries { client: String::new(), program: None, verb: String::new(), ..series })
}

fn numbered_creates<'a>(
    names: &StableNames,
    trace: &'a [TraceEntry],
) -> impl Iterator<Item = (&'a TraceEntry, (usize, RequestSeries, usize))> {
    let mut counts: IndexMap<(usize, RequestSeries), usize> = IndexMap::new();
    trace.iter().filter(|entry| entry.is_change() && entry.status == 201).map(move |entry| {
        let series = names.series_of(entry);
        let count = counts.entry((entry.step, series.clone())).or_default();
        *count += 1;
        (entry, (entry.step, series, *count))
    })
}

fn loops_in(names: &StableNames, trace: &[TraceEntry], now: f64) -> IndexMap<RequestSeries, Loop> {
    let mut by_request: IndexMap<_, Vec<&TraceEntry>> = IndexMap::new();
    for entry in trace.iter().filter(|entry| entry.event.is_none()) {
        let request = (&entry.cluster, &entry.user, &entry.verb, &entry.resource, &entry.namespace, &entry.name);
        by_request.entry(request).or_default().push(entry);
    }
    by_request.values().filter_map(|entries| Some((names.series_of(entries[0]), loop_of(entries, now)?))).collect()
}

/// `entries` are all the times that one request was sent.
fn loop_of(entries: &[&TraceEntry], now: f64) -> Option<Loop> {
    let last = entries.last()?;
    // Asking whether an object exists, or deleting or creating it regardless, is no error.
    let is_an_answer = matches!((last.verb.as_str(), last.status), ("get" | "delete", 404) | ("create", 409));
    let failures =
        Vec::from_iter(entries.iter().rev().take_while(|entry| entry.status == last.status && !entry.is_faulted));
    if last.status >= 400 && !is_an_answer && failures.len() >= MIN_FAILURES {
        // With exponential backoff, the next attempt is due before the series has doubled its age.
        let may_continue = now - last.time <= last.time - failures[failures.len() - 1].time + 1.0;
        return may_continue.then_some(Loop::Failing { status: last.status, count: failures.len() });
    }
    let recent = entries.iter().filter(|entry| entry.time > now - HOT_WINDOW.as_secs_f64()).count();
    let is_going_on = now - last.time < 1.0;
    (last.is_write() && is_going_on && recent > HOT_RATE * HOT_WINDOW.as_secs() as usize).then_some(Loop::Hot)
}

/// `probe` has the further keys of the `requests` check, and `is_symptom` is its `where`.
fn difference(series: &RequestSeries, [clean, seen]: [&str; 2], probe: Value, is_symptom: &str) -> StateDifference {
    let RequestSeries { cluster, verb, .. } = series;
    let probe = joined([series.selectors(), json!({"since": FAULT_STEP}), probe]);
    let check = |condition: String| json!({"cluster": cluster, "requests": probe, "where": condition});
    StateDifference {
        subject: format!("{cluster}: {verb} of {} by {}", series.object_label(), series.client_label()),
        clean: clean.into(),
        seen: seen.into(),
        healthy: check(format!("!({is_symptom})")),
        symptom: check(is_symptom.into()),
        watch: None,
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::search::trace::trace_of;

    const FORBIDDEN: [&str; 4] =
        ["1 a get pods x 403 @1", "1 a get pods x 403 @2", "1 a get pods x 403 @4", "1 a get pods x 403 @8"];
    const WRITES: [&str; 7] = ["1 a update pods x !"; 7];

    fn symptoms(clean: &[&str], trial: &[&str], now: f64) -> Vec<String> {
        let clean =
            CleanRequests::of(&[trace_of(&[&["1 a get pods x", "1 a get pods y"], clean].concat())], &[vec![now]]);
        clean.differences(&trace_of(trial), now, Duration::from_secs(30)).into_iter().map(|one| one.seen).collect()
    }

    #[rstest]
    #[case::failing(&[], &FORBIDDEN, 14.0, &["keeps failing with 403, 4 times so far"])]
    #[case::has_given_up(&[], &FORBIDDEN, 20.0, &[])]
    #[case::has_succeeded(&[], &[&FORBIDDEN[..], &["1 a get pods x"]].concat(), 9.0, &[])]
    #[case::fails_when_clean(&FORBIDDEN, &FORBIDDEN, 14.0, &[])]
    #[case::polls(&[], &["1 a get pods x 404"; 9], 0.5, &[])]
    #[case::hot(&[], &WRITES, 0.5, &["is repeated more than 2 times a second"])]
    #[case::burst(&[], &WRITES, 2.0, &[])]
    #[case::hot_when_clean(&WRITES, &WRITES, 0.5, &[])]
    #[case::delete(&["1 a delete pods y !"], &["1 a delete pods x !", "1 a delete pods y !"], 9.0, &["happens"])]
    #[case::delete_by_another_client(&["1 b delete pods x !"], &["1 a delete pods x !"], 9.0, &[])]
    #[case::delete_too_early(&["2 b delete pods x !"], &["1 a delete pods x !"], 9.0, &["happens"])]
    #[case::delete_of_nothing(&[], &["1 a delete pods x 404"], 9.0, &[])]
    #[case::delete_of_an_extra_object(&[], &["1 a create pods r1 ! 201", "1 a delete pods r1 !"], 9.0, &[])]
    #[case::delete_of_an_older_object(&[], &["1 a delete pods r1 !"], 9.0, &["happens"])]
    fn only_what_the_clean_runs_lack_is_a_symptom(
        #[case] clean: &[&str],
        #[case] trial: &[&str],
        #[case] now: f64,
        #[case] expected: &[&str],
    ) {
        assert_eq!(symptoms(clean, trial, now), expected);
    }
}
