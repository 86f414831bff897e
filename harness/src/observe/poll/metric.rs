//! Scrapes a Prometheus metric from each selected pod.

use serde_json::{Value, json};

use super::PollResult;
use super::growth::{Figure, Sample};
use super::http::{HttpClient, PodResponse};
use super::prometheus::{Series, is_cumulative, sample_names, series_named};
use super::targets::{name_of, running_ids, running_since};
use crate::cluster::Api;
use crate::error::nearest;
use crate::json::text;
use crate::spec::MetricProbe;
use crate::verdict::Reading;

pub struct MetricPoller {
    probe: MetricProbe,
    client: HttpClient,
}

impl MetricPoller {
    pub fn new(probe: MetricProbe) -> Self {
        Self { client: HttpClient::new(probe.request()), probe }
    }

    pub async fn samples(&mut self, api: &Api) -> PollResult<Vec<Sample>> {
        Ok(self.client.responses(api).await?.into_iter().map(|response| sample_of(&self.probe, response)).collect())
    }
}

fn sample_of(probe: &MetricProbe, PodResponse { pod, response }: PodResponse) -> Sample {
    let (subject, instance) = (name_of(&pod).to_owned(), running_ids(&pod, None).concat());
    let started = running_since(&pod, None);
    let page = response.as_ref().map_err(Clone::clone).and_then(|response| match response["status"].as_u64() {
        Some(200) => Ok(text(&response["body"])),
        _ => Err(format!("the status of {} is {}", probe.path, response["status"])),
    });
    let page = match page {
        Ok(page) => page,
        Err(cause) => return Sample { reading: Reading::new(subject, Err(cause)), instance, started, figures: None },
    };
    let value = value_on(page, probe);
    let starts_at_zero = is_cumulative(page, &probe.name);
    let figures = value.iter().map(|value| Figure { growth_field: "growth", value: *value, starts_at_zero }).collect();
    let fields = value.map(|value| json!({"value": number(value)}));
    Sample { reading: Reading::new(subject, fields), instance, started, figures: Some(figures) }
}

/// A whole number becomes an integer, so that CEL can add it to an integer literal.
pub fn number(value: f64) -> Value {
    if value.fract() == 0.0 && value.abs() < 9e15 { (value as i64).into() } else { value.into() }
}

fn value_on(page: &str, probe: &MetricProbe) -> Result<f64, String> {
    let all = series_named(page, &probe.name);
    let Some(first) = all.first() else {
        let close = nearest(&probe.name, sample_names(page)).map(|name| format!("; did you mean `{name}`?"));
        return Err(format!("it does not expose {}{}", probe.name, close.unwrap_or_default()));
    };
    // In Prometheus, an empty label is the same as a missing one.
    let has_labels = |series: &&Series| {
        probe.labels.iter().all(|(name, value)| series.labels.get(name).map_or("", String::as_str) == value.0)
    };
    match all.iter().filter(has_labels).map(|series| series.value).reduce(|sum, value| sum + value) {
        Some(sum) if sum.is_finite() => Ok(sum),
        Some(sum) => Err(format!("the value is {sum}")),
        None => Err(format!("it exposes no series with those labels, but one with {:?}", first.labels)),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("hits", json!({}), Ok(7.0))]
    #[case("hits", json!({"code": 500}), Ok(2.0))]
    #[case("hits", json!({"code": 404}), Err("no series with those labels"))]
    #[case("htis", json!({}), Err("does not expose htis; did you mean `hits`?"))]
    #[case("ratio", json!({}), Err("the value is NaN"))]
    fn matching_series_are_added_up(#[case] name: &str, #[case] labels: Value, #[case] expected: Result<f64, &str>) {
        let probe = json!({"name": name, "labels": labels, "namespace": "a", "selector": "b", "port": 1});
        let page = "hits{code=\"200\"} 5\nhits{code=\"500\"} 2\nratio NaN\n";
        match (value_on(page, &serde_json::from_value(probe).unwrap()), expected) {
            (Err(cause), Err(expected)) => assert!(cause.contains(expected), "{cause}"),
            (value, expected) => assert_eq!(value, expected.map_err(Into::into)),
        }
    }
}
