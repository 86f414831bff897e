//! Decides whether a night's figure lies outside the range of earlier nights, and whether the machine explains that.

use super::{Figure, FigureKind, NightFigures};
use crate::events::MachineSpeed;

const MIB: f64 = 1024.0 * 1024.0;
/// With fewer earlier nights than this, the normal variation of a high percentile is unknown, so it has to triple.
const MIN_NIGHTS_FOR_A_TAIL: usize = 3;
const UNKNOWN_TAIL_FACTOR: f64 = 3.0;
/// The fixed loop varies by less than this factor on one machine.
const SAME_SPEED: f64 = 1.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deviation {
    pub value: f64,
    /// The earlier value that is nearest to it.
    pub earlier: f64,
    /// Whether the figure would be in the usual range, were it not for the speed of the machine.
    pub is_from_the_machine: bool,
}

impl Deviation {
    pub fn is_rise(self) -> bool {
        self.value > self.earlier
    }
}

impl FigureKind {
    /// A smaller difference is within the noise of a shared machine.
    fn noise(self) -> f64 {
        match self {
            Self::Run | Self::StageP50 | Self::StageP95 => 5.0,
            Self::Requests => 100.0,
            Self::PeakMemory | Self::EtcdSize => 16.0 * MIB,
            Self::CpuTime => 2.0,
            Self::Unfinished | Self::Restarts | Self::OomKills => 0.0,
            Self::LatencyP99 => 0.5,
            Self::QueueWait => 0.1,
        }
    }

    /// The least and the greatest factor by which the change of machines may have multiplied the figure.
    fn machine_factors(self, from: Option<MachineSpeed>, to: Option<MachineSpeed>) -> [f64; 2] {
        let factor = match (self, from.zip(to)) {
            (Self::CpuTime, Some((from, to))) => return [unless_same(to.loop_seconds / from.loop_seconds); 2],
            (Self::Run | Self::StageP50 | Self::StageP95 | Self::LatencyP99 | Self::QueueWait, _) => slowdown(from, to),
            _ => None,
        };
        // A duration may be spent on timers and rate limits, which are the same on any machine.
        factor.map_or([1.0; 2], |factor| [factor.min(1.0), factor.max(1.0)])
    }
}

/// How many times as long the same work takes on `to` as on `from`, if it keeps all cores busy.
pub fn slowdown(from: Option<MachineSpeed>, to: Option<MachineSpeed>) -> Option<f64> {
    let speed = |machine: MachineSpeed| f64::from(machine.cores) * (1.0 - machine.steal) / machine.loop_seconds;
    Some(unless_same(speed(from?) / speed(to?))).filter(|factor| factor.is_finite())
}

fn unless_same(factor: f64) -> f64 {
    if (1.0 / SAME_SPEED..=SAME_SPEED).contains(&factor) { 1.0 } else { factor }
}

/// `None` if the figure is within `tolerance` percent of the range of the `earlier` nights, or cannot be compared.
pub fn deviation(figure: &Figure, earlier: &[&NightFigures], now: &NightFigures, tolerance: u32) -> Option<Deviation> {
    let value = *now.values.get(figure)?;
    let mut known =
        Vec::from_iter(earlier.iter().filter_map(|night| Some((*night.values.get(figure)?, night.machine))));
    // Nights on a machine like this one need no estimate, and those on a slower one would only widen the range.
    let is_alike = |(_, machine): &(f64, _)| figure.kind.machine_factors(*machine, now.machine) == [1.0; 2];
    if known.iter().any(is_alike) {
        known.retain(is_alike);
    }
    let is_a_tail = match figure.kind {
        FigureKind::LatencyP99 | FigureKind::QueueWait => true,
        FigureKind::StageP95 => {
            let p50 = Figure { kind: FigureKind::StageP50, ..figure.clone() };
            now.values.contains_key(&p50) && deviation(&p50, earlier, now, tolerance).is_none()
        }
        _ => false,
    };
    let mut factor = 1.0 + f64::from(tolerance) / 100.0;
    if is_a_tail && known.len() < MIN_NIGHTS_FOR_A_TAIL {
        factor = factor.max(UNKNOWN_TAIL_FACTOR);
    }
    let exceeds = |high: f64, low: f64| high > low * factor && high > low + figure.kind.noise();
    // The end of the range that `value` lies beyond.
    let passed_end = |values: &[f64]| {
        let (low, high) = (values.iter().copied().reduce(f64::min)?, values.iter().copied().reduce(f64::max)?);
        exceeds(value, high).then_some(high).or(exceeds(low, value).then_some(low))
    };
    let as_measured = passed_end(&Vec::from_iter(known.iter().map(|(value, _)| *value)));
    let on_this_machine =
        |&(value, machine): &(f64, _)| figure.kind.machine_factors(machine, now.machine).map(|factor| value * factor);
    match (passed_end(&Vec::from_iter(known.iter().flat_map(on_this_machine))), as_measured) {
        (Some(earlier), _) => Some(Deviation { value, earlier, is_from_the_machine: false }),
        (None, Some(earlier)) => Some(Deviation { value, earlier, is_from_the_machine: true }),
        (None, None) => None,
    }
}
