//! Finds the nights on which a figure left its usual range.

use crate::report::figures::{Deviation, Figure, NightFigures, deviation};

/// The usual range comes from the first nights after the last change. If it followed the latest nights, a figure could
/// creep upwards unseen.
const USUAL_NIGHTS: usize = 5;

#[derive(Debug, PartialEq)]
pub struct Change {
    pub night: usize,
    /// The last earlier night that has the figure.
    pub previous_night: usize,
    pub deviation: Deviation,
    /// Whether the figure was back in its usual range on the next night.
    pub is_spike: bool,
}

pub struct FigureHistory {
    pub changes: Vec<Change>,
    /// The nights since the last lasting change, without spikes.
    pub usual_nights: Vec<usize>,
}

pub fn history(figure: &Figure, nights: &[NightFigures], tolerance: u32) -> FigureHistory {
    let measured = Vec::from_iter((0..nights.len()).filter(|night| nights[*night].values.contains_key(figure)));
    let (mut changes, mut usual_nights) = (Vec::new(), Vec::<usize>::new());
    for (position, &night) in measured.iter().enumerate() {
        let usual = Vec::from_iter(usual_nights.iter().take(USUAL_NIGHTS).map(|night| &nights[*night]));
        let deviation_on = |night: usize| deviation(figure, &usual, &nights[night], tolerance);
        if let Some(deviation) = deviation_on(night) {
            let next = measured.get(position + 1).map(|next| deviation_on(*next));
            let is_spike = next == Some(None);
            changes.push(Change { night, previous_night: measured[position - 1], deviation, is_spike });
            if is_spike {
                continue;
            }
            // The earlier nights stay the reference, so that a change of the product is seen on the new machine too.
            if !deviation.is_from_the_machine {
                usual_nights.clear();
            }
        }
        usual_nights.push(night);
    }
    // While the other machine stays, each of its nights would be reported again.
    changes.dedup_by(|later, earlier| {
        later.deviation.is_from_the_machine && earlier.deviation.is_from_the_machine && !earlier.is_spike
    });
    FigureHistory { changes, usual_nights }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::report::figures::FigureKind;

    /// 0 stands for a night without the figure.
    #[rstest]
    #[case::steady(&[1000, 1100, 950, 1200, 1000], &[])]
    #[case::a_step(&[1000, 1000, 2000, 2100, 2000], &[(2, false)])]
    #[case::on_the_last_night(&[1000, 1000, 2000], &[(2, false)])]
    #[case::a_spike_does_not_widen_the_range(&[1000, 2000, 1000, 2000, 2000], &[(1, true), (3, false)])]
    #[case::fixed_again(&[1000, 2000, 2000, 1000, 1000], &[(1, false), (3, false)])]
    #[case::after_a_gap(&[1000, 0, 0, 2000], &[(3, false)])]
    #[case::creeping(&[1000, 1100, 1200, 1300, 1400, 1500, 1600, 1700, 1800, 1900], &[(8, false)])]
    fn each_change_has_its_first_night(#[case] values: &[u32], #[case] expected: &[(usize, bool)]) {
        let figure = Figure { kind: FigureKind::Requests, measurement: "m".into(), item: None };
        let night = |value: &u32| NightFigures {
            values: (*value > 0).then(|| (figure.clone(), f64::from(*value))).into_iter().collect(),
            ..NightFigures::default()
        };
        let changes = history(&figure, &Vec::from_iter(values.iter().map(night)), 25).changes;
        assert_eq!(Vec::from_iter(changes.iter().map(|change| (change.night, change.is_spike))), expected);
    }
}
