//! Remembers the result of each check on kept clusters, to decide whether a later pass on those clusters proves
//! anything.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::plan::TopLevelStep;
use crate::spec::Verdict;

/// The latest result of each top-level step that contains a check.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct CheckResults(Vec<CheckResult>);

#[derive(Clone, Deserialize, Serialize)]
struct CheckResult {
    step: StepIdentity,
    title: String,
    outcome: CheckOutcome,
    /// The check passed, but it has a likely mistake that the run has not ruled out.
    is_doubtful: bool,
    /// Another step has run at this position, or the file now ends before it. The result counts again if the step
    /// returns to the file.
    is_replaced: bool,
    /// The image references, by key, with which the check first had this outcome.
    images: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
pub enum CheckOutcome {
    Failed,
    Passed(Option<Verdict>),
}

/// Identifies a step across runs. Between two runs it may be moved in its file, or be edited at the same position.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct StepIdentity {
    number: usize,
    /// The hash of the step's text, with its params.
    hash: String,
}

impl StepIdentity {
    pub fn of(step: &TopLevelStep) -> Self {
        Self { number: step.id.top(), hash: step.inputs.text_hash() }
    }
}

impl CheckResults {
    /// Updates each result to the number that its step now has among `steps`. No result is deleted.
    pub fn renumber(&mut self, steps: &[StepIdentity]) {
        for CheckResult { step: known, is_replaced, .. } in &mut self.0 {
            let same_text = steps.iter().filter(|step| step.hash == known.hash);
            if let Some(nearest) = same_text.min_by_key(|step| step.number.abs_diff(known.number)) {
                (known.number, *is_replaced) = (nearest.number, false);
            } else if known.number > steps.len() {
                *is_replaced = true;
            }
        }
    }

    pub fn record(&mut self, step: StepIdentity, title: &str, outcome: CheckOutcome, images: BTreeMap<String, String>) {
        let same_result = self.current().find(|result| result.step.number == step.number && result.outcome == outcome);
        let images = same_result.map_or(images, |result| result.images.clone());
        self.0.retain(|result| result.step != step);
        self.replace(step.number);
        self.0.push(CheckResult { step, title: title.into(), outcome, is_doubtful: false, is_replaced: false, images });
    }

    /// Records that another step has run as step `number`.
    pub fn replace(&mut self, number: usize) {
        self.0.iter_mut().filter(|result| result.step.number == number).for_each(|result| result.is_replaced = true);
    }

    fn current(&self) -> impl Iterator<Item = &CheckResult> {
        self.0.iter().filter(|result| !result.is_replaced)
    }

    pub fn has_run(&self, step: &StepIdentity) -> bool {
        self.current().any(|result| result.step == *step)
    }

    /// Among the steps after the first `skipped`, marks exactly the steps with the `doubtful` numbers as doubtful.
    pub fn note_doubts(&mut self, skipped: usize, doubtful: &[usize]) {
        for result in self.0.iter_mut().filter(|result| result.step.number > skipped) {
            result.is_doubtful = doubtful.contains(&result.step.number);
        }
    }

    /// The title of a check among the first `skipped` steps that has not passed, or whose verdict is not the `expected`
    /// one.
    pub fn failed_among(&self, skipped: usize, expected: Option<Verdict>) -> Option<&str> {
        let has_failed = |result: &&CheckResult| match result.outcome {
            CheckOutcome::Failed => true,
            CheckOutcome::Passed(verdict) => result.is_doubtful || verdict.is_some() && verdict != expected,
        };
        Some(&self.current().filter(|result| result.step.number <= skipped).find(has_failed)?.title)
    }

    /// Whether every check after the first `skipped` steps already had its current result with an earlier image.
    pub fn predate(&self, skipped: usize, images: &BTreeMap<String, String>) -> bool {
        let had_other_image = |result: &CheckResult| {
            images.iter().any(|(key, now)| result.images.get(key).is_some_and(|then| then != now))
        };
        let mut not_skipped = self.current().filter(|result| result.step.number > skipped).peekable();
        not_skipped.peek().is_some() && not_skipped.all(had_other_image)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSED: CheckOutcome = CheckOutcome::Passed(None);

    fn step(number: usize, text: &str) -> StepIdentity {
        StepIdentity { number, hash: text.into() }
    }

    fn build(name: &str) -> BTreeMap<String, String> {
        [("app".into(), name.into())].into()
    }

    #[test]
    fn a_failed_check_counts_until_it_passes_wherever_it_moves() {
        let mut results = CheckResults::default();
        results.record(step(2, "a"), "ready", CheckOutcome::Failed, build("one"));
        assert_eq!((results.failed_among(1, None), results.failed_among(2, None)), (None, Some("ready")));
        results.renumber(&[step(1, "a")]);
        assert_eq!(results.failed_among(1, None), Some("ready"));
        results.record(step(1, "edited"), "ready", PASSED, build("one"));
        assert_eq!(results.failed_among(1, None), None);
        let mut reverted = results.clone();
        reverted.renumber(&[step(1, "a")]);
        assert_eq!(reverted.failed_among(1, None), Some("ready"));
        results.note_doubts(0, &[1]);
        assert_eq!(results.failed_among(1, None), Some("ready"));
    }

    #[test]
    fn a_skipped_judge_has_to_have_given_the_expected_verdict() {
        let mut results = CheckResults::default();
        results.record(step(1, "a"), "judge", CheckOutcome::Passed(Some(Verdict::Reproduced)), build("one"));
        assert!(results.failed_among(1, Some(Verdict::Healthy)).is_some());
        assert!(results.failed_among(1, Some(Verdict::Reproduced)).is_none());
    }

    #[test]
    fn a_check_that_was_removed_from_the_file_says_nothing_about_a_new_image() {
        let mut results = CheckResults::default();
        results.record(step(1, "a"), "", PASSED, build("one"));
        results.record(step(2, "b"), "", CheckOutcome::Failed, build("two"));
        results.renumber(&[step(1, "a")]);
        assert!(results.predate(0, &build("two")));
        results.replace(1);
        assert!(!results.predate(0, &build("two")));
    }

    #[test]
    fn a_new_image_has_to_change_some_result() {
        for (first, predates) in [(PASSED, true), (CheckOutcome::Failed, false)] {
            let mut results = CheckResults::default();
            results.record(step(2, "a"), "", first, build("one"));
            results.record(step(2, "a"), "", PASSED, build("two"));
            assert_eq!(results.predate(1, &build("two")), predates);
        }
    }
}
