//! Computes the coordinates of one figure's plot on the trend page.

use serde::Serialize;

use super::changes::FigureHistory;
use crate::events::Unit;
use crate::report::charts::svg_path;

const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 40.0;

#[derive(Serialize)]
pub struct Plot {
    path: String,
    points: Vec<PlotPoint>,
    /// The usual spread, as the left, top and bottom edges of a band that reaches to the last night.
    band: [f64; 3],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PlotPoint {
    x: f64,
    y: f64,
    night: usize,
    value: String,
    is_change: bool,
}

impl Plot {
    /// The axis starts at zero, so that noise does not look like a change.
    pub fn new(values: &[Option<f64>], unit: Unit, [low, high]: [f64; 2], history: &FigureHistory) -> Self {
        let top = values.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
        let x = |night: usize| (night as f64 / (values.len() - 1).max(1) as f64 * WIDTH).round();
        let y = |value: f64| ((HEIGHT - value / top * HEIGHT) * 10.0).round() / 10.0;
        let point = |(night, value): (usize, &Option<f64>)| {
            let is_change = history.changes.iter().any(|change| change.night == night);
            value.map(|value| PlotPoint { x: x(night), y: y(value), night, value: unit.format(value), is_change })
        };
        let points = Vec::from_iter(values.iter().enumerate().map(point));
        Self {
            path: svg_path(points.iter().map(|point| point.as_ref().map(|point| (point.x, point.y)))),
            points: points.into_iter().flatten().collect(),
            band: [x(history.usual_nights.first().copied().unwrap_or(0)), y(high), y(low)],
        }
    }
}
