//! Reads samples from Prometheus' text format. The crates for it split labels at every comma, or reject a whole page for
//! one line that they do not know.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

const LABEL_PATTERN: &str = r#"\s*(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"\s*,?"#;
static LABEL: LazyLock<Regex> = LazyLock::new(|| Regex::new(LABEL_PATTERN).expect("the pattern is valid"));
static SAMPLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r"^(?:\s*\{{(?<labels>(?:{LABEL_PATTERN})*)\s*\}}\s*|\s+)(?<value>\S+)"))
        .expect("the pattern is valid")
});

#[derive(Debug, PartialEq)]
pub struct Series {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

/// The series on `page` whose sample has this name.
pub fn series_named(page: &str, name: &str) -> Vec<Series> {
    let parse = |line: &str| {
        let sample = SAMPLE.captures(line.trim_start().strip_prefix(name)?)?;
        let labels = LABEL.captures_iter(sample.name("labels").map_or("", |labels| labels.as_str()));
        let labels = labels.map(|label| (label[1].to_owned(), unescape(&label[2]))).collect();
        Some(Series { labels, value: sample["value"].parse().ok()? })
    };
    page.lines().filter_map(parse).collect()
}

fn unescape(value: &str) -> String {
    Vec::from_iter(value.split(r"\\").map(|part| part.replace(r#"\""#, "\"").replace(r"\n", "\n"))).join(r"\")
}

pub fn sample_names(page: &str) -> impl Iterator<Item = &str> {
    page.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split(['{', ' ']).next())
}

/// Whether the samples with this name start at zero and only grow, as those of a counter and a histogram do.
pub fn is_cumulative(page: &str, name: &str) -> bool {
    let has_type =
        |family: &str, kind: &str| page.lines().any(|line| line.trim_end() == format!("# TYPE {family} {kind}"));
    let family = ["_total", "_count", "_sum", "_bucket"].into_iter().find_map(|suffix| name.strip_suffix(suffix));
    let is_part = |family: &str| ["counter", "histogram", "summary"].iter().any(|kind| has_type(family, kind));
    has_type(name, "counter") || family.is_some_and(is_part)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = r#"# TYPE hits counter
hits{path="/a,b} \"c\\n",code="200"} 3 1700000000
hits_total 9
hits 1.5e+03
# TYPE wait histogram
wait_count{} +Inf
# TYPE queue_count gauge
"#;

    #[test]
    fn a_label_may_hold_any_character() {
        let labels = [("path", r#"/a,b} "c\n"#), ("code", "200")].map(|(name, value)| (name.into(), value.into()));
        let expected = [Series { labels: labels.into(), value: 3.0 }, Series { labels: [].into(), value: 1500.0 }];
        assert_eq!(series_named(PAGE, "hits"), expected);
        assert_eq!(series_named(PAGE, "hit"), []);
        assert_eq!(series_named(PAGE, "wait_count")[0].value, f64::INFINITY);
    }

    #[test]
    fn only_the_declared_type_makes_a_sample_cumulative() {
        assert_eq!(["hits", "wait_count", "queue_count"].map(|name| is_cumulative(PAGE, name)), [true, true, false]);
    }
}
