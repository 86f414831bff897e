//! Keeps the objects that an `object`, `absent` or `every` check selects, and decides the check from them.

mod near_misses;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::conditions::conditions;
use super::likely_mistakes::Hint;
use super::{Change, MatchResult, ObjectMatcher, ServedKind, Truth, UnknownReason};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::json::key;
use crate::spec::{Count, PartialObject, Selection, Span};

use near_misses::NearMisses;

const MAX_NAMES_SHOWN: usize = 10;
/// How often a `where` with `now()` is evaluated again for objects that have not changed.
const TIME_RESOLUTION: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub enum RequiredMatches {
    Count(Count),
    /// Counts only the objects that began to match within the span.
    Recent(Count, Span),
    Every,
}

struct SelectedObject {
    object: Arc<Value>,
    result: MatchResult,
    /// `None` if the object already matched in the first list.
    matched_at: Option<MatchStart>,
    near_miss: OnceCell<Option<Hint>>,
}

/// When an object began to match. The two bounds differ if that happened during a gap in the watch.
#[derive(Clone, Copy)]
struct MatchStart {
    earliest: Duration,
    latest: Duration,
}

impl MatchStart {
    fn at(now: Duration) -> Self {
        Self { earliest: now, latest: now }
    }
}

pub struct ObjectCheck {
    pub selection: Selection,
    /// The same selection, once the cluster has resolved a short name or a plural to its kind.
    pub resolved: Selection,
    partial: PartialObject,
    filter: Option<Expr>,
    reads_time: bool,
    /// When all objects were last evaluated.
    evaluated_at: Duration,
    required: RequiredMatches,
    matcher: Option<ObjectMatcher>,
    /// Set if the kind's schema lacks something that the check names. An upgrade may still add it.
    pub type_mismatch: Option<String>,
    unknown_reason: Option<UnknownReason>,
    first_listed_at: Option<Duration>,
    /// When the last update arrived that left the objects known.
    last_known_at: Duration,
    entries: BTreeMap<String, SelectedObject>,
    matching: usize,
    ambiguous: usize,
    pub near_misses: NearMisses,
}

impl ObjectCheck {
    pub fn new(partial: &PartialObject, filter: Option<&Expr>, required: RequiredMatches) -> Self {
        Self {
            selection: Selection::of(partial),
            resolved: Selection::of(partial),
            reads_time: filter.is_some_and(Expr::reads_time),
            evaluated_at: Duration::ZERO,
            partial: partial.clone(),
            filter: filter.cloned(),
            required,
            matcher: None,
            type_mismatch: None,
            unknown_reason: Some(UnknownReason::NotYet("no answer yet".into())),
            first_listed_at: None,
            last_known_at: Duration::ZERO,
            entries: BTreeMap::new(),
            matching: 0,
            ambiguous: 0,
            near_misses: NearMisses::default(),
        }
    }

    pub fn apply(&mut self, change: &Change, now: Duration) -> Result<()> {
        match change {
            Change::Served(kind) => self.apply_schema(kind, now)?,
            Change::Listed(objects) => {
                // For an object that matches in the first list, nobody knows when it began to match.
                let earliest = if self.unknown_reason.is_some() { self.last_known_at } else { now };
                self.replace_all(objects, self.first_listed_at.map(|_| MatchStart { earliest, latest: now }))?;
                self.first_listed_at.get_or_insert(now);
                self.unknown_reason = None;
            }
            Change::Changed(object) => {
                let before = self.remove(object);
                self.insert(object, before.as_ref(), Some(MatchStart::at(now)))?;
            }
            Change::Deleted(object) => {
                self.remove(object);
            }
            Change::Unknown(reason) => self.unknown_reason = Some(reason.clone()),
            Change::Resumed => self.unknown_reason = None,
            Change::Refused(cause) => return Err(Error::input(cause.clone())),
            Change::Forbidden(cause) => return Err(Error::inconclusive(cause.clone())),
            Change::CaughtUp => {}
        }
        if self.unknown_reason.is_none() {
            self.last_known_at = now;
        }
        self.track_near_misses();
        Ok(())
    }

    fn apply_schema(&mut self, kind: &ServedKind, now: Duration) -> Result<()> {
        if let Some(name) = &kind.resolved {
            self.resolved = Selection::of(&self.partial.with_kind(name));
        }
        match ObjectMatcher::new(&self.partial, self.filter.as_ref(), kind) {
            Ok(matcher) => {
                self.matcher = Some(matcher);
                self.type_mismatch = None;
            }
            Err(error) if error.is_new_name() && kind.schema.custom => {
                self.matcher = None;
                self.type_mismatch = Some(error.to_string());
            }
            Err(error) => return Err(Error::input(error)),
        }
        self.evaluate_again(now)
    }

    pub fn tick(&mut self, now: Duration) -> Result<()> {
        if self.reads_time && now >= self.evaluated_at + TIME_RESOLUTION { self.evaluate_again(now) } else { Ok(()) }
    }

    fn evaluate_again(&mut self, now: Duration) -> Result<()> {
        self.evaluated_at = now;
        let objects: Vec<Arc<Value>> = self.entries.values().map(|entry| entry.object.clone()).collect();
        self.replace_all(&objects, Some(MatchStart::at(now)))
    }

    fn replace_all(&mut self, objects: &[Arc<Value>], match_start: Option<MatchStart>) -> Result<()> {
        let before = std::mem::take(&mut self.entries);
        self.matching = 0;
        self.ambiguous = 0;
        for object in objects {
            self.insert(object, before.get(&key(object)), match_start)?;
        }
        Ok(())
    }

    fn remove(&mut self, object: &Value) -> Option<SelectedObject> {
        let entry = self.entries.remove(&key(object))?;
        match entry.result {
            MatchResult::Matches => self.matching -= 1,
            MatchResult::Ambiguous => self.ambiguous -= 1,
            MatchResult::Differs => {}
        }
        Some(entry)
    }

    fn insert(
        &mut self,
        object: &Arc<Value>,
        before: Option<&SelectedObject>,
        match_start: Option<MatchStart>,
    ) -> Result<()> {
        // The watcher may serve other checks too, and so deliver objects that this check does not select.
        if !self.selection.selects(object) {
            return Ok(());
        }
        let result = match &self.matcher {
            Some(matcher) => matcher.evaluate(object).map_err(Error::input)?,
            None => MatchResult::Differs,
        };
        let matched_at = match before {
            Some(before) if before.result == MatchResult::Matches => before.matched_at,
            _ => match_start,
        };
        match result {
            MatchResult::Matches => self.matching += 1,
            MatchResult::Ambiguous => self.ambiguous += 1,
            MatchResult::Differs => {}
        }
        self.entries.insert(
            key(object),
            SelectedObject { object: object.clone(), result, matched_at, near_miss: OnceCell::new() },
        );
        Ok(())
    }

    fn counted(&self, now: Duration) -> usize {
        let RequiredMatches::Recent(_, recent) = self.required else { return self.matching };
        let is_recent = |entry: &&SelectedObject| {
            entry.matched_at.is_some_and(|match_start| now.saturating_sub(match_start.earliest) <= recent.0)
        };
        self.with_result(MatchResult::Matches).filter(is_recent).count()
    }

    /// The number of objects that began to match during a gap, and so may or may not be recent.
    fn possibly_recent(&self, now: Duration) -> usize {
        let RequiredMatches::Recent(_, recent) = self.required else { return 0 };
        let may_be_recent = |entry: &&SelectedObject| {
            entry.matched_at.is_some_and(|match_start| now.saturating_sub(match_start.latest) <= recent.0)
        };
        self.with_result(MatchResult::Matches).filter(may_be_recent).count() - self.counted(now)
    }

    fn is_met_by(&self, matching: usize) -> bool {
        match self.required {
            RequiredMatches::Count(count) | RequiredMatches::Recent(count, _) => count.admits(matching),
            RequiredMatches::Every => matching > 0 && matching == self.entries.len(),
        }
    }

    pub fn truth(&self, now: Duration) -> Truth {
        match (&self.type_mismatch, &self.unknown_reason) {
            (Some(mismatch), _) => Truth::Unknown(UnknownReason::NotYet(mismatch.clone())),
            (None, Some(reason)) => Truth::Unknown(reason.clone()),
            (None, None) => self.truth_of_entries(now),
        }
    }

    /// Returns a reason if `result` assumes that the objects in the first list are not recent, which is unknown until
    /// the `recent` period has passed.
    pub fn unobserved_period(&self, result: bool, now: Duration) -> Option<UnknownReason> {
        let RequiredMatches::Recent(_, recent) = self.required else { return None };
        if now.saturating_sub(self.first_listed_at?) >= recent.0 || self.is_met_by(0) != result {
            return None;
        }
        let of_unknown_age = self.with_result(MatchResult::Matches).filter(|entry| entry.matched_at.is_none()).count();
        let least = self.counted(now);
        (least..=least + of_unknown_age).any(|matching| self.is_met_by(matching) != result).then(|| {
            UnknownReason::NotYet(format!(
                "the step has watched for less than {recent}, so {of_unknown_age} objects that matched at its start may be recent"
            ))
        })
    }

    /// The truth after the last event, even while a broken watch catches up. `None` if the truth also depends on time.
    pub fn replayed_truth(&self, now: Duration) -> Option<Truth> {
        let depends_on_time = self.reads_time || matches!(self.required, RequiredMatches::Recent(..));
        let is_replayable = self.first_listed_at.is_some() && self.type_mismatch.is_none() && !depends_on_time;
        is_replayable.then(|| self.truth_of_entries(now))
    }

    fn truth_of_entries(&self, now: Duration) -> Truth {
        // Any number of the ambiguous objects may match.
        let least = self.counted(now);
        let most = least + self.ambiguous + self.possibly_recent(now);
        if (least..=most).all(|matching| self.is_met_by(matching) == self.is_met_by(least)) {
            return self.is_met_by(least).into();
        }
        let reasons = match self.with_result(MatchResult::Ambiguous).next() {
            Some(entry) => self.mismatch_reasons(entry),
            None => vec!["an object began to match during a gap, so it may or may not be recent".into()],
        };
        Truth::Unknown(UnknownReason::Gap(reasons.join("\n    ")))
    }

    fn with_result(&self, result: MatchResult) -> impl Iterator<Item = &SelectedObject> {
        self.entries.values().filter(move |entry| entry.result == result)
    }

    pub fn names(&self, result: MatchResult) -> String {
        let all: Vec<String> = self.with_result(result).map(|entry| key(&entry.object)).collect();
        match all.len().saturating_sub(MAX_NAMES_SHOWN) {
            0 => all.join(", "),
            more => format!("{} and {more} more", all[..MAX_NAMES_SHOWN].join(", ")),
        }
    }

    fn mismatch_reasons(&self, entry: &SelectedObject) -> Vec<String> {
        self.matcher.as_ref().map(|matcher| matcher.mismatch_reasons(&entry.object)).unwrap_or_default()
    }

    /// A line with the count, followed by lines about the objects that explain it.
    pub fn explain(&self, now: Duration) -> Vec<String> {
        let is_every = matches!(self.required, RequiredMatches::Every);
        let distance = |entry: &&SelectedObject| self.matcher.as_ref().map(|matcher| matcher.distance(&entry.object));
        let mut lines = vec![self.summary(now)];
        if self.has_too_few()
            && let Some(nearest) = self.with_result(MatchResult::Differs).min_by_key(distance)
        {
            if is_every {
                lines.push(format!("stragglers: {}", self.names(MatchResult::Differs)));
            }
            lines.push(format!("nearest: {}", key(&nearest.object)));
            lines.extend(self.mismatch_reasons(nearest).iter().map(|line| format!("  {line}")));
            lines.extend(conditions(&nearest.object));
        } else if !is_every && let Some(first) = self.with_result(MatchResult::Matches).next() {
            lines.push(format!("matching: {}", self.names(MatchResult::Matches)));
            if self.truth(now) == Truth::False || (self.matching == 1 && self.asks_for_conditions()) {
                lines.extend(conditions(&first.object));
            }
        }
        lines
    }

    fn summary(&self, now: Duration) -> String {
        let of_selected = format!("{} of {} selected match", self.matching, self.entries.len());
        match self.required {
            RequiredMatches::Count(count) => format!("{of_selected}; wanted {count}"),
            RequiredMatches::Every => format!("{of_selected}; wanted all, and at least one"),
            RequiredMatches::Recent(count, recent) => {
                format!("{} began to match in the last {recent}; wanted {count}", self.counted(now))
            }
        }
    }

    fn has_too_few(&self) -> bool {
        match self.required {
            RequiredMatches::Count(count) | RequiredMatches::Recent(count, _) => self.matching < count.min,
            RequiredMatches::Every => self.matching < self.entries.len(),
        }
    }

    fn asks_for_conditions(&self) -> bool {
        self.matcher.iter().flat_map(|matcher| &matcher.accesses).any(|access| access.path == ["status", "conditions"])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::shape::Schema;

    #[rstest::rstest]
    #[case::short_gap(5, 5, "true")]
    #[case::long_gap(60, 60, "unknown")]
    #[case::long_after(60, 71, "false")]
    fn a_match_during_a_gap_is_recent_only_if_the_whole_gap_is(
        #[case] relisted_at: u64,
        #[case] now: u64,
        #[case] truth: &str,
    ) {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}});
        let mut objects = ObjectCheck::new(
            &PartialObject(pod.clone()),
            None,
            RequiredMatches::Recent(Count::SOME, Span(Duration::from_secs(10))),
        );
        let kind = ServedKind { schema: Schema::unknown(), namespaced: true, resolved: None };
        for change in
            [Change::Served(kind), Change::Listed(Vec::new()), Change::Unknown(UnknownReason::Gap("down".into()))]
        {
            objects.apply(&change, Duration::ZERO).unwrap();
        }
        objects.apply(&Change::Listed(vec![pod.into()]), Duration::from_secs(relisted_at)).unwrap();
        assert_eq!(objects.truth(Duration::from_secs(now)).word(), truth);
    }
}
