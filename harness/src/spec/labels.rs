//! A label selector as `kubectl -l` takes it.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::names;

/// One term, with the comma after it.
static TERM: LazyLock<Regex> = LazyLock::new(|| {
    let one = r"(?<operator>==|!=|=|<|>)\s*(?<value>[^\s,]*)";
    let several = r"(?<set>in|notin)\s*\((?<values>[^)]*)\)";
    Regex::new(&format!(r"^\s*(?<not>!)?\s*(?<key>[^\s,=!<>(]+)(\s*{one}|\s+{several})?\s*(,|$)")).expect("it is valid")
});

pub struct LabelSelector(Vec<Term>);

struct Term {
    key: String,
    demand: Demand,
}

enum Demand {
    Present,
    Absent,
    OneOf(Vec<String>),
    NoneOf(Vec<String>),
    Above(i64),
    Below(i64),
}

impl LabelSelector {
    pub fn parse(selector: &str) -> Result<Self, String> {
        let invalid = || format!("`{selector}` is not a label selector; write it like `app=web,tier in (a,b)`");
        let mut terms = Vec::new();
        let mut rest = selector.trim();
        while !rest.is_empty() {
            let found = TERM.captures(rest).ok_or_else(invalid)?;
            let part = |name: &str| found.name(name).map(|part| part.as_str());
            let written = part("value").or(part("values")).unwrap_or_default();
            let values: Vec<String> = written.split(',').map(|value| value.trim().to_owned()).collect();
            names::label_key(&found["key"])?;
            for value in &values {
                names::label_value(value)?;
            }
            let demand = match (part("not"), part("operator").or(part("set"))) {
                (None, None) => Demand::Present,
                (Some(_), None) => Demand::Absent,
                (None, Some("!=" | "notin")) => Demand::NoneOf(values),
                (None, Some(">")) => Demand::Above(written.parse().map_err(|_| invalid())?),
                (None, Some("<")) => Demand::Below(written.parse().map_err(|_| invalid())?),
                (None, Some(_)) => Demand::OneOf(values),
                (Some(_), Some(_)) => return Err(invalid()),
            };
            terms.push(Term { key: found["key"].to_owned(), demand });
            rest = &rest[found[0].len()..];
        }
        Ok(Self(terms))
    }

    pub fn selects(&self, labels: &Value) -> bool {
        self.0.iter().all(|term| term.demand.is_met_by(labels[&term.key].as_str()))
    }
}

impl Demand {
    /// `value` is `None` if the label is not there.
    fn is_met_by(&self, value: Option<&str>) -> bool {
        let number = value.and_then(|value| value.parse::<i64>().ok());
        let is_among = |values: &[String]| values.iter().any(|one| Some(one.as_str()) == value);
        match self {
            Self::Present => value.is_some(),
            Self::Absent => value.is_none(),
            Self::OneOf(values) => is_among(values),
            Self::NoneOf(values) => !is_among(values),
            Self::Above(bound) => number.is_some_and(|number| number > *bound),
            Self::Below(bound) => number.is_some_and(|number| number < *bound),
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
    fn a_slip_is_refused(#[values("app: web", "app=web-*", "app web", "!app=web", "app in (a", ",")] selector: &str) {
        assert!(LabelSelector::parse(selector).is_err());
    }
}
