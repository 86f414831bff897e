//! Defines the result of a `measure` step, as events.jsonl and report.json store it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{BudgetResult, Latency, MachineSpeed, MissingFigure, Profile, Resources};

const CLIENTS_SHOWN: usize = 4;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Measurement {
    pub name: String,
    pub cluster: String,
    pub seconds: f64,
    /// The number of distinct things that were tracked through the stages, such as clusters.
    pub subjects: usize,
    pub stages: Vec<StageTimes>,
    /// The stage with the lowest rate.
    pub bottleneck: Option<String>,
    pub stragglers: Vec<Straggler>,
    /// The time between two samples in every `curve` and `series`.
    pub interval_seconds: f64,
    pub requests: Vec<RequestRate>,
    /// The number of 429 responses, over all clients.
    pub throttled: u64,
    pub notes: Vec<String>,
    // Earlier releases stored none of the following fields.
    /// The number of subjects that had reached the last stage before the measurement began.
    #[serde(default)]
    pub finished_at_start: usize,
    pub resources: Option<Resources>,
    #[serde(default)]
    pub latency: Latency,
    pub machine: Option<MachineSpeed>,
    #[serde(default)]
    pub profiles: Vec<Profile>,
    #[serde(default)]
    pub budgets: Vec<BudgetResult>,
    #[serde(default)]
    pub missing: Vec<MissingFigure>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StageTimes {
    pub name: String,
    pub reached: usize,
    /// The number of subjects that, at the end, had reached every earlier stage but not this one.
    pub waiting: usize,
    /// The median time in seconds from the previous stage, over the subjects that reached this one.
    pub p50: Option<f64>,
    pub p95: Option<f64>,
    pub max: Option<f64>,
    /// How many subjects reached this stage per minute, counting only the time in which some subject was waiting for
    /// it. Waiting times alone would blame the first slow stage even if a later one is slower.
    pub per_minute: Option<f64>,
    /// How many subjects had reached this stage at the start and after each interval.
    pub curve: Vec<usize>,
}

/// A subject that did not finish, or was among the last to finish.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Straggler {
    pub subject: String,
    /// The stage that the subject has not reached, or `None` if it finished.
    pub waiting_for: Option<String>,
    /// How long the subject has waited, or when it finished.
    pub seconds: f64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestRate {
    pub client: String,
    pub verb: String,
    pub resource: String,
    pub total: u64,
    pub per_second: f64,
    pub throttled: u64,
    /// The number of requests in each interval.
    pub series: Vec<u64>,
}

impl Measurement {
    /// The name in `missing` of all figures that come from the audit log.
    pub(crate) const REQUESTS: &str = "requests and their latency";

    /// How many subjects reached the last stage during the measurement.
    pub(crate) fn finished(&self) -> usize {
        self.stages.last().map_or(0, |stage| stage.reached.saturating_sub(self.finished_at_start))
    }

    /// Whether there were subjects to measure, and all have finished. Only then is the cost per subject known.
    pub(crate) fn is_complete(&self) -> bool {
        self.finished() > 0 && self.finished_at_start + self.finished() == self.subjects
    }

    /// The first stage that no subject reached, if it is the very first or a later one was reached. That suggests a typo.
    pub(crate) fn doubtful_stage(&self) -> Option<&str> {
        let index = self.stages.iter().position(|stage| stage.reached == 0)?;
        let is_passed_over = self.stages[index..].iter().any(|stage| stage.reached > 0);
        (index == 0 || is_passed_over).then(|| self.stages[index].name.as_str())
    }

    /// Returns the busiest clients, each with its `rows` most frequent requests. In a single ranking, a fleet's traffic
    /// would crowd out the one controller that is stuck at its rate limit.
    pub(crate) fn requests_by_client(&self, rows: usize) -> Vec<(&str, Vec<&RequestRate>)> {
        let mut clients: BTreeMap<&str, Vec<&RequestRate>> = BTreeMap::new();
        for rate in &self.requests {
            clients.entry(&rate.client).or_default().push(rate);
        }
        let mut clients = Vec::from_iter(clients);
        clients.sort_by_key(|(_, rates)| std::cmp::Reverse(rates.iter().map(|rate| rate.total).sum::<u64>()));
        clients.truncate(CLIENTS_SHOWN);
        for (_, rates) in &mut clients {
            rates.truncate(rows);
        }
        clients
    }

    /// Returns the strings that came from a cluster, so that they can be sanitized.
    pub(super) fn untrusted_strings(&mut self) -> Vec<&mut String> {
        let Latency { requests: latencies, priority_levels, .. } = &mut self.latency;
        let mut strings = Vec::from_iter(&mut self.notes);
        strings.extend(self.stragglers.iter_mut().map(|straggler| &mut straggler.subject));
        strings
            .extend(self.requests.iter_mut().flat_map(|rate| [&mut rate.client, &mut rate.verb, &mut rate.resource]));
        strings.extend(latencies.iter_mut().flatten().flat_map(|row| [&mut row.verb, &mut row.resource]));
        strings.extend(priority_levels.iter_mut().flatten().map(|level| &mut level.name));
        strings.extend(self.resources.iter_mut().flat_map(|all| &mut all.containers).map(|one| &mut one.name));
        strings.extend(self.profiles.iter_mut().map(|profile| &mut profile.program));
        strings.extend(self.budgets.iter_mut().map(|budget| &mut budget.message));
        strings.extend(self.missing.iter_mut().flat_map(|missing| [&mut missing.figure, &mut missing.cause]));
        strings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::nothing_was_measured(&[0, 0], Some("0"))]
    #[case::passed_over(&[5, 0, 5], Some("1"))]
    #[case::stalled(&[5, 0, 0], None)]
    #[case::no_stages(&[], None)]
    fn a_stage_that_nothing_reached_may_be_doubtful(#[case] reached: &[usize], #[case] doubtful: Option<&str>) {
        let stage =
            |(index, &reached): (usize, _)| StageTimes { name: index.to_string(), reached, ..Default::default() };
        let measurement = Measurement { stages: reached.iter().enumerate().map(stage).collect(), ..Default::default() };
        assert_eq!(measurement.doubtful_stage(), doubtful);
    }

    #[test]
    fn a_busy_client_does_not_hide_a_quiet_one() {
        let rate = |client: &str, total| RequestRate { client: client.into(), total, ..Default::default() };
        let requests = vec![rate("spoke", 900), rate("spoke", 800), rate("spoke", 700), rate("manager", 5)];
        let measurement = Measurement { requests, ..Default::default() };
        let totals = |(client, rates): (_, Vec<&RequestRate>)| (client, rates.iter().map(|rate| rate.total).collect());
        let shown: Vec<(&str, Vec<u64>)> = measurement.requests_by_client(2).into_iter().map(totals).collect();
        assert_eq!(shown, [("spoke", vec![900, 800]), ("manager", vec![5])]);
    }
}
