//! Reads and rewrites the steps of a scenario, as its file has them.

use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::json::{as_text, text};
use crate::spec::{Span, Verdict};

/// For a step with text from a cluster, which may look like a param.
pub fn literal(step: Value) -> Value {
    serde_json::from_str(&step.to_string().replace("${", "$${")).unwrap_or(step)
}

/// `step`, and each step inside it.
pub fn visit(step: &mut Value, each: &mut impl FnMut(&mut Value)) {
    each(step);
    let mut lists = Vec::new();
    for (verb, body) in step.as_object_mut().into_iter().flatten() {
        match verb.as_str() {
            "repeat" => lists.extend(body.get_mut("steps")),
            "parallel" => lists.extend(body.as_array_mut().into_iter().flatten()),

            _ => {}
        }
    }
    for inner in lists.into_iter().filter_map(Value::as_array_mut).flatten() {
        visit(inner, each);
    }
}

/// Any failure is then that of a step, and a finding can have a judge of its own.
pub fn turn_judge_into_check(step: &mut Value, expected: Option<Verdict>) {
    if let Some(judge) = step.get_mut("judge").filter(|judge| judge["expect"].is_null()) {
        judge["expect"] = json!(expected);
    }
    if expected == Some(Verdict::Healthy)
        && let Some(steps) = step.as_object_mut().and_then(|keys| keys.shift_remove("attempt"))
    {
        step["repeat"] = json!({"times": 1, "steps": steps});
    }
}

/// The clean runs have shown that the checks are right. With a fault, an object may be missing while a close one exists.
pub fn take_checks_as_written(step: &mut Value) {
    for (verb, body) in step.as_object_mut().into_iter().flatten() {
        let checks: Vec<&mut Value> = match (verb.as_str(), body) {
            ("eventually" | "holds" | "never" | "watch", check) => vec![check],
            ("judge", Value::Object(judge)) => judge.values_mut().filter_map(Value::as_array_mut).flatten().collect(),
            ("attempt", Value::Array(steps)) => {
                return steps.iter_mut().for_each(|step| visit(step, &mut take_checks_as_written));
            }
            _ => continue,
        };
        for check in checks.into_iter().filter_map(Value::as_object_mut) {
            check.insert("asWritten".into(), true.into());
        }
    }
}

/// Gives `step` more time, where its file sets the limit. To be late after a fault is no bug.
pub fn stretch(step: &mut Value, more: Duration, params: &Map<String, Value>) {
    for verb in ["eventually", "delete", "save", "judge"] {
        // A symptom has to be there at the very time that the file names.
        let Some(body) = step.get_mut(verb).filter(|body| body["expect"] != json!(Verdict::Reproduced)) else {
            continue;
        };
        let written = text(&body["within"]);
        let param = written.strip_prefix("${").and_then(|rest| params.get(rest.strip_suffix('}')?));
        if let Ok(Span(limit)) = param.map_or(written.into(), as_text).parse() {
            body["within"] = json!(Span(limit + more));
        }
    }
}

/// A cluster that a param names may be any.
pub fn acts_on(step: &Value, verbs: &[&str], cluster: &str) -> bool {
    let mut does = false;
    visit(&mut step.clone(), &mut |step| {
        for body in verbs.iter().filter_map(|verb| step.get(verb)) {
            let name = text(body.get("cluster").unwrap_or(body));
            does |= name == cluster || name.contains("${");
        }
    });
    does
}
