//! Defines the signs that a check does not say what its author meant, and when each sign matters.

use super::{CloseObject, SeenObjects};
use crate::expr::FieldAccess;
use crate::spec::Selection;

const ADVICE: &str = "If the check is meant as it is, add `asWritten: true` to it";

/// The description of one likely mistake.
#[derive(Clone, Debug, PartialEq)]
pub struct Hint {
    pub text: String,
    /// True if something close to what the check names exists. False if it is only missing, which a bug can cause too.
    pub is_typo: bool,
}

impl Hint {
    pub fn typo(text: String) -> Self {
        Self { text, is_typo: true }
    }

    pub fn missing(text: String) -> Self {
        Self { text, is_typo: false }
    }
}

#[derive(Clone, Debug)]
pub enum MistakeReason {
    /// The check selected nothing, and this object is close. Ruled out if the run ever sees an object that it selects.
    CloseObject(CloseObject),
    /// The check reads this field. Ruled out if an object of the kind ever has the field.
    FieldNeverSeen { access: FieldAccess, decides_result: bool },
    /// The check names this condition type. Ruled out if an object of the kind ever has such a condition.
    ConditionType { name: String, expects_not_true: bool },
    /// The check has this `condition`. Ruled out like `ConditionType`, but it need not resemble any other type.
    ConditionNeverSeen(String),
    /// A value nearly matched. Nothing later in the run rules this out.
    NearMiss(Hint),
}

/// What a step concludes from a check. The claim decides which likely mistakes matter.
#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    /// The step passed on the state at the end of its window.
    AtEnd,
    /// The step passed on every state in its window.
    Throughout,
    /// The result shows a bug. The bug itself may be why something is missing, so only a typo matters.
    Symptom,
    /// Like `Symptom`, but another variant has to be healthy with the same checks. That variant proves that the
    /// namespaces are right, so an object in another namespace is just the source of a missing copy.
    SymptomWithControl,
}

impl Claim {
    pub(super) fn ignores(self, reason: &MistakeReason, is_typo: bool) -> bool {
        match (self, reason) {
            (_, MistakeReason::ConditionNeverSeen(_)) => self != Self::Throughout,
            (Self::AtEnd | Self::Throughout, _) => false,
            (Self::SymptomWithControl, MistakeReason::CloseObject(close)) => close.is_in_other_namespace,
            (Self::Symptom | Self::SymptomWithControl, _) => !is_typo,
        }
    }
}

/// Which near misses a check remembers from earlier in its window.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum NearMissTracking {
    #[default]
    Nothing,
    Typos,
    All,
}

/// A sign that a check is written wrongly. The rest of the run may still rule it out.
#[derive(Clone, Debug)]
pub struct LikelyMistake {
    /// The check's text.
    pub check: String,
    pub cluster: String,
    pub selection: Selection,
    pub reason: MistakeReason,
}

impl LikelyMistake {
    pub fn can_be_ruled_out(&self) -> bool {
        !matches!(self.reason, MistakeReason::NearMiss(_))
    }

    /// The message for the user, or `None` if the run has ruled the mistake out.
    pub fn message(&self, seen_objects: &SeenObjects) -> Option<String> {
        Some(format!("the check `{}` is doubtful: {}\n{ADVICE}", self.check, seen_objects.hint(self)?.text))
    }
}
