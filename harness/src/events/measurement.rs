//! What a `measure` step found.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const CLIENTS_SHOWN: usize = 4;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Measurement {
    pub name: String,
    pub cluster: String,
    pub seconds: f64,
    pub subjects: usize,
    pub stages: Vec<StageTimes>,
    /// The stage with the lowest rate.
    pub bottleneck: Option<String>,
    pub stragglers: Vec<Straggler>,
    /// The length of one step of every `curve` and `series`.
    pub interval_seconds: f64,
    pub requests: Vec<RequestRate>,
    /// Answers with status 429, to all clients.
    pub throttled: u64,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StageTimes {
    pub name: String,
    pub reached: usize,
    /// Subjects that had passed every stage before this one, and not this one, at the end.
    pub waiting: usize,
    /// Seconds from the stage before, of those that reached it.
    pub p50: Option<f64>,
    pub p95: Option<f64>,
    pub max: Option<f64>,
    /// Subjects that reached it, per minute in which some subject was waiting for it. Waiting times alone would
    /// blame the first slow stage, though a later one is slower still.
    pub per_minute: Option<f64>,
    /// How many had reached it, at the start and after each interval.
    pub curve: Vec<usize>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Straggler {
    pub subject: String,
    /// `None` if it finished, though among the last.
    pub waiting_for: Option<String>,
    /// How long it has waited, or else when it finished.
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
    /// Requests in each interval.
    pub series: Vec<u64>,
}

impl Measurement {
    /// The busiest clients, each with its commonest `rows` requests. In one ranking, a fleet's traffic would
    /// crowd out the one controller that is held at its limit.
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

    /// The text in it that came from a cluster.
    pub(super) fn texts(&mut self) -> Vec<&mut String> {
        let requests = self.requests.iter_mut().flat_map(|rate| [&mut rate.client, &mut rate.verb, &mut rate.resource]);
        self.stragglers
            .iter_mut()
            .map(|straggler| &mut straggler.subject)
            .chain(requests)
            .chain(&mut self.notes)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
