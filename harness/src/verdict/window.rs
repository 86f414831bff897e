//! Implements the verbs that evaluate one check over a period of time, which is called a window.
//!
//! Updates arrive late, so a window cannot simply end at its deadline. It requests a barrier instead: every source
//! finds out where its cluster is now, and delivers all events up to that point. The window decides after that.

use std::time::Duration;

use super::check_state::LeafSnapshot;
use super::{CheckState, MatchCount, Truth, UnknownReason};
use crate::error::{Error, Result};
use crate::spec::Span;

/// The index of the only check in a window's [`CheckState`].
const ROOT: usize = 0;

pub enum WindowAction<T> {
    Wait,
    /// Have every source catch up with the current state of its cluster.
    Barrier,
    Done(T),
}

pub trait Window {
    type Outcome;

    /// The values of a check that can end the window before its time is up.
    fn ends_when(&self) -> &'static [bool] {
        &[true]
    }

    /// Called after every update, and as time passes. `caught_up` is false while a barrier is pending.
    fn evaluate(&mut self, check_state: &CheckState, caught_up: bool) -> WindowAction<Self::Outcome>;
}

pub struct EventuallyWindow {
    within: Span,
    phase: EventuallyPhase,
    /// The cause of a gap in which the check may have been true.
    gap: Option<String>,
}

enum EventuallyPhase {
    Waiting,
    /// The check looked true, but some of its sources may have been behind.
    Confirming(LeafSnapshot),
    /// The deadline has passed, and the last barrier is pending.
    Closing,
}

impl EventuallyWindow {
    pub fn new(within: Span) -> Self {
        Self { within, phase: EventuallyPhase::Waiting, gap: None }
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

impl Window for EventuallyWindow {
    type Outcome = Result<()>;

    fn evaluate(&mut self, check_state: &CheckState, caught_up: bool) -> WindowAction<Self::Outcome> {
        let is_true = check_state.truth(ROOT) == Truth::True;
        if let Truth::Unknown(UnknownReason::Gap(cause)) = check_state.truth(ROOT)
            && check_state.has_object_checks()
        {
            self.gap = Some(cause);
        }
        if (is_true && check_state.is_fresh()) || check_state.is_true_by_last_update(ROOT) {
            return WindowAction::Done(Ok(()));
        }
        if !caught_up || !check_state.has_started() {
            return WindowAction::Wait;
        }
        match &self.phase {
            EventuallyPhase::Confirming(then) if is_true || check_state.was_true(ROOT, then) => {
                WindowAction::Done(Ok(()))
            }
            EventuallyPhase::Closing if is_true => WindowAction::Done(Ok(())),
            EventuallyPhase::Closing => WindowAction::Done(Err(self.failure(check_state))),
            EventuallyPhase::Waiting if is_true => {
                self.phase = EventuallyPhase::Confirming(check_state.snapshot());
                WindowAction::Barrier
            }
            EventuallyPhase::Waiting | EventuallyPhase::Confirming(_) if check_state.now() >= self.within.0 => {
                self.phase = EventuallyPhase::Closing;
                WindowAction::Barrier
            }
            EventuallyPhase::Waiting | EventuallyPhase::Confirming(_) => {
                self.phase = EventuallyPhase::Waiting;
                WindowAction::Wait
            }
        }
    }
}

/// The window of `holds` and `never`. Its time starts at the first response.
pub struct ThroughoutWindow {
    span: Span,
    expected: Truth,
    began: Option<Duration>,
    closing: bool,
}

impl ThroughoutWindow {
    pub fn new(span: Span, expected: bool) -> Self {
        Self { span, expected: expected.into(), began: None, closing: false }
    }
}

impl Window for ThroughoutWindow {
    type Outcome = Result<()>;

    fn ends_when(&self) -> &'static [bool] {
        if self.expected == Truth::True { &[false] } else { &[true] }
    }

    fn evaluate(&mut self, check_state: &CheckState, caught_up: bool) -> WindowAction<Self::Outcome> {
        if !check_state.has_started() {
            return WindowAction::Wait;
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
            return WindowAction::Done(Err(kind(format!(
                "had to be {expected} for {span}, and at {at:.1}s {problem}\n{seen}"
            ))));
        }
        if self.closing && caught_up {
            return WindowAction::Done(Ok(()));
        }
        if !self.closing && elapsed >= self.span.0 {
            self.closing = true;
            return WindowAction::Barrier;
        }
        WindowAction::Wait
    }
}

/// Counts each time the check of a `watch` step turns true. It has no deadline, so a reader of the count requests a
/// barrier first.
#[derive(Default)]
pub struct FiringTracker {
    pub match_count: MatchCount,
    was_true: bool,
    /// The cause of the current gap, and the value of [`CheckState::changes`] when it began.
    open_gap: Option<(String, u64)>,
    /// The first gap in which a firing may have been missed.
    lossy_gap: Option<String>,
}

impl FiringTracker {
    pub fn evaluate(&mut self, check_state: &CheckState) {
        if !check_state.has_started() {
            return;
        }
        let current = check_state.truth(ROOT);
        self.note_gap(check_state, &current);
        let truth = check_state.replayed_truth().filter(|_| self.open_gap.is_some()).unwrap_or(current.clone());
        if truth == Truth::True && !self.was_true {
            let at = check_state.now().as_secs_f64();
            self.match_count
                .add(|| format!("fired {at:.1}s after the watch began, on {}", check_state.describe_true_leaves()));
        }
        if truth.is_known() {
            self.was_true = truth == Truth::True;
        }
        let gap = self.lossy_gap.as_ref().or(self.open_gap.as_ref().map(|(cause, _)| cause));
        self.match_count.unknown_reason = match gap {
            Some(cause) => Some(UnknownReason::Gap(format!("the watch has a gap: {cause}"))),
            None if current.is_known() => None,
            None => Some(UnknownReason::NotYet(check_state.explain(ROOT))),
        };
    }

    /// A gap is harmless if the source has replayed all of it, or if nothing changed during it.
    fn note_gap(&mut self, check_state: &CheckState, truth: &Truth) {
        let replayed = check_state.replayed_truth();
        if matches!(truth, Truth::Unknown(UnknownReason::Gap(_))) {
            let (cause, _) = self.open_gap.get_or_insert_with(|| (check_state.explain(ROOT), check_state.changes()));
            if replayed.is_some_and(|truth| !truth.is_known()) {
                self.lossy_gap.get_or_insert_with(|| cause.clone());
            }
        } else if let Some((cause, changes)) = self.open_gap.take()
            && !(check_state.has_resumed() && (replayed.is_some() || changes == check_state.changes()))
        {
            self.lossy_gap.get_or_insert(cause);
        }
    }
}
