//! Decides which faults to inject at which points, and in what order. Every function here is pure.

pub mod points;

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::host::sha256;
use crate::spec::Span;
use points::{FaultPoint, RequestSeries};

/// The number of runs without a fault from which the points are discovered.
pub const CLEAN_RUNS: usize = 3;
/// The name of the proxy rule that injects a trial's fault.
pub const RULE_NAME: &str = "search";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    Error,
    Hold,
    LostAnswer,
    Kill,
    Expiry,
}

/// One fault at one point.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Trial {
    /// The ID is the same on every machine that discovers this point.
    pub id: String,
    #[serde(rename = "harm")]
    pub fault: FaultKind,
    pub point: FaultPoint,
}

/// Part `index` of `count` parts of the trials, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Shard {
    index: u32,
    count: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("write it like 2/4, and count from 1")]
pub struct InvalidShard;

impl Shard {
    /// Trials are assigned by ID and not by position, because each machine discovers slightly different points.
    pub fn has(self, trial: &Trial) -> bool {
        let hash = u32::from_str_radix(&sha256(&trial.id)[..8], 16).unwrap_or_default();
        hash % self.count + 1 == self.index
    }
}

impl std::str::FromStr for Shard {
    type Err = InvalidShard;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').map(|(index, count)| (index.trim().parse(), count.trim().parse())) {
            Some((Ok(index), Ok(count))) if (1..=count).contains(&index) => Ok(Self { index, count }),
            _ => Err(InvalidShard),
        }
    }
}

impl FaultKind {
    /// The faults that apply to `series`, each with a penalty: the higher it is, the less likely the fault finds a bug.
    fn all_for(series: &RequestSeries) -> &'static [(Self, usize)] {
        match series.verb.as_str() {
            "watch" => &[(Self::Hold, 0), (Self::Expiry, 2)],
            "list" => &[(Self::Error, 2)],
            _ if series.is_write() => &[(Self::Error, 0), (Self::LostAnswer, 1), (Self::Kill, 1)],
            _ => &[(Self::Error, 1)],
        }
    }
}

/// Lists the trials for `points`, with those most likely to find a bug first.
///
/// A trial moves back if it differs from an earlier trial of the same step only in its object or its timing. In another
/// step the same fault reaches other code: a watch that first reports an object's creation later reports its deletion.
///
/// Trials of equal rank alternate between steps, clients and kinds of fault, so that a short search covers them all.
pub fn in_order(points: &[FaultPoint]) -> Vec<Trial> {
    let mut similar: HashMap<_, usize> = HashMap::new();
    let mut turns: HashMap<_, usize> = HashMap::new();
    let mut ranked = Vec::new();
    for point in points {
        let RequestSeries { cluster, client, program, verb, resource, .. } = &point.series;
        for &(fault, penalty) in FaultKind::all_for(&point.series) {
            let earlier = similar.entry((point.step, cluster, client, program, verb, resource, fault)).or_default();
            let rank = *earlier + penalty;
            let turn = turns.entry((rank, point.step, cluster, client, program, fault)).or_default();
            ranked.push(((rank, *turn, fault), Trial::new(fault, point.clone())));
            *earlier += 1;
            *turn += 1;
        }
    }
    ranked.sort_by_key(|(place, _)| *place);
    ranked.into_iter().map(|(_, trial)| trial).collect()
}

impl Trial {
    fn new(fault: FaultKind, point: FaultPoint) -> Self {
        let (hash, resource) = (sha256(json!([fault, point]).to_string()), point.series.resource.replace('/', "-"));
        let id = format!("{}-{resource:.60}-{hash:.6}", json!(fault).as_str().unwrap_or_default());
        Self { id, fault, point }
    }

    /// The body of the trial's `inject` step.
    pub fn rule(&self, hold: Duration) -> Value {
        let FaultPoint { series, nth, .. } = &self.point;
        let RequestSeries { cluster, program, verb, resource, namespace, name, .. } = series;
        let mut rule = json!({"as": RULE_NAME, "cluster": cluster, "client": series.client_regex(), "verb": verb, "resource": resource});
        for (key, value) in [("program", program), ("namespace", namespace), ("name", name)] {
            if let Some(value) = value {
                rule[key] = value.as_str().into();
            }
        }
        rule["nth"] = json!(nth);
        rule["effect"] = match self.fault {
            FaultKind::Error => json!({"status": 500}),
            FaultKind::Hold | FaultKind::Expiry => "hold-watch".into(),
            FaultKind::LostAnswer => "lose-answer".into(),
            FaultKind::Kill => "kill-client".into(),
        };
        match self.fault {
            FaultKind::Hold => rule["for"] = json!(Span(hold)),
            FaultKind::Expiry => (rule["for"], rule["expire"]) = (json!(Span(hold)), true.into()),
            FaultKind::Kill => rule["freeLeases"] = true.into(),
            FaultKind::Error | FaultKind::LostAnswer => {}
        }
        rule
    }
}

impl std::fmt::Display for Trial {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let FaultPoint {
            series: RequestSeries { cluster, client, program, verb, resource, namespace, name },
            step,
            nth,
        } = &self.point;
        let object: Vec<&str> = [namespace.as_deref(), name.as_deref().or(Some("*"))].into_iter().flatten().collect();
        let what = match self.fault {
            FaultKind::Error => format!("a 500 for {verb}"),
            FaultKind::Hold => "a held watch at event".into(),
            FaultKind::LostAnswer => format!("a lost response to {verb}"),
            FaultKind::Kill => format!("a kill after {verb}"),
            FaultKind::Expiry => "an expired watch at event".into(),
        };
        let mut client = if client.ends_with(':') { format!("{client}*") } else { client.clone() };
        if let Some(program) = program {
            client += &format!(" ({program})");
        }
        write!(out, "{what} #{nth} of {resource} {} on {cluster}, by {client}, from step {step}", object.join("/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Rule;

    fn trials() -> Vec<Trial> {
        let point = |verb: &str, nth| {
            let series = json!({"cluster": "hub", "client": "a", "verb": verb, "resource": "pods/status"});
            FaultPoint { series: serde_json::from_value(series).unwrap(), step: 1, nth }
        };
        in_order(&[point("list", 1), point("get", 1), point("patch", 1), point("patch", 2), point("watch", 1)])
    }

    #[test]
    fn errors_on_writes_and_held_watches_come_first() {
        let titles: Vec<String> =
            trials().iter().map(|trial| trial.to_string().split(" of ").next().unwrap().into()).collect();
        assert_eq!(
            titles[..4],
            ["a 500 for patch #1", "a held watch at event #1", "a 500 for get #1", "a lost response to patch #1"]
        );
        assert_eq!(titles.len(), 10);
    }

    #[test]
    fn a_busy_client_does_not_keep_the_others_waiting() {
        let point = |client: &str, resource: &str, step| {
            let series = json!({"cluster": "hub", "client": client, "verb": "create", "resource": resource});
            FaultPoint { series: serde_json::from_value(series).unwrap(), step, nth: 1 }
        };
        let points = [point("a", "one", 1), point("a", "two", 1), point("b", "three", 1), point("a", "four", 2)];
        let order: Vec<String> = in_order(&points).into_iter().map(|trial| trial.point.series.resource).collect();
        assert_eq!(order[..4], ["one", "three", "four", "two"]);
    }

    #[test]
    fn a_later_step_does_not_wait_for_all_events_of_an_earlier_one() {
        let point = |(step, nth)| {
            let series = json!({"cluster": "hub", "client": "a", "verb": "watch", "resource": "pods"});
            FaultPoint { series: serde_json::from_value(series).unwrap(), step, nth }
        };
        let order = in_order(&[(1, 1), (1, 2), (1, 3), (2, 1)].map(point));
        let moments: Vec<_> = order.iter().map(|trial| (trial.point.step, trial.point.nth)).collect();
        assert_eq!(moments[..3], [(1, 1), (2, 1), (1, 2)]);
    }

    #[test]
    fn each_trial_has_a_valid_rule_and_is_in_one_shard() {
        for trial in trials() {
            serde_json::from_value::<Rule>(trial.rule(Duration::from_secs(5))).unwrap().check().unwrap();
            assert_eq!(
                ["1/3", "2/3", "3/3"].iter().filter(|shard| shard.parse::<Shard>().unwrap().has(&trial)).count(),
                1
            );
        }
        assert!(["0/3", "4/3", "1/0", "3", "a/b"].iter().all(|shard| shard.parse::<Shard>().is_err()));
    }
}
