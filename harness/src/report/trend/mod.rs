//! Implements `hubspoke trend`: one page with each figure over many nights, its usual spread, and each change.

mod changes;
mod nights;
mod plot;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use super::figures::{Figure, NightFigures, slowdown};
use super::{files, render_page, stored};
use crate::error::{Context, Result};
use changes::{Change, FigureHistory};
use nights::Night;
use plot::Plot;

/// The runs that have the same inputs on all nights.
#[derive(Serialize)]
struct RunTrend {
    inputs: String,
    /// The nights on which it failed, did not run, or lost figures.
    gaps: Vec<String>,
    changes: Vec<ChangeRow>,
    figures: Vec<FigureRow>,
}

#[derive(Serialize)]
struct FigureRow {
    name: String,
    plot: Plot,
    usual: String,
    /// `None` if the last night lacks the figure.
    latest: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ChangeRow {
    figure: String,
    night: String,
    from: String,
    to: String,
    is_regression: bool,
    remark: String,
    images: Vec<String>,
}

/// Writes the page into `out`. Returns the lines to print, of which the last names the page.
pub fn write(paths: &[PathBuf], out: &Path, tolerance: u32) -> Result<Vec<String>> {
    let nights = nights::read(paths)?;
    let inputs: BTreeSet<String> =
        nights.iter().flat_map(|night| stored::by_inputs(&night.report).into_keys()).collect();
    let runs =
        Vec::from_iter(inputs.into_iter().map(|inputs| RunNights::new(&inputs, &nights).trend(inputs, tolerance)));
    let names = Vec::from_iter(nights.iter().map(|night| &night.name));
    let page = render_page(files::TREND, include_str!("trend.html"), &json!({"runs": runs, "nights": names}))?;
    std::fs::create_dir_all(out).input(format!("--out: cannot create {}", out.display()))?;
    files::check_is_no_user_file(out, files::TREND, &["<title>hubspoke trend"])?;
    files::write(out, files::TREND, |mut file| file.write_all(page.as_bytes()))?;
    let mut lines = Vec::from_iter(runs.iter().flat_map(RunTrend::lines));
    if runs.iter().all(|run| run.changes.is_empty()) {
        lines.push(format!("no figure has changed; nights: {}", nights.len()));
    }
    lines.push(format!("trend: {}", out.join(files::TREND).display()));
    Ok(lines)
}

/// One run's repeats and figures on each night. A night on which a repeat failed has no figures.
struct RunNights<'a> {
    nights: &'a [Night],
    repeats: Vec<Vec<&'a Value>>,
    figures: Vec<NightFigures>,
}

impl<'a> RunNights<'a> {
    fn new(inputs: &str, nights: &'a [Night]) -> Self {
        let on = |night: &'a Night| stored::by_inputs(&night.report).remove(inputs).unwrap_or_default();
        let repeats = Vec::from_iter(nights.iter().map(on));
        let figures = |runs: &Vec<&Value>| NightFigures::of(if stored::all_passed(runs) { runs } else { &[] });
        Self { nights, figures: repeats.iter().map(figures).collect(), repeats }
    }

    fn trend(&self, inputs: String, tolerance: u32) -> RunTrend {
        let (mut changes, mut figures) = (Vec::new(), Vec::new());
        for figure in BTreeSet::from_iter(self.figures.iter().flat_map(|night| night.values.keys())) {
            let history = changes::history(figure, &self.figures, tolerance);
            figures.push(self.figure_row(figure, &history));
            changes.extend(history.changes.into_iter().map(|change| (figure, change)));
        }
        changes.sort_by_key(|(_, change)| std::cmp::Reverse(change.night));
        let has_a_changed_part =
            |sum: &Figure, night| changes.iter().any(|(part, other)| sum.includes(part) && other.night == night);
        let shown = changes.iter().filter(|(figure, change)| !has_a_changed_part(figure, change.night));
        let changes = shown.map(|(figure, change)| self.change_row(figure, change)).collect();
        RunTrend {
            inputs,
            gaps: (0..self.nights.len()).filter_map(|night| self.gap_on(night)).collect(),
            changes,
            figures,
        }
    }

    fn gap_on(&self, night: usize) -> Option<String> {
        let (name, runs) = (&self.nights[night].name, &self.repeats[night]);
        if runs.is_empty() {
            return Some(format!("did not run on {name}"));
        }
        if !stored::all_passed(runs) {
            return Some(format!("failed on {name}"));
        }
        let previous = self.figures[..night].iter().rfind(|figures| !figures.values.is_empty())?;
        Some(format!("lost figures on {name}: {}", self.figures[night].lost_since(previous)?))
    }

    fn figure_row(&self, figure: &Figure, history: &FigureHistory) -> FigureRow {
        let values = Vec::from_iter(self.figures.iter().map(|night| night.values.get(figure).copied()));
        let usual = || history.usual_nights.iter().filter_map(|night| values[*night]);
        let spread = [usual().fold(f64::INFINITY, f64::min), usual().fold(0.0, f64::max)];
        let unit = figure.kind.unit();
        FigureRow {
            name: figure.to_string(),
            plot: Plot::new(&values, unit, spread, history),
            usual: spread.map(|end| unit.format(end)).join(" to "),
            latest: values.last().copied().flatten().map(|value| unit.format(value)),
        }
    }

    fn change_row(&self, figure: &Figure, change: &Change) -> ChangeRow {
        let Change { night, previous_night, deviation, is_spike } = *change;
        let machine = match slowdown(self.figures[previous_night].machine, self.figures[night].machine) {
            _ if deviation.is_from_the_machine => "the machine's speed explains it".into(),
            None => "the machine's speed is unknown".into(),
            Some(1.0) => "the machine was as fast".into(),
            Some(factor) => format!("the machine had {:.2} times the speed, which does not explain it", 1.0 / factor),
        };
        ChangeRow {
            figure: figure.to_string(),
            night: self.nights[night].name.clone(),
            from: figure.kind.unit().format(deviation.earlier),
            to: figure.kind.unit().format(deviation.value),
            is_regression: deviation.is_rise() && !deviation.is_from_the_machine,
            remark: if is_spike { format!("for one night; {machine}") } else { machine },
            images: nights::changed_images(&self.repeats[previous_night], &self.repeats[night]),
        }
    }
}

impl RunTrend {
    fn lines(&self) -> Vec<String> {
        let line = |ChangeRow { figure, night, from, to, remark, images, .. }: &ChangeRow| {
            let images =
                if images.is_empty() { "no image changed".into() } else { format!("new image: {}", images.join(", ")) };
            format!("  {night}: {figure} went from {from} to {to}; {remark}; {images}")
        };
        let left_out = self.gaps.iter().map(|reason| format!("  {reason}"));
        let lines = Vec::from_iter(self.changes.iter().map(line).chain(left_out));
        if lines.is_empty() { lines } else { [vec![format!("{}:", self.inputs)], lines].concat() }
    }
}
