//! Says whether the bug is there. A verdict needs one side known true and the other known false.

use std::time::Duration;

use super::{CheckState, Claim, LikelyMistake, Next, SeenObjects, Truth, Window};
use crate::spec::{Check, Judge, Span, Verdict};

const SYMPTOM: usize = 0;
const HEALTHY: usize = 1;

#[derive(Clone, Copy, PartialEq)]
enum Showing {
    Symptom,
    Health,
    Both,
    Neither,
    Unknown,
}

pub struct Judging {
    within: Span,
    span: Span,
    after: Duration,
    began: Option<Duration>,
    showing: Showing,
    /// Since when it has shown without a break. This and `barrier` count from `began`.
    since: Duration,
    /// When the open barrier was asked for.
    barrier: Option<Duration>,
}

impl Judging {
    pub fn new(rules: &Judge) -> Self {
        Self {
            within: rules.within,
            span: rules.span,
            after: rules.after.map_or(Duration::ZERO, |after| after.0),
            began: None,
            showing: Showing::Unknown,
            since: Duration::ZERO,
            barrier: None,
        }
    }

    /// The checks of the check_state that it looks at.
    pub fn sides(rules: &Judge) -> Vec<Check> {
        vec![Check::All(rules.symptom.clone()), Check::All(rules.healthy.clone())]
    }

    pub fn explain(check_state: &CheckState) -> String {
        let side = |root: usize| check_state.explain(root).replace('\n', "\n  ");
        format!("symptom:\n  {}\nhealthy:\n  {}", side(SYMPTOM), side(HEALTHY))
    }

    /// `as_symptom` is the claim that any verdict but `healthy` makes.
    pub fn likely_mistakes(
        verdict: Verdict,
        as_symptom: Claim,
        check_state: &CheckState,
        seen_objects: &SeenObjects,
    ) -> Vec<LikelyMistake> {
        let claim = if verdict == Verdict::Healthy { Claim::AtEnd } else { as_symptom };
        [SYMPTOM, HEALTHY].into_iter().flat_map(|side| check_state.likely_mistakes(side, seen_objects, claim)).collect()
    }

    fn has_held(&self, showing: Showing, until: Duration) -> bool {
        self.showing == showing && self.since + self.span.0 <= until
    }

    fn is_healthy(&self, at: Duration) -> bool {
        self.has_held(Showing::Health, at) && at >= self.after
    }

    /// With everything heard up to `at`. `None` goes on waiting.
    fn decide(&self, at: Duration) -> Option<(Verdict, String)> {
        let Self { span, within, .. } = self;
        if self.is_healthy(at) {
            return Some((Verdict::Healthy, format!("the healthy state held for {span}")));
        }
        // A healthy system passes through states that look like the symptom, so nothing else ends the wait early.
        if at < within.0 {
            return None;
        }
        if self.has_held(Showing::Symptom, at) {
            return Some((Verdict::Reproduced, format!("the symptom held through the last {span}")));
        }
        let reason = match self.showing {
            Showing::Both => "the symptom and the healthy state are both true".into(),
            Showing::Unknown => {
                "a side is unknown, and a verdict needs one known true and the other known false".into()
            }
            Showing::Symptom | Showing::Health | Showing::Neither => {
                format!("neither side held through the last {span} of {within}")
            }
        };
        Some((Verdict::Inconclusive, reason))
    }
}

impl Window for Judging {
    /// The verdict and its grounds.
    type Outcome = (Verdict, String);

    fn look(&mut self, check_state: &CheckState, caught_up: bool) -> Next<Self::Outcome> {
        if !check_state.has_started() {
            return Next::Wait;
        }
        let began = *self.began.get_or_insert(check_state.now());
        let now = check_state.now() - began;
        let showing = match (check_state.truth(SYMPTOM), check_state.truth(HEALTHY)) {
            (Truth::True, Truth::False) => Showing::Symptom,
            (Truth::False, Truth::True) => Showing::Health,
            (Truth::Unknown(_), _) | (_, Truth::Unknown(_)) => Showing::Unknown,
            (Truth::True, Truth::True) => Showing::Both,
            (Truth::False, Truth::False) => Showing::Neither,
        };
        if showing != self.showing {
            self.showing = showing;
            self.since = now;
        }
        if !caught_up {
            return Next::Wait;
        }
        if let Some(asked) = self.barrier.take()
            && let Some((verdict, reason)) = self.decide(asked)
        {
            return Next::Done((verdict, format!("{verdict}: {reason}\n{}", Self::explain(check_state))));
        }
        if self.is_healthy(now) || now >= self.within.0 {
            self.barrier = Some(now);
            return Next::Barrier;
        }
        Next::Wait
    }
}
