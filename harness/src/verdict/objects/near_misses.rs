//! Finds the near misses that may have decided an object check, regardless of what the system under test did.

use super::{ObjectCheck, SelectedObject};
use crate::expr::{ComparedLiteral, FieldAccess};
use crate::verdict::likely_mistakes::{Hint, MistakeReason, NearMissTracking};
use crate::verdict::{CloseObject, MatchResult, ObjectMatcher, well_known};

/// The near misses that a check remembers from earlier in its window.
#[derive(Default)]
pub struct NearMisses {
    pub tracking: NearMissTracking,
    pub close_object: Option<CloseObject>,
    /// A near miss from when no object matched. A later match shows that the check is spelled correctly.
    without_match: Option<Hint>,
    /// A near miss from when a match decided the check.
    of_match: Option<Hint>,
    has_matched: bool,
}

impl ObjectCheck {
    pub(super) fn track_near_misses(&mut self) {
        self.near_misses.has_matched |= self.matching > 0;
        let NearMisses { tracking, has_matched, .. } = self.near_misses;
        if tracking == NearMissTracking::Nothing || self.matching == 0 && has_matched {
            return;
        }
        let Some(hint) = self.current_near_miss().filter(|hint| hint.is_typo || tracking == NearMissTracking::All)
        else {
            return;
        };
        let NearMisses { without_match, of_match, .. } = &mut self.near_misses;
        if self.matching == 0 { without_match } else { of_match }.get_or_insert(hint);
    }

    fn near_miss_of<'a>(&self, entry: &'a SelectedObject) -> Option<&'a Hint> {
        entry.near_miss.get_or_init(|| self.matcher.as_ref()?.near_miss(&entry.object, entry.result)).as_ref()
    }

    fn current_near_miss(&self) -> Option<Hint> {
        if self.matching == 0 {
            let hints = self.entries.values().filter_map(|entry| self.near_miss_of(entry));
            return hints
                .filter(|hint| !(hint.is_typo && self.near_misses.has_matched))
                .max_by_key(|hint| hint.is_typo)
                .cloned();
        }
        let is_met = self.is_met_by(self.matching);
        // There are too few matches, whether or not the questionable ones count.
        if !is_met && self.has_too_few() {
            return None;
        }
        let hints: Vec<&Hint> =
            self.with_result(MatchResult::Matches).filter_map(|entry| self.near_miss_of(entry)).collect();
        let depends_on_near_misses = self.is_met_by(self.matching - hints.len()) != is_met;
        hints.last().filter(|_| depends_on_near_misses).copied().cloned()
    }

    pub fn mistake_reasons(&self, has_condition_key: bool) -> Vec<MistakeReason> {
        let NearMisses { close_object, without_match, of_match, has_matched, .. } = &self.near_misses;
        let mut reasons = Vec::from_iter(close_object.clone().map(MistakeReason::CloseObject));
        let Some(matcher) = &self.matcher else { return reasons };
        let earlier = without_match.iter().filter(|_| !has_matched).chain(of_match).cloned();
        reasons.extend(self.current_near_miss().into_iter().chain(earlier).map(MistakeReason::NearMiss));
        reasons.extend(self.unknown_values(matcher).map(MistakeReason::NearMiss));
        for access in &matcher.accesses {
            let decides_result = self.matching == 0 || matcher.absent_fields.contains(access);
            reasons.push(MistakeReason::FieldNeverSeen { access: FieldAccess::clone(access), decides_result });
        }
        let is_untrue = |literal: &ComparedLiteral| literal.is_condition_field("status") && literal.text != "True";
        let expects_not_true = self.matching == 0 && matcher.literals.iter().any(is_untrue);
        reasons.extend(
            matcher.condition_types().map(|name| MistakeReason::ConditionType { name: name.into(), expects_not_true }),
        );
        if has_condition_key {
            reasons.extend(matcher.condition_types().map(|name| MistakeReason::ConditionNeverSeen(name.into())));
        }
        reasons
    }

    /// Hints for values that Kubernetes is not known to use. A value that some object has is accepted anyway.
    fn unknown_values(&self, matcher: &ObjectMatcher) -> impl Iterator<Item = Hint> {
        matcher.literals.iter().filter_map(|literal| {
            let hint = well_known::unknown_value(&self.resolved, literal)?;
            (!self.entries.values().any(|entry| literal.is_in(&entry.object))).then_some(hint)
        })
    }
}
