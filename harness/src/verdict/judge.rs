//! Decides the verdict of a `judge` step. A verdict needs one side known to be true and the other known to be false.

use std::time::Duration;

use super::{CheckState, Claim, LikelyMistake, SeenObjects, Truth, Window, WindowAction};
use crate::spec::{Check, Judge, Span, Verdict};

const SYMPTOM: usize = 0;
const HEALTHY: usize = 1;

#[derive(Clone, Copy, PartialEq)]
enum JudgeState {
    Symptom,
    Healthy,
    Both,
    Neither,
    Unknown,
}

pub struct JudgeWindow {
    within: Span,
    span: Span,
    after: Duration,
    early: bool,
    began: Option<Duration>,
    state: JudgeState,
    /// When `state` last changed. This field and `barrier` are measured from `began`.
    since: Duration,
    /// When the pending barrier was requested.
    barrier: Option<Duration>,
}

impl JudgeWindow {
    pub fn new(judge: &Judge) -> Self {
        Self {
            within: judge.within,
            span: judge.span,
            after: judge.after.map_or(Duration::ZERO, |after| after.0),
            early: judge.early,
            began: None,
            state: JudgeState::Unknown,
            since: Duration::ZERO,
            barrier: None,
        }
    }

    /// The two checks, symptom and healthy, to build this window's [`CheckState`] from.
    pub fn sides(judge: &Judge) -> Vec<Check> {
        vec![Check::All(judge.symptom.clone()), Check::All(judge.healthy.clone())]
    }

    pub fn explain(check_state: &CheckState) -> String {
        let side = |root: usize| check_state.explain(root).replace('\n', "\n  ");
        format!("symptom:\n  {}\nhealthy:\n  {}", side(SYMPTOM), side(HEALTHY))
    }

    /// `as_symptom` is the claim to use for every verdict other than `healthy`.
    pub fn likely_mistakes(
        verdict: Verdict,
        as_symptom: Claim,
        check_state: &CheckState,
        seen_objects: &SeenObjects,
    ) -> Vec<LikelyMistake> {
        let claim = if verdict == Verdict::Healthy { Claim::AtEnd } else { as_symptom };
        [SYMPTOM, HEALTHY].into_iter().flat_map(|side| check_state.likely_mistakes(side, seen_objects, claim)).collect()
    }

    fn has_held(&self, state: JudgeState, until: Duration) -> bool {
        self.state == state && self.since + self.span.0 <= until
    }

    fn is_healthy(&self, at: Duration) -> bool {
        self.has_held(JudgeState::Healthy, at) && at >= self.after
    }

    fn is_reproduced_early(&self, at: Duration) -> bool {
        self.early && self.has_held(JudgeState::Symptom, at) && at >= self.after
    }

    /// Decides once every update up to `at` has arrived. Returns `None` to keep waiting.
    fn decide(&self, at: Duration) -> Option<(Verdict, String)> {
        let Self { span, within, .. } = self;
        if self.is_healthy(at) {
            return Some((Verdict::Healthy, format!("the healthy state held for {span}")));
        }
        // A healthy system passes through states that look like most symptoms.
        if at < within.0 && !self.is_reproduced_early(at) {
            return None;
        }
        if self.has_held(JudgeState::Symptom, at) {
            return Some((Verdict::Reproduced, format!("the symptom held through the last {span}")));
        }
        let reason = match self.state {
            JudgeState::Both => "the symptom and the healthy state are both true".into(),
            JudgeState::Unknown => {
                "a side is unknown, and a verdict needs one known true and the other known false".into()
            }
            JudgeState::Symptom | JudgeState::Healthy | JudgeState::Neither => {
                format!("neither side held through the last {span} of {within}")
            }
        };
        Some((Verdict::Inconclusive, reason))
    }
}

impl Window for JudgeWindow {
    /// The verdict and its explanation.
    type Outcome = (Verdict, String);

    fn ends_when(&self) -> &'static [bool] {
        &[true, false]
    }

    fn evaluate(&mut self, check_state: &CheckState, caught_up: bool) -> WindowAction<Self::Outcome> {
        if !check_state.has_started() {
            return WindowAction::Wait;
        }
        let began = *self.began.get_or_insert(check_state.now());
        let now = check_state.now() - began;
        let state = match (check_state.truth(SYMPTOM), check_state.truth(HEALTHY)) {
            (Truth::True, Truth::False) => JudgeState::Symptom,
            (Truth::False, Truth::True) => JudgeState::Healthy,
            (Truth::Unknown(_), _) | (_, Truth::Unknown(_)) => JudgeState::Unknown,
            (Truth::True, Truth::True) => JudgeState::Both,
            (Truth::False, Truth::False) => JudgeState::Neither,
        };
        if state != self.state {
            self.state = state;
            self.since = now;
        }
        if !caught_up {
            return WindowAction::Wait;
        }
        if let Some(requested_at) = self.barrier.take()
            && let Some((verdict, reason)) = self.decide(requested_at)
        {
            return WindowAction::Done((verdict, format!("{verdict}: {reason}\n{}", Self::explain(check_state))));
        }
        if self.is_healthy(now) || self.is_reproduced_early(now) || now >= self.within.0 {
            self.barrier = Some(now);
            return WindowAction::Barrier;
        }
        WindowAction::Wait
    }
}
