//! Edits and inspects single steps of a scenario document. Every function here is pure.

use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::json::as_text;
use crate::plan::{DocumentStep, StepBody};
use crate::spec::{Span, Verdict, YamlValue};

/// Builds a step that contains text from a cluster. That text may look like a param, so each `${` is escaped.
pub fn escaped_step(verb: &str, body: Value) -> DocumentStep {
    DocumentStep::leaf(verb, serde_json::from_str(&body.to_string().replace("${", "$${")).unwrap_or(body))
}

/// Makes each judge fail as a step unless its verdict is the `expected` one. Every failure is then the failure of a
/// step, and the run's verdict is left to the `judge` or `attempt` that the search puts at the end of a finding.
///
/// An `attempt` that should be healthy becomes a `repeat` of one round: a plain group, which fails if a step does.
pub fn turn_judges_into_checks(step: &mut DocumentStep, expected: Option<Verdict>) {
    match &mut step.body {
        StepBody::Leaf { verb, value } if verb == "judge" && value["expect"] == YamlValue::Null => {
            value["expect"] = json!(expected).into();
        }
        StepBody::Attempt(steps) if expected == Some(Verdict::Healthy) => {
            step.body = StepBody::Repeat { fields: json!({"times": 1}).into(), steps: std::mem::take(steps) };
        }
        StepBody::Attempt(_) => return,
        _ => {}
    }
    step.children_mut().into_iter().for_each(|inner| turn_judges_into_checks(inner, expected));
}

/// A run of a search covers only some of the steps, and its faults cost requests and time, so no budget fits it.
pub fn remove_budgets(step: &mut DocumentStep) {
    if let StepBody::Leaf { verb, value } = &mut step.body
        && verb == "measure"
    {
        value.remove("budgets");
    }
    step.children_mut().into_iter().for_each(remove_budgets);
}

/// Adds `asWritten: true` to each check, which disables the detection of typos. The clean runs have shown that the
/// checks are right, and after a fault an object may really be missing while one with a similar name exists.
pub fn mark_checks_as_written(step: &mut DocumentStep) {
    let mark = |check: &mut YamlValue| {
        if let YamlValue::Map(_) = check {
            check["asWritten"] = YamlValue::Bool(true);
        }
    };
    if let StepBody::Leaf { verb, value } = &mut step.body {
        match (verb.as_str(), value) {
            ("eventually" | "holds" | "never" | "watch", check) => mark(check),
            ("judge", YamlValue::Map(fields)) => {
                for field in fields.values_mut() {
                    if let YamlValue::List(checks) = field {
                        checks.iter_mut().for_each(mark);
                    }
                }
            }
            _ => {}
        }
    }
    step.children_mut().into_iter().for_each(mark_checks_as_written);
}

/// Adds `extra` to each `within` that the scenario sets, because being late after a fault is not a bug.
///
/// A limit that waits for a symptom is not extended: the symptom has to be there at the time that the scenario names.
pub fn extend_time_limits(step: &mut DocumentStep, extra: Duration, params: &Map<String, Value>) {
    match &mut step.body {
        StepBody::Leaf { verb, value } if ["eventually", "delete", "save", "judge"].contains(&verb.as_str()) => {
            if value["expect"] == json!(Verdict::Reproduced).into() {
                return;
            }
            // An early judge would report a symptom that ends when the fault does.
            value.remove("early");
            let written = value["within"].as_str().unwrap_or_default();
            let param = written.strip_prefix("${").and_then(|rest| params.get(rest.strip_suffix('}')?));
            if let Ok(Span(limit)) = param.map_or(written.into(), as_text).parse() {
                value["within"] = json!(Span(limit + extra)).into();
            }
        }
        StepBody::Attempt(_) => {}
        _ => step.children_mut().into_iter().for_each(|inner| extend_time_limits(inner, extra, params)),
    }
}

/// Whether `step`, or a step inside it, applies one of `verbs` to `cluster`. A cluster that is named by a param may be
/// any cluster.
pub fn acts_on(step: &DocumentStep, verbs: &[&str], cluster: &str) -> bool {
    match &step.body {
        StepBody::Leaf { verb, value } => {
            let name = value.get("cluster").unwrap_or(value).as_str().unwrap_or_default();
            verbs.contains(&verb.as_str()) && (name == cluster || name.contains("${"))
        }
        _ => step.children().into_iter().any(|inner| acts_on(inner, verbs, cluster)),
    }
}

pub fn is_or_contains(step: &DocumentStep, is_wanted: &dyn Fn(&DocumentStep) -> bool) -> bool {
    is_wanted(step) || step.children().into_iter().any(|inner| is_or_contains(inner, is_wanted))
}

/// Whether `step` injects or lifts the rule named `rule`.
pub fn injects_or_lifts(step: &DocumentStep, rule: &str) -> bool {
    match &step.body {
        StepBody::Leaf { verb, value } if verb == "inject" => value["as"].as_str() == Some(rule),
        StepBody::Leaf { verb, value } if verb == "lift" => value.as_str() == Some(rule),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("eventually", json!({"within": "2s"}), json!("37s"))]
    #[case("judge", json!({"within": "${soon}", "expect": "healthy"}), json!("45s"))]
    #[case("judge", json!({"within": "2s", "expect": "reproduced"}), json!("2s"))]
    #[case("delete", json!({"within": "${saved}"}), json!("${saved}"))]
    #[case("save", json!({}), Value::Null)]
    fn a_time_limit_is_extended_for_the_fault(#[case] verb: &str, #[case] body: Value, #[case] within: Value) {
        let mut step = DocumentStep::leaf(verb, body);
        extend_time_limits(&mut step, Duration::from_secs(35), json!({"soon": "10s"}).as_object().unwrap());
        let StepBody::Leaf { value, .. } = step.body else { panic!("the step is still a leaf") };
        assert_eq!(value["within"], within.into());
    }

    #[rstest]
    #[case("healthy", Value::Null)]
    #[case("reproduced", json!(true))]
    fn a_judge_that_expects_health_waits_until_the_fault_has_healed(#[case] expect: &str, #[case] early: Value) {
        let mut step = DocumentStep::leaf("judge", json!({"expect": expect, "early": true}));
        extend_time_limits(&mut step, Duration::from_secs(35), &Map::new());
        let StepBody::Leaf { value, .. } = step.body else { panic!("the step is still a leaf") };
        assert_eq!(value["early"], early.into());
    }
}
