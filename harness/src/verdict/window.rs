//! The verbs that look at one check for a stretch of time.
//!
//! News arrives late, so no window ends at a time. It asks for a barrier then, and decides once all that had
//! happened has been heard.

use std::time::Duration;

use super::check_state::Glimpse;
use super::{CheckState, MatchCount, Truth, UnknownReason};
use crate::error::{Error, Result};
use crate::spec::Span;

/// The only check on the check_state.
const ROOT: usize = 0;

pub enum Next<T> {
    Wait,
    /// Find where the clusters are now, and read up to there.
    Barrier,
    Done(T),
}

pub trait Window {
    type Outcome;

    /// Called after every piece of news, and as time passes. `caught_up` is false while a barrier is open.
    fn look(&mut self, check_state: &CheckState, caught_up: bool) -> Next<Self::Outcome>;
}

pub struct Eventually {
    within: Span,
    phase: Phase,
    /// The cause of a gap in which the check may have been true.
    gap: Option<String>,
}

enum Phase {
    Waiting,
    /// It looked true, by feeds of which some may have been behind.
    Confirming(Glimpse),
    /// The time is up.
    Closing,
}

impl Eventually {
    pub fn new(within: Span) -> Self {
        Self { within, phase: Phase::Waiting, gap: None }
    }

    fn failure(&self, check_state: &CheckState) -> Error {
        let message = format!("not true within {}\n{}", self.within, check_state.explain(ROOT));
        match &self.gap {
            _ if !check_state.truth(ROOT).is_known() => Error::inconclusive(message),
            Some(cause) => Error::inconclusive(format!("{message}\nit may have been true during a gap: {cause}")),
            None => Error::failed(message),
        }
    }
}

impl Window for Eventually {
    type Outcome = Result<()>;

    fn look(&mut self, check_state: &CheckState, caught_up: bool) -> Next<Self::Outcome> {
        let is_true = check_state.truth(ROOT) == Truth::True;
        if let Truth::Unknown(UnknownReason::Gap(cause)) = check_state.truth(ROOT)
            && check_state.has_object_checks()
        {
            self.gap = Some(cause);
        }
        if (is_true && check_state.is_fresh()) || check_state.is_true_by_latest(ROOT) {
            return Next::Done(Ok(()));
        }
        if !caught_up || !check_state.has_started() {
            return Next::Wait;
        }
        match &self.phase {
            Phase::Confirming(then) if is_true || check_state.was_true(ROOT, then) => Next::Done(Ok(())),
            Phase::Closing if is_true => Next::Done(Ok(())),
            Phase::Closing => Next::Done(Err(self.failure(check_state))),
            Phase::Waiting if is_true => {
                self.phase = Phase::Confirming(check_state.glimpse());
                Next::Barrier
            }
            Phase::Waiting | Phase::Confirming(_) if check_state.now() >= self.within.0 => {
                self.phase = Phase::Closing;
                Next::Barrier
            }
            Phase::Waiting | Phase::Confirming(_) => {
                self.phase = Phase::Waiting;
                Next::Wait
            }
        }
    }
}

/// `holds` and `never`. The time counts from the first answer.
pub struct Throughout {
    span: Span,
    expected: Truth,
    began: Option<Duration>,
    closing: bool,
}

impl Throughout {
    pub fn new(span: Span, expected: bool) -> Self {
        Self { span, expected: expected.into(), began: None, closing: false }
    }
}

impl Window for Throughout {
    type Outcome = Result<()>;

    fn look(&mut self, check_state: &CheckState, caught_up: bool) -> Next<Self::Outcome> {
        if !check_state.has_started() {
            return Next::Wait;
        }
        let began = *self.began.get_or_insert(check_state.now());
        let elapsed = check_state.now() - began;
        let problem = match check_state.truth(ROOT) {
            truth if truth == self.expected => None,
            Truth::Unknown(UnknownReason::Gap(_)) => Some("there is a gap".to_owned()),
            truth => Some(format!("it was {}", truth.word())),
        };
        if let Some(problem) = problem {
            let (expected, span, at) = (self.expected.word(), self.span, elapsed.as_secs_f64());
            let seen = check_state.explain(ROOT);
            let kind = if check_state.truth(ROOT).is_known() { Error::failed } else { Error::inconclusive };
            return Next::Done(Err(kind(format!(
                "had to be {expected} for {span}, and at {at:.1}s {problem}\n{seen}"
            ))));
        }
        if self.closing && caught_up {
            return Next::Done(Ok(()));
        }
        if !self.closing && elapsed >= self.span.0 {
            self.closing = true;
            return Next::Barrier;
        }
        Next::Wait
    }
}

/// `watch`: counts each time the check turns true. It never ends; whoever reads it asks for a barrier.
#[derive(Default)]
pub struct Recording {
    pub tally: MatchCount,
    was_true: bool,
    /// The gap that is open, with the check_state's count of changes before it.
    open_gap: Option<(String, u64)>,
    /// The first gap in which a firing may have been missed.
    loss: Option<String>,
}

impl Recording {
    pub fn look(&mut self, check_state: &CheckState) {
        if !check_state.has_started() {
            return;
        }
        let current = check_state.truth(ROOT);
        self.note_gap(check_state, &current);
        let truth = check_state.replayed_truth().filter(|_| self.open_gap.is_some()).unwrap_or(current.clone());
        if truth == Truth::True && !self.was_true {
            let at = check_state.now().as_secs_f64();
            self.tally.add(|| format!("fired {at:.1}s after the watch began, on {}", check_state.witnesses()));
        }
        if truth.is_known() {
            self.was_true = truth == Truth::True;
        }
        let gap = self.loss.as_ref().or(self.open_gap.as_ref().map(|(cause, _)| cause));
        self.tally.doubt = match gap {
            Some(cause) => Some(UnknownReason::Gap(format!("the watch has a gap: {cause}"))),
            None if current.is_known() => None,
            None => Some(UnknownReason::NotYet(check_state.explain(ROOT))),
        };
    }

    /// A gap is harmless if its source has replayed all of it, or if nothing has changed during it.
    fn note_gap(&mut self, check_state: &CheckState, truth: &Truth) {
        let replayed = check_state.replayed_truth();
        if matches!(truth, Truth::Unknown(UnknownReason::Gap(_))) {
            let (cause, _) = self.open_gap.get_or_insert_with(|| (check_state.explain(ROOT), check_state.changes()));
            if replayed.is_some_and(|truth| !truth.is_known()) {
                self.loss.get_or_insert_with(|| cause.clone());
            }
        } else if let Some((cause, changes)) = self.open_gap.take()
            && !(check_state.has_resumed() && (replayed.is_some() || changes == check_state.changes()))
        {
            self.loss.get_or_insert(cause);
        }
    }
}
