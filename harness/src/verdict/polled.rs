//! Decides a check that polls from its latest readings.

use serde_json::Value;

use super::likely_mistakes::{Hint, NearMissTracking};
use super::object_matcher::{describe_inputs, describe_interpretation};
use super::{PollError, Reading, Truth, UnknownReason};
use crate::error::{Error, Result};
use crate::expr::{ConditionResult, Program};
use crate::json::text;
use crate::spec::{Count, PolledQuery, Probe};

const READINGS_SHOWN: usize = 3;
/// The exit codes of a shell for a program that is not executable or not found.
const NOT_RUNNABLE: [i64; 2] = [126, 127];
/// The exit codes after SIGKILL and SIGTERM, as when the container stops during the command.
const KILLED: [i64; 2] = [137, 143];

pub struct PolledCheck {
    query: PolledQuery,
    filter: Option<Program>,
    /// The latest poll, or why it has no readings.
    latest: Result<Vec<JudgedReading>, String>,
    /// Once the check has been known, an unknown result is a gap.
    has_been_known: bool,
    pub tracking: NearMissTracking,
    near_miss: Option<Hint>,
    /// A misspelt name that the latest poll has found.
    typo: Option<String>,
    /// Whether a pod has given an HTTP response with a status below 300 or from 500.
    has_reached_handler: bool,
}

struct JudgedReading {
    subject: String,
    value: Value,
    /// Whether it matches, or why that is unknown.
    matches: Result<bool, String>,
}

impl PolledCheck {
    pub fn new(query: &PolledQuery) -> Self {
        Self {
            query: query.clone(),
            filter: None,
            latest: Err("no answer yet".into()),
            has_been_known: false,
            tracking: NearMissTracking::Nothing,
            near_miss: None,
            typo: None,
            has_reached_handler: false,
        }
    }

    pub fn apply(&mut self, poll: &Result<Vec<Reading>, PollError>) -> Result<()> {
        if let (None, Some(filter)) = (&self.filter, &self.query.filter) {
            self.filter = Some(filter.as_condition(Some(&self.query.probe.shape())).map_err(Error::input)?);
        }
        self.latest = match poll {
            Ok(readings) => Ok(readings.iter().map(|reading| self.judge(reading)).collect::<Result<_>>()?),
            Err(PollError::Unknown(cause)) => Err(cause.clone()),
            Err(PollError::Mistake(error)) => return Err(error.clone()),
        };
        self.typo = poll.iter().flatten().find_map(|reading| reading.typo.clone());
        self.has_been_known |= self.truth().is_known();
        self.has_reached_handler = self.has_reached_handler || self.statuses().any(|code| !(300..500).contains(&code));
        let earlier = self.near_miss.take().filter(|_| self.tracking != NearMissTracking::Nothing);
        self.near_miss = earlier.or_else(|| self.current_near_miss());
        Ok(())
    }

    fn judge(&self, reading: &Reading) -> Result<JudgedReading> {
        let value = self.with_headers_as_written(reading.fields.clone().into());
        let problem = |otherwise: String| Err(reading.problem.clone().unwrap_or(otherwise));
        let matches = match (&self.filter, self.unexpected_failure(&value)) {
            _ if reading.fields.is_empty() => problem("no answer".into()),
            (_, Some(failure)) => Err(failure),
            (None, None) => Ok(true),
            (Some(filter), None) => match filter.test(&value).map_err(Error::input)? {
                ConditionResult::Yes => Ok(true),
                ConditionResult::No => Ok(false),
                // No schema says which keys a response has, so a missing one may be misspelt.
                ConditionResult::Missing | ConditionResult::Ambiguous => problem(format!(
                    "`{}` reads a field that is not there; guard it with has() or `in`",
                    filter.expr().text
                )),
            },
        };
        Ok(JudgedReading { subject: reading.subject.clone(), value, matches })
    }

    /// The names of headers are case-insensitive, so each one that `where` reads is added in its spelling.
    fn with_headers_as_written(&self, mut value: Value) -> Value {
        for access in self.filter.iter().flat_map(|filter| &filter.accesses) {
            if let [headers, name] = &access.path[..]
                && let Some(header) = value[headers].get(name.to_lowercase()).cloned()
            {
                value[headers][name] = header;
            }
        }
        value
    }

    fn reads(&self, field: &str) -> bool {
        self.filter.iter().flat_map(|filter| &filter.accesses).any(|access| access.path == [field])
    }

    /// Whether `where` has this exit code or status in its text.
    fn names(&self, code: i64) -> bool {
        self.query.filter.as_ref().is_some_and(|filter| filter.text.contains(&code.to_string()))
    }

    /// The output of a command or a request that failed says nothing, unless `where` looks at the failure.
    fn unexpected_failure(&self, value: &Value) -> Option<String> {
        if let Some(status) = value["status"].as_u64() {
            return (status >= 300 && !self.reads("status"))
                .then(|| format!("the status is {status}, and `where` does not read `response.status`"));
        }
        let (code, stderr) = (value["exitCode"].as_i64()?, last_line(&value["stderr"]));
        if NOT_RUNNABLE.contains(&code) {
            return Some(format!(
                "the command exited with {code}, so a program is missing or not executable: {stderr}"
            ));
        }
        if KILLED.contains(&code) && !self.names(code) {
            return Some(format!("the command was killed, and exited with {code}"));
        }
        (code != 0 && !self.reads("exitCode"))
            .then(|| format!("the command exited with {code}, and `where` does not read `result.exitCode`: {stderr}"))
    }

    pub fn truth(&self) -> Truth {
        let unknown = |cause: String| {
            Truth::Unknown(if self.has_been_known { UnknownReason::Gap(cause) } else { UnknownReason::NotYet(cause) })
        };
        let readings = match &self.latest {
            Ok(readings) if readings.is_empty() => return unknown("no pod is selected".into()),
            Ok(readings) => readings,
            Err(cause) => return unknown(cause.clone()),
        };
        let known = match (&self.query.probe, &readings[..]) {
            (Probe::Requests(_), [requests]) => requests_truth(requests, self.query.count),
            _ => pods_truth(readings, self.query.count.unwrap_or(Count::SOME)),
        };
        known.map_or_else(unknown, Truth::from)
    }

    /// The values of the readings that match.
    pub fn matching(&self) -> impl Iterator<Item = &Value> {
        self.latest.iter().flatten().filter(|reading| reading.matches == Ok(true)).map(|reading| &reading.value)
    }

    fn statuses(&self) -> impl Iterator<Item = u64> {
        self.latest.iter().flatten().filter_map(|reading| reading.value["status"].as_u64())
    }

    fn current_near_miss(&self) -> Option<Hint> {
        let filter = self.filter.as_ref().filter(|_| !self.query.is_secret)?;
        let mut known = self.latest.iter().flatten().filter(|reading| reading.matches.is_ok());
        known.find_map(|reading| describe_interpretation(filter, &reading.value, &reading.subject))
    }

    pub fn near_miss(&self) -> Option<Hint> {
        self.typo.clone().map(Hint::typo).or(self.near_miss.clone()).or_else(|| self.wrong_request())
    }

    /// A server that redirects or rejects every request may never have run the code that the check is about.
    fn wrong_request(&self) -> Option<Hint> {
        let unexpected = |reading: &JudgedReading| {
            reading.value["status"].as_i64().filter(|status| reading.matches != Ok(true) || !self.names(*status))
        };
        let status = self.latest.iter().flatten().find_map(unexpected).filter(|_| !self.has_reached_handler)?;
        Some(Hint::typo(format!(
            "every response had a status such as {status}, so the path, the method, `tls` or the credentials may be wrong"
        )))
    }

    /// A line with the count, followed by lines about the readings that explain it.
    pub fn explain(&self) -> Vec<String> {
        let readings = self.latest.as_deref().unwrap_or_default();
        let summary = match (&self.query.probe, readings) {
            (Probe::Requests(_), [requests]) => format!("{} requests", requests.value["atLeast"]),
            _ => format!("{} of {} pods match", self.matching().count(), readings.len()),
        };
        let wanted = self.query.count.map(|count| format!("; wanted {count}")).unwrap_or_default();
        let mut lines = vec![summary + &wanted];
        for reading in readings.iter().take(READINGS_SHOWN) {
            lines.extend(self.explain_reading(reading));
        }
        lines
    }

    fn explain_reading(&self, JudgedReading { subject, value, matches }: &JudgedReading) -> Vec<String> {
        let (filter, matches) = match (&self.filter, matches) {
            (_, Err(cause)) => return vec![format!("{subject}: {cause}")],
            (None, Ok(_)) => return Vec::new(),
            (Some(filter), Ok(matches)) => (filter.expr(), matches),
        };
        let mut lines = vec![format!("{subject}: `{}` is {matches}", filter.text)];
        if self.query.is_secret {
            return lines;
        }
        lines.extend(describe_inputs(filter, value, |_| false));
        let stderr = last_line(&value["stderr"]);
        lines.extend((!stderr.is_empty() && !self.reads("stderr")).then(|| format!("  it printed: {stderr}")));
        lines
    }
}

/// Any number of the pods without an answer may match.
fn pods_truth(readings: &[JudgedReading], count: Count) -> Result<bool, String> {
    let least = readings.iter().filter(|reading| reading.matches == Ok(true)).count();
    let unknown: Vec<String> =
        readings.iter().filter_map(|one| Some(format!("{}: {}", one.subject, one.matches.as_ref().err()?))).collect();
    if (least..=least + unknown.len()).all(|matching| count.admits(matching) == count.admits(least)) {
        return Ok(count.admits(least));
    }
    Err(unknown[..unknown.len().min(READINGS_SHOWN)].join("\n    "))
}

/// If a part of the audit log is lost, there is no `count`, and `atLeast` decides what it can.
fn requests_truth(requests: &JudgedReading, count: Option<Count>) -> Result<bool, String> {
    let (Some(count), true) = (count, requests.matches.clone()?) else { return requests.matches.clone() };
    let least = requests.value["atLeast"].as_u64().unwrap_or_default() as usize;
    let is_settled = count.max.map_or(least >= count.min, |max| least > max);
    if is_settled || requests.value["count"].is_number() {
        return Ok(count.admits(least));
    }
    Err(format!("there were at least {least} requests, but the audit log no longer has all of that time"))
}

fn last_line(output: &Value) -> &str {
    text(output).trim_end().lines().next_back().unwrap_or_default()
}
