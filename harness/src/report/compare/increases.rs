//! Finds the figures that have risen, and those that can no longer be read.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Comparison;
use crate::json::{items, text};
use crate::report::figures::{Deviation, Figure, FigureKind, NightFigures, deviation, slowdown};

/// Compares each figure with its values in the `earlier` reports.
pub fn increases(earlier: &[&[&Value]], later: &[&Value], tolerance: u32) -> Comparison {
    let nights = Vec::from_iter(earlier.iter().map(|runs| NightFigures::of(runs)));
    let (nights, now) = (Vec::from_iter(&nights), NightFigures::of(later));
    let machine = match nights.last().and_then(|last| slowdown(last.machine, now.machine)) {
        None => String::new(),
        Some(1.0) => "; the machine was as fast as in the previous report".into(),
        Some(factor) => format!("; the machine had {:.2} times the speed of the previous report's", 1.0 / factor),
    };
    let mut found = Comparison::default();
    for figure in now.values.keys() {
        let Some(rise) = deviation(figure, &nights, &now, tolerance).filter(|change| change.is_rise()) else {
            continue;
        };
        let list = if rise.is_from_the_machine { &mut found.from_the_machine } else { &mut found.regressions };
        list.push(describe(figure, rise, &machine));
    }
    found.regressions.extend(earlier.last().into_iter().flat_map(|last| newly_missing(last, later)));
    found
}

fn describe(figure: &Figure, Deviation { value, earlier, .. }: Deviation, machine: &str) -> String {
    let [value, earlier] = [value, earlier].map(|amount| figure.kind.unit().format(amount));
    match figure.kind {
        FigureKind::Run | FigureKind::StageP50 | FigureKind::StageP95 => {
            format!("{figure} took {value}, up from {earlier}{machine}")
        }
        FigureKind::CpuTime | FigureKind::LatencyP99 | FigureKind::QueueWait => {
            format!("{figure} is {value}, up from {earlier}{machine}")
        }
        FigureKind::Requests => format!("{} sent {value} requests, up from {earlier}", figure.of),
        FigureKind::PeakMemory | FigureKind::EtcdSize => format!("{figure} is {value}, up from {earlier}"),
        FigureKind::Restarts | FigureKind::OomKills => format!("{figure}: {value}, up from {earlier}"),
    }
}

/// Without these figures, a regression would pass unseen.
fn newly_missing(earlier: &[&Value], later: &[&Value]) -> BTreeSet<String> {
    fn measurements<'a>(runs: &[&'a Value]) -> impl Iterator<Item = &'a Value> {
        runs.iter().flat_map(|run| items(&run["measurements"]))
    }
    let mut found = BTreeSet::new();
    for before in measurements(earlier) {
        let (name, now) =
            (text(&before["name"]), Vec::from_iter(measurements(later).filter(|now| now["name"] == before["name"])));
        // A missing measurement that has stages is reported by its stages.
        if now.is_empty() && items(&before["stages"]).is_empty() {
            found.insert(format!("{name} was not measured this time"));
        }
        for (pointer, figures) in [("/resources", "resources"), ("/latency/requests", "requests")] {
            let has_them = |measurement: &Value| measurement.pointer(pointer).is_some_and(|value| !value.is_null());
            if let Some(now) = now.iter().find(|now| has_them(before) && !has_them(now)) {
                let is_about_them = |missing: &&Value| text(&missing["figure"]).starts_with(figures);
                let cause = items(&now["missing"]).iter().find(is_about_them).map(|missing| text(&missing["cause"]));
                found.insert(format!(
                    "the {figures} of {name} are missing this time: {}",
                    cause.unwrap_or("no cause is given")
                ));
            }
        }
    }
    found
}
