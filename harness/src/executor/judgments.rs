//! Combines the verdicts of a run's judges, and compares the result with the variant's `expect`.

use std::sync::Mutex;

use crate::actions::Judgment;
use crate::error::{Error, Result};
use crate::host::lock;
use crate::spec::Verdict;

#[derive(Default)]
pub struct Judgments(Mutex<Vec<Judgment>>);

impl Judgments {
    pub fn add(&self, judgment: Judgment) {
        lock(&self.0).push(judgment);
    }

    pub fn count(&self) -> usize {
        lock(&self.0).len()
    }

    /// The combined verdict of the judges after the first `count`.
    pub fn verdict_after(&self, count: usize) -> Option<Verdict> {
        common_verdict(lock(&self.0).get(count..)?)
    }

    /// The verdict that all judges agree on, or else `inconclusive`. `None` if no judge has run since the last call.
    pub fn take_combined(&self) -> Option<Judgment> {
        let all = std::mem::take(&mut *lock(&self.0));
        let verdict = common_verdict(&all)?;
        let explanations: Vec<String> = all.into_iter().map(|judgment| judgment.explanation).collect();
        Some(Judgment { verdict, explanation: explanations.join("\n") })
    }
}

fn common_verdict(all: &[Judgment]) -> Option<Verdict> {
    let first = all.first()?.verdict;
    Some(if all.iter().all(|judgment| judgment.verdict == first) { first } else { Verdict::Inconclusive })
}

pub fn check_expectation(Judgment { verdict, explanation }: &Judgment, expected: Option<Verdict>) -> Result<()> {
    match expected {
        _ if *verdict == Verdict::Inconclusive => {
            Err(Error::inconclusive(format!("the judges disagree\n{explanation}")))
        }
        Some(expected) if expected != *verdict => {
            Err(Error::failed(format!("expected {expected}, and the verdict is {explanation}")))
        }
        _ => Ok(()),
    }
}
