//! Decides whether a cost grows faster than the number of subjects, by comparing the two halves of the subjects.

use crate::events::{BudgetResult, BudgetStatus, Unit};

/// If the cost is quadratic, the second half costs three times as much as the first.
const MAX_RATIO: f64 = 1.5;
const MIN_SUBJECTS: f64 = 20.0;
/// The share of the subjects that may finish between two samples.
const MAX_STEP: f64 = 1.0 / 3.0;

/// The cost so far, when this many subjects had reached the last stage.
#[derive(Clone, Copy)]
pub struct CostPoint {
    pub subjects: f64,
    pub cost: f64,
}

/// A difference between the halves that is smaller than this is noise.
fn noise(unit: Unit) -> f64 {
    match unit {
        Unit::Bytes => 8.0 * 1024.0 * 1024.0,
        Unit::Seconds => 0.5,
        Unit::Count => 20.0,
    }
}

/// `points` are in the order of time.
pub fn evaluate(figure: &str, unit: Unit, points: &[CostPoint]) -> BudgetResult {
    match halves(unit, points) {
        Err(cause) => BudgetResult {
            status: BudgetStatus::Unknown,
            message: format!("the growth of {figure} is unknown: {cause}"),
        },
        Ok([first, second]) => {
            let is_faster = second > first * MAX_RATIO && second > first + noise(unit);
            let (status, verdict) =
                if is_faster { (BudgetStatus::Exceeded, "faster than linear") } else { (BudgetStatus::Met, "linear") };
            let [first, second] = [first, second].map(|cost| unit.format(cost));
            let message = format!(
                "{figure}: {first} for the first half of the subjects and {second} for the second, which is {verdict}"
            );
            BudgetResult { status, message }
        }
    }
}

fn halves(unit: Unit, points: &[CostPoint]) -> Result<[f64; 2], String> {
    let (Some(start), Some(end)) = (points.first(), points.last()) else { return Err("there is no sample".into()) };
    let count = end.subjects - start.subjects;
    if count < MIN_SUBJECTS {
        return Err(format!("{count} subjects reached the last stage, and it takes {MIN_SUBJECTS}"));
    }
    if points.windows(2).any(|pair| pair[1].subjects - pair[0].subjects > count * MAX_STEP) {
        return Err("more than a third of the subjects finished between two samples; use more subjects".into());
    }
    let before = points.iter().take_while(|point| point.subjects == start.subjects).last().unwrap_or(start).cost;
    let [middle, last] = [start.subjects + count / 2.0, end.subjects].map(|subjects| cost_at(points, subjects));
    // The halves say nothing about work that is done for all subjects before the first has finished.
    if before - start.cost > (last - before).max(noise(unit)) {
        return Err("most of it came before the first subject had reached the last stage".into());
    }
    Ok([middle - before, last - middle])
}

/// Interpolates the cost at the moment when `subjects` had finished.
fn cost_at(points: &[CostPoint], subjects: f64) -> f64 {
    let reached = points.partition_point(|point| point.subjects < subjects);
    let (from, to) = (points[reached - 1], points[reached]);
    from.cost + (to.cost - from.cost) * (subjects - from.subjects) / (to.subjects - from.subjects)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::linear(&[(0, 0), (25, 250), (50, 500), (75, 750), (100, 1000)], BudgetStatus::Met)]
    #[case::quadratic(&[(0, 0), (30, 900), (60, 3600), (90, 8100), (100, 10_000)], BudgetStatus::Exceeded)]
    #[case::a_fixed_cost_hides_nothing(&[(0, 0), (0, 900), (25, 1000), (50, 1300), (75, 1800), (100, 2500)], BudgetStatus::Exceeded)]
    #[case::idle_afterwards(&[(0, 0), (25, 250), (50, 500), (75, 750), (100, 1000), (100, 9000)], BudgetStatus::Met)]
    #[case::within_the_noise(&[(0, 0), (25, 0), (50, 1), (75, 4), (100, 9)], BudgetStatus::Met)]
    #[case::work_in_advance(&[(0, 0), (0, 9000), (25, 9100), (50, 9200), (75, 9300), (100, 9400)], BudgetStatus::Unknown)]
    #[case::one_burst(&[(0, 0), (100, 10_000)], BudgetStatus::Unknown)]
    #[case::few_subjects(&[(90, 0), (92, 20), (94, 40), (96, 60)], BudgetStatus::Unknown)]
    #[case::no_sample(&[], BudgetStatus::Unknown)]
    fn the_halves_are_compared(#[case] points: &[(u32, u32)], #[case] expected: BudgetStatus) {
        let point = |&(subjects, cost): &(u32, u32)| CostPoint { subjects: subjects.into(), cost: cost.into() };
        let result = evaluate("requests", Unit::Count, &Vec::from_iter(points.iter().map(point)));
        assert_eq!(result.status, expected, "{}", result.message);
    }
}
