//! What could have decided a check on objects, whatever the system under test does.

use super::{Entry, Objects};
use crate::expr::{Literal, Reach};
use crate::verdict::likely_mistakes::{Hint, Reason, Tracking};
use crate::verdict::{CloseObject, Fit, Wanted, well_known};

/// What a check remembers from the moments before its last one.
#[derive(Default)]
pub struct NearMisses {
    pub tracking: Tracking,
    pub close_object: Option<CloseObject>,
    /// From a moment at which no object matched. A later match shows that the check is spelled correctly.
    without_match: Option<Hint>,
    /// From a moment at which a match decided the check.
    of_match: Option<Hint>,
    has_matched: bool,
}

impl Objects {
    pub(super) fn track_near_misses(&mut self) {
        self.near_misses.has_matched |= self.matching > 0;
        let NearMisses { tracking, has_matched, .. } = self.near_misses;
        if tracking == Tracking::Nothing || self.matching == 0 && has_matched {
            return;
        }
        let Some(hint) = self.current_near_miss().filter(|hint| hint.is_typo || tracking == Tracking::All) else {
            return;
        };
        let NearMisses { without_match, of_match, .. } = &mut self.near_misses;
        if self.matching == 0 { without_match } else { of_match }.get_or_insert(hint);
    }

    fn near_miss_of<'a>(&self, entry: &'a Entry) -> Option<&'a Hint> {
        entry.near_miss.get_or_init(|| self.wanted.as_ref()?.near_miss(&entry.object, entry.fit)).as_ref()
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
        // Too few is too few, with or without the doubtful matches.
        if !is_met && self.has_too_few() {
            return None;
        }
        let hints: Vec<&Hint> = self.with_fit(Fit::Matches).filter_map(|entry| self.near_miss_of(entry)).collect();
        let depends_on_them = self.is_met_by(self.matching - hints.len()) != is_met;
        hints.last().filter(|_| depends_on_them).copied().cloned()
    }

    pub fn reasons_for_suspicion(&self) -> Vec<Reason> {
        let NearMisses { close_object, without_match, of_match, has_matched, .. } = &self.near_misses;
        let mut reasons = Vec::from_iter(close_object.clone().map(Reason::CloseObject));
        let Some(wanted) = &self.wanted else { return reasons };
        let earlier = without_match.iter().filter(|_| !has_matched).chain(of_match).cloned();
        reasons.extend(self.current_near_miss().into_iter().chain(earlier).map(Reason::NearMiss));
        reasons.extend(self.unknown_values(wanted).map(Reason::NearMiss));
        for reach in &wanted.reaches {
            let has_decided = self.matching == 0 || wanted.absences.contains(reach);
            reasons.push(Reason::NeverHad { reach: Reach::clone(reach), has_decided });
        }
        let is_untrue = |literal: &Literal| literal.is_condition_field("status") && literal.text != "True";
        let wants_it_untrue = self.matching == 0 && wanted.literals.iter().any(is_untrue);
        reasons
            .extend(wanted.condition_types().map(|name| Reason::ConditionType { name: name.into(), wants_it_untrue }));
        reasons
    }

    /// A value that some object has is real, whether or not it is well known.
    fn unknown_values(&self, wanted: &Wanted) -> impl Iterator<Item = Hint> {
        wanted.literals.iter().filter_map(|literal| {
            let hint = well_known::unknown_value(&self.selection, literal)?;
            (!self.entries.values().any(|entry| literal.is_in(&entry.object))).then_some(hint)
        })
    }
}
