//! Parses and evaluates label selectors, in the syntax of `kubectl -l`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::names::{self, InvalidName};

/// Matches one requirement of a selector, and the comma after it.
static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
    let one = r"(?<operator>==|!=|=|<|>)\s*(?<value>[^\s,]*)";
    let several = r"(?<set>in|notin)\s*\((?<values>[^)]*)\)";
    Regex::new(&format!(r"^\s*(?<not>!)?\s*(?<key>[^\s,=!<>(]+)(\s*{one}|\s+{several})?\s*(,|$)"))
        .expect("the pattern is valid")
});

#[derive(Debug, thiserror::Error)]
pub enum LabelSelectorError {
    #[error("`{0}` is not a label selector; write it like `app=web,tier in (a,b)`")]
    Syntax(String),
    #[error(transparent)]
    Label(#[from] InvalidName),
}

pub struct LabelSelector(Vec<LabelRequirement>);

struct LabelRequirement {
    key: String,
    operator: LabelOperator,
}

enum LabelOperator {
    Exists,
    DoesNotExist,
    In(Vec<String>),
    NotIn(Vec<String>),
    GreaterThan(i64),
    LessThan(i64),
}

impl LabelSelector {
    pub fn parse(selector: &str) -> Result<Self, LabelSelectorError> {
        let invalid = || LabelSelectorError::Syntax(selector.into());
        let mut requirements = Vec::new();
        let mut rest = selector.trim();
        while !rest.is_empty() {
            let found = REQUIREMENT.captures(rest).ok_or_else(invalid)?;
            let part = |name: &str| found.name(name).map(|part| part.as_str());
            let written = part("value").or(part("values")).unwrap_or_default();
            let values: Vec<String> = written.split(',').map(|value| value.trim().to_owned()).collect();
            names::check_label_key(&found["key"])?;
            for value in &values {
                names::check_label_value(value)?;
            }
            let operator = match (part("not"), part("operator").or(part("set"))) {
                (None, None) => LabelOperator::Exists,
                (Some(_), None) => LabelOperator::DoesNotExist,
                (None, Some("!=" | "notin")) => LabelOperator::NotIn(values),
                (None, Some(">")) => LabelOperator::GreaterThan(written.parse().map_err(|_| invalid())?),
                (None, Some("<")) => LabelOperator::LessThan(written.parse().map_err(|_| invalid())?),
                (None, Some(_)) => LabelOperator::In(values),
                (Some(_), Some(_)) => return Err(invalid()),
            };
            requirements.push(LabelRequirement { key: found["key"].to_owned(), operator });
            rest = &rest[found[0].len()..];
        }
        Ok(Self(requirements))
    }

    /// The key and the value of each requirement. `None` unless every requirement has the form `key=value`.
    pub fn equalities(&self) -> Option<Vec<(&str, &str)>> {
        let mut pairs = Vec::new();
        for LabelRequirement { key, operator } in &self.0 {
            let LabelOperator::In(values) = operator else { return None };
            let [value] = values.as_slice() else { return None };
            pairs.push((key.as_str(), value.as_str()));
        }
        Some(pairs)
    }

    pub fn selects(&self, labels: &Value) -> bool {
        self.0.iter().all(|requirement| requirement.operator.matches(labels[&requirement.key].as_str()))
    }
}

impl LabelOperator {
    /// `value` is `None` if the label is absent.
    fn matches(&self, value: Option<&str>) -> bool {
        let number = value.and_then(|value| value.parse::<i64>().ok());
        let is_among = |values: &[String]| values.iter().any(|one| Some(one.as_str()) == value);
        match self {
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::In(values) => is_among(values),
            Self::NotIn(values) => !is_among(values),
            Self::GreaterThan(bound) => number.is_some_and(|number| number > *bound),
            Self::LessThan(bound) => number.is_some_and(|number| number < *bound),
        }
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case("", true)]
    #[case("app=web, rank > 1", true)]
    #[case("app == web,!tier", true)]
    #[case("app in (db, web),tier notin (a),tier!=a", true)]
    #[case("app=db", false)]
    #[case("app=", false)]
    #[case("app,tier", false)]
    #[case("rank<2", false)]
    fn selects_as_the_server_does(#[case] selector: &str, #[case] expected: bool) {
        assert_eq!(LabelSelector::parse(selector).unwrap().selects(&json!({"app": "web", "rank": "2"})), expected);
    }

    #[rstest]
    fn an_invalid_selector_is_rejected(
        #[values("app: web", "app=web-*", "app web", "!app=web", "app in (a", ",")] selector: &str,
    ) {
        assert!(LabelSelector::parse(selector).is_err());
    }
}
