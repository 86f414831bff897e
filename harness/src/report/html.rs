//! Renders report.html from the run records.

use std::collections::HashMap;

use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::{RunRecord, change_log, charts, cost_charts, timeline};
use crate::error::{Context, Result};
use crate::events::Unit;

const MAX_FAILED_RUNS_WITH_CHANGES: usize = 5;
/// The templates that a page may include.
const PARTS: [(&str, &str); 3] = [
    ("head.html", include_str!("head.html")),
    ("style.css", include_str!("style.css")),
    ("measurement.html", include_str!("measurement.html")),
];

pub fn render(records: &[RunRecord]) -> Result<String> {
    let mut runs: Vec<Value> = records.iter().map(run).collect();
    // Repeats with the same result would only make the page slow.
    let mut shown = HashMap::new();
    for (run, record) in runs.iter_mut().zip(records) {
        let count = shown.entry((record.title(), record.outcome(), record.passed)).or_insert(0);
        *count += 1;
        if *count <= if record.passed { 1 } else { MAX_FAILED_RUNS_WITH_CHANGES } {
            run["changeLog"] = json!(change_log::change_log(record));
        }
    }
    render_page("report.html", include_str!("report.html"), &json!({"runs": runs}))
}

/// Renders a single page with no scripts or external resources. The `.html` in `name` makes minijinja escape every value.
pub fn render_page(name: &str, template: &str, values: &Value) -> Result<String> {
    let context = format!("cannot make {name}");
    let mut templates = Environment::new();
    templates.add_filter("seconds", |seconds: Option<f64>| {
        seconds.map_or("–".into(), |seconds| format!("{seconds:.1} s"))
    });
    templates.add_filter("duration", |seconds: f64| Unit::Seconds.format(seconds));
    for (part, text) in PARTS {
        templates.add_template(part, text).environment(&context)?;
    }
    templates.render_named_str(name, template, Serde(values)).environment(context)
}

/// Returns the record as JSON, with the derived values that the template cannot compute.
fn run(record: &RunRecord) -> Value {
    let mut run = json!(record);
    run["outcome"] = record.outcome().into();
    run["origin"] = record.origin().into();
    run["overrides"] = record.overrides().into();
    run["timeline"] = json!(timeline::timeline(record));
    for (index, measurement) in record.measurements.iter().enumerate() {
        run["measurements"][index]["charts"] = json!(charts::curves(measurement));
        run["measurements"][index]["costs"] = json!(cost_charts::view(measurement));
    }
    for (index, step) in record.steps.iter().enumerate() {
        let inside: Vec<_> = record.inner_steps.iter().filter(|inner| inner.id.is_inside(&step.id)).collect();
        run["steps"][index]["inside"] = json!(inside);
    }
    run
}
