//! A list of steps as it is played: the scenario's own, or those of one call to a stack.

use serde_json::Value;

use crate::observe::Followers;
use crate::plan::Vars;
use crate::spec::{Located, LogQuery};

pub struct Script {
    /// The checks in it that count a log's lines from an earlier step.
    log_checks: Vec<Located>,
    pub followers: Followers,
    /// A stack's author knows what its steps may rightly find nothing of, so only a scenario's give warnings.
    pub is_scenario: bool,
}

impl Script {
    pub fn of_scenario(steps: Vec<Located>) -> Self {
        Self { is_scenario: true, ..Self::of_stack(&steps) }
    }

    pub fn of_stack(steps: &[Located]) -> Self {
        let mut log_checks = Vec::new();
        steps.iter().for_each(|step| find_log_checks(step, &mut log_checks));
        Self { log_checks, followers: Followers::default(), is_scenario: false }
    }

    /// Cluster and query of each check that counts from the step `name`. One that needs a value which is not
    /// saved yet is left out, and starts late.
    pub fn logs_since(&self, name: &str, vars: &Vars) -> Vec<(String, LogQuery)> {
        let read = |check: &Located| {
            let written = vars.seen_from(check).expander().expand(check).ok()?;
            let cluster = written["cluster"].as_str()?.to_owned();
            let query: LogQuery = check.at("log").decode(written["log"].clone()).ok()?;
            (query.since.as_deref() == Some(name)).then_some((cluster, query))
        };
        self.log_checks.iter().filter_map(read).collect()
    }
}

fn find_log_checks(source: &Located, found: &mut Vec<Located>) {
    match source.value() {
        Value::Object(_) if !source.value()["log"]["since"].is_null() => found.push(source.clone()),
        Value::Object(fields) => fields.keys().for_each(|key| find_log_checks(&source.at(key), found)),
        Value::Array(_) => source.elements().iter().for_each(|element| find_log_checks(element, found)),
        _ => {}
    }
}
