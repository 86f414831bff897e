//! Adds to the readings of `metric` and `usage` how much each figure has grown since a baseline.

use jiff::{SignedDuration, Timestamp};

use super::metric::number;
use crate::spec::{MetricProbe, Probe, Span, UsageProbe};
use crate::verdict::Reading;

/// What a poll has read from one pod.
#[derive(Clone)]
pub struct Sample {
    pub reading: Reading,
    /// Identifies the running processes, whose figures start over in a restart. Empty if none is running.
    pub instance: String,
    /// When the oldest of those processes started, rounded down to a second.
    pub started: Option<Timestamp>,
    /// `None` if the pod gave no answer.
    pub figures: Option<Vec<Figure>>,
}

#[derive(Clone, Copy)]
pub struct Figure {
    /// The field that gets its growth.
    pub growth_field: &'static str,
    pub value: f64,
    /// Whether it counts up from zero, so that a figure that did not exist yet was zero.
    pub starts_at_zero: bool,
}

/// The samples at the start of a step, or why there are none.
pub type Baseline = Result<Vec<Sample>, String>;

/// Probes with the same key read the same figures. `None` for a probe that has no growth.
pub fn baseline_key(cluster: &str, probe: &Probe) -> Option<String> {
    let (period, timeout) = (Span(Default::default()), Span(Default::default()));
    match probe.clone() {
        Probe::Metric(probe) => Some(format!("{cluster} {:?}", MetricProbe { period, timeout, ..probe })),
        Probe::Usage(probe) => Some(format!("{cluster} {:?}", UsageProbe { period, ..probe })),
        Probe::Exec(_) | Probe::Http(_) | Probe::Requests(_) => None,
    }
}

pub struct Growth {
    baseline: Baseline,
    /// Without `since`, the baseline of each pod is its first answer, up to the first poll in which all pods answer.
    is_from_first_answers: bool,
}

impl Growth {
    pub fn new(since: Option<Baseline>) -> Self {
        Self { is_from_first_answers: since.is_none(), baseline: since.unwrap_or(Ok(Vec::new())) }
    }

    /// `since` is the time of the baseline.
    pub fn add_to(&mut self, samples: Vec<Sample>, since: Timestamp) -> Vec<Reading> {
        let is_in = |all: &[Sample], one: &Sample| all.iter().any(|other| other.reading.subject == one.reading.subject);
        let mut readings = Vec::new();
        if let Ok(baseline) = &mut self.baseline {
            if self.is_from_first_answers {
                let new = samples.iter().filter(|sample| sample.figures.is_some() && !is_in(baseline, sample));
                baseline.extend(Vec::from_iter(new.cloned()));
                self.is_from_first_answers = samples.is_empty() || samples.iter().any(|one| one.figures.is_none());
            }
            let gone = baseline.iter().filter(|then| !then.instance.is_empty() && !is_in(&samples, then));
            let cause = || Err("it is gone, so its growth is unknown".into());
            readings.extend(gone.map(|then| Reading::new(then.reading.subject.clone(), cause())));
        }
        for sample in samples {
            let mut reading = sample.reading.clone();
            for figure in sample.figures.iter().flatten() {
                match self.earlier_value(&sample, figure, since) {
                    Ok(earlier) => {
                        drop(reading.fields.insert(figure.growth_field.into(), number(figure.value - earlier)))
                    }
                    Err(cause) => reading.problem = Some(format!("its growth is unknown: {cause}")),
                }
            }
            readings.push(reading);
        }
        readings
    }

    fn earlier_value(&self, sample: &Sample, figure: &Figure, since: Timestamp) -> Result<f64, String> {
        let baseline = self.baseline.as_ref().map_err(Clone::clone)?;
        let has_run = |then: &&Sample| then.reading.subject == sample.reading.subject && !then.instance.is_empty();
        let figures = match baseline.iter().find(has_run) {
            Some(then) if then.instance != sample.instance => return Err("it has restarted".into()),
            Some(Sample { figures: Some(figures), .. }) => figures.as_slice(),
            Some(_) => return Err("it gave no answer at the `since` step".into()),
            None if sample.started.is_some_and(|started| started + SignedDuration::from_secs(1) > since) => &[],
            None => return Err("it was already running at the start, but was not selected then".into()),
        };
        match figures.iter().find(|then| then.growth_field == figure.growth_field) {
            Some(then) => Ok(then.value),
            None if figure.starts_at_zero => Ok(0.0),
            None => Err("it had no value at the start, and it is not a counter".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn sample(pod: &str, instance: &str, values: Option<&[f64]>, starts_at_zero: bool) -> Sample {
        let figure = |value: &f64| Figure { growth_field: "growth", value: *value, starts_at_zero };
        let figures = values.map(|values| values.iter().map(figure).collect());
        Sample {
            reading: Reading::new(pod.into(), Ok(json!({"value": 0}))),
            instance: instance.into(),
            started: Some(Timestamp::UNIX_EPOCH),
            figures,
        }
    }

    #[rstest]
    #[case::same_process(sample("a", "1", Some(&[3.0]), false), false, "7")]
    #[case::new_series(sample("a", "1", Some(&[]), true), true, "10")]
    #[case::new_gauge(sample("a", "1", Some(&[]), false), false, "not a counter")]
    #[case::started_later(sample("a", "", None, true), true, "10")]
    #[case::silent(sample("a", "1", None, true), true, "no answer")]
    #[case::restarted(sample("a", "0", Some(&[3.0]), true), true, "restarted")]
    #[case::replaced(sample("b", "0", Some(&[3.0]), true), true, "it is gone")]
    fn growth_needs_a_known_start(#[case] then: Sample, #[case] is_counter: bool, #[case] expected: &str) {
        let readings = Growth::new(Some(Ok(vec![then])))
            .add_to(vec![sample("a", "1", Some(&[10.0]), is_counter)], Timestamp::UNIX_EPOCH);
        match (readings[0].fields.get("growth"), &readings[0].problem) {
            (Some(growth), _) => assert_eq!(growth.to_string(), expected),
            (None, problem) => assert!(problem.as_ref().unwrap().contains(expected), "{problem:?}"),
        }
    }

    #[test]
    fn without_since_growth_starts_at_the_first_answer() {
        let mut growth = Growth::new(None);
        let mut poll = |pod, values| growth.add_to(vec![sample(pod, "1", values, true)], Timestamp::now());
        poll("a", None);
        assert_eq!(
            [poll("a", Some(&[5.0])), poll("a", Some(&[8.0]))].map(|one| one[0].fields["growth"].clone()),
            [0, 3]
        );
        let problems = Vec::from_iter(poll("b", Some(&[8.0])).into_iter().filter_map(|reading| reading.problem));
        assert!(problems[0].contains("it is gone") && problems[1].contains("already running"), "{problems:?}");
    }
}
