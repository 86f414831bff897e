//! Finds the figures that have risen, and those that can no longer be read.

use serde_json::Value;

use super::Comparison;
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
    // The stages' own comparison covers the unfinished subjects.
    let figures = now.values.keys().filter(|figure| figure.kind != FigureKind::Unfinished);
    let mut rises =
        Vec::from_iter(figures.filter_map(|figure| Some((figure, deviation(figure, &nights, &now, tolerance)?))));
    rises.retain(|(_, change)| change.is_rise());
    for (figure, rise) in &rises {
        if !rises
            .iter()
            .any(|(part, other)| figure.includes(part) && other.is_from_the_machine <= rise.is_from_the_machine)
        {
            let list = if rise.is_from_the_machine { &mut found.from_the_machine } else { &mut found.regressions };
            list.push(describe(figure, *rise, &machine));
        }
    }
    let lost = nights.last().and_then(|last| now.lost_since(last));
    found.regressions.extend(lost.map(|lost| format!("missing this time: {lost}")));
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
        FigureKind::Requests => format!("{} sent {value} requests, up from {earlier}", figure.owner()),
        FigureKind::PeakMemory | FigureKind::EtcdSize => format!("{figure} is {value}, up from {earlier}"),
        FigureKind::Unfinished | FigureKind::Restarts | FigureKind::OomKills => {
            format!("{figure}: {value}, up from {earlier}")
        }
    }
}
