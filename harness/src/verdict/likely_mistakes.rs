//! The reasons to think that a check does not say what its owner meant.

use super::{CloseObject, SeenObjects};
use crate::expr::Reach;
use crate::spec::Selection;

const ADVICE: &str = "If the check is meant as it is, add `asWritten: true` to it";

/// One reason, in words.
#[derive(Clone, Debug, PartialEq)]
pub struct Hint {
    pub text: String,
    /// Something close to what the check names exists. Otherwise something is only missing, as a bug may cause too.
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
pub enum Reason {
    /// It selected nothing, and this object is close. It is cleared if the run ever has an object that it selects.
    CloseObject(CloseObject),
    /// It is cleared if an object of the kind ever has the field.
    NeverHad { reach: Reach, has_decided: bool },
    /// It is cleared if an object of the kind ever has a condition of the type.
    ConditionType { name: String, wants_it_untrue: bool },
    /// Nothing clears it.
    NearMiss(Hint),
}

/// What a step concludes from a check. That decides which reasons matter.
#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    /// It has passed on the state at its end.
    AtEnd,
    /// It has passed on every state in its window.
    Throughout,
    /// It shows a bug. What is missing may be missing because of that bug, so only a typo matters.
    Symptom,
    /// The same, where another variant has to be healthy with the same checks. That one proves their namespaces, so an
    /// object in another namespace is just the source of a copy that is missing.
    SymptomWithControl,
}

impl Claim {
    pub(super) fn ignores(self, reason: &Reason, is_typo: bool) -> bool {
        match (self, reason) {
            (Self::AtEnd | Self::Throughout, _) => false,
            (Self::SymptomWithControl, Reason::CloseObject(close)) => close.is_in_other_namespace,
            (Self::Symptom | Self::SymptomWithControl, _) => !is_typo,
        }
    }
}

/// Which near misses a check remembers from the moments before its last one.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Tracking {
    #[default]
    Nothing,
    Typos,
    All,
}

/// A reason to doubt the result of a check, which the rest of the run may still clear.
#[derive(Clone, Debug)]
pub struct LikelyMistake {
    /// The check, in words.
    pub check: String,
    pub cluster: String,
    pub selection: Selection,
    pub reason: Reason,
}

impl LikelyMistake {
    pub fn can_be_cleared(&self) -> bool {
        !matches!(self.reason, Reason::NearMiss(_))
    }

    /// What to tell the user, unless the run has cleared it.
    pub fn message(&self, seen_objects: &SeenObjects) -> Option<String> {
        Some(format!("the check `{}` is doubtful: {}\n{ADVICE}", self.check, seen_objects.hint(self)?.text))
    }
}
