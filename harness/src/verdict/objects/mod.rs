//! An `object`, `absent` or `every` check: what it knows of the objects that it selects, and what follows from that.

mod near_misses;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::likely_mistakes::Hint;
use super::{Change, Fit, Kind, Truth, UnknownReason, Wanted};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::json::{items, key, text};
use crate::spec::{Count, PartialObject, Selection, Span};

use near_misses::NearMisses;

const NAMES_SHOWN: usize = 10;

#[derive(Clone, Copy)]
pub enum Demand {
    Count(Count),
    /// Of those that began to match within the span.
    Recent(Count, Span),
    Every,
}

struct Entry {
    object: Arc<Value>,
    fit: Fit,
    /// `None` if it already matched at the first look.
    matched_at: Option<Onset>,
    near_miss: OnceCell<Option<Hint>>,
}

/// When an object began to match. The two differ if that was during a gap.
#[derive(Clone, Copy)]
struct Onset {
    earliest: Duration,
    latest: Duration,
}

impl Onset {
    fn at(now: Duration) -> Self {
        Self { earliest: now, latest: now }
    }
}

pub struct Objects {
    pub selection: Selection,
    partial: PartialObject,
    filter: Option<Expr>,
    demand: Demand,
    wanted: Option<Wanted>,
    /// The kind's definition lacks something that the check names. An upgrade may bring it.
    pub type_mismatch: Option<String>,
    doubt: Option<UnknownReason>,
    listed: bool,
    /// When the feed last said anything but a doubt.
    last_heard: Duration,
    entries: BTreeMap<String, Entry>,
    matching: usize,
    unclear: usize,
    pub near_misses: NearMisses,
}

impl Objects {
    pub fn new(partial: &PartialObject, filter: Option<&Expr>, demand: Demand) -> Self {
        Self {
            selection: Selection::of(partial),
            partial: partial.clone(),
            filter: filter.cloned(),
            demand,
            wanted: None,
            type_mismatch: None,
            doubt: Some(UnknownReason::NotYet("no answer yet".into())),
            listed: false,
            last_heard: Duration::ZERO,
            entries: BTreeMap::new(),
            matching: 0,
            unclear: 0,
            near_misses: NearMisses::default(),
        }
    }

    pub fn take(&mut self, change: &Change, now: Duration) -> Result<()> {
        match change {
            Change::Served(kind) => self.take_schema(kind, now)?,
            Change::Listed(objects) => {
                // What matches in the first list began to at a time that nobody knows.
                let earliest = if self.doubt.is_some() { self.last_heard } else { now };
                self.replace_all(objects, self.listed.then_some(Onset { earliest, latest: now }))?;
                self.listed = true;
                self.doubt = None;
            }
            Change::Changed(object) => {
                let before = self.forget(object);
                self.insert(object, before.as_ref(), Some(Onset::at(now)))?;
            }
            Change::Deleted(object) => {
                self.forget(object);
            }
            Change::Unknown(doubt) => self.doubt = Some(doubt.clone()),
            Change::Resumed => self.doubt = None,
            Change::Refused(cause) => return Err(Error::input(cause.clone())),
            Change::Forbidden(cause) => return Err(Error::inconclusive(cause.clone())),
            Change::CaughtUp => {}
        }
        if self.doubt.is_none() {
            self.last_heard = now;
        }
        self.track_near_misses();
        Ok(())
    }

    fn take_schema(&mut self, kind: &Kind, now: Duration) -> Result<()> {
        match Wanted::new(&self.partial, self.filter.as_ref(), kind) {
            Ok(wanted) => {
                self.wanted = Some(wanted);
                self.type_mismatch = None;
            }
            Err(type_mismatch) if type_mismatch.is_new_name && kind.schema.custom => {
                self.wanted = None;
                self.type_mismatch = Some(type_mismatch.cause);
            }
            Err(type_mismatch) => return Err(Error::input(type_mismatch.cause)),
        }
        let objects: Vec<Arc<Value>> = self.entries.values().map(|entry| entry.object.clone()).collect();
        self.replace_all(&objects, Some(Onset::at(now)))
    }

    fn replace_all(&mut self, objects: &[Arc<Value>], onset: Option<Onset>) -> Result<()> {
        let before = std::mem::take(&mut self.entries);
        self.matching = 0;
        self.unclear = 0;
        for object in objects {
            self.insert(object, before.get(&key(object)), onset)?;
        }
        Ok(())
    }

    fn forget(&mut self, object: &Value) -> Option<Entry> {
        let entry = self.entries.remove(&key(object))?;
        match entry.fit {
            Fit::Matches => self.matching -= 1,
            Fit::Unclear => self.unclear -= 1,
            Fit::Differs => {}
        }
        Some(entry)
    }

    fn insert(&mut self, object: &Arc<Value>, before: Option<&Entry>, onset: Option<Onset>) -> Result<()> {
        // The feed may serve other checks too, and bring more than this one selects.
        if !self.selection.selects(object) {
            return Ok(());
        }
        let fit = match &self.wanted {
            Some(wanted) => wanted.fit(object).map_err(Error::input)?,
            None => Fit::Differs,
        };
        let matched_at = match before {
            Some(before) if before.fit == Fit::Matches => before.matched_at,
            _ => onset,
        };
        match fit {
            Fit::Matches => self.matching += 1,
            Fit::Unclear => self.unclear += 1,
            Fit::Differs => {}
        }
        self.entries.insert(key(object), Entry { object: object.clone(), fit, matched_at, near_miss: OnceCell::new() });
        Ok(())
    }

    fn counted(&self, now: Duration) -> usize {
        let Demand::Recent(_, recent) = self.demand else { return self.matching };
        let is_recent =
            |entry: &&Entry| entry.matched_at.is_some_and(|onset| now.saturating_sub(onset.earliest) <= recent.0);
        self.with_fit(Fit::Matches).filter(is_recent).count()
    }

    /// Those that began to match during a gap, recently enough or not.
    fn perhaps_recent(&self, now: Duration) -> usize {
        let Demand::Recent(_, recent) = self.demand else { return 0 };
        let may_be_recent =
            |entry: &&Entry| entry.matched_at.is_some_and(|onset| now.saturating_sub(onset.latest) <= recent.0);
        self.with_fit(Fit::Matches).filter(may_be_recent).count() - self.counted(now)
    }

    fn is_met_by(&self, matching: usize) -> bool {
        match self.demand {
            Demand::Count(count) | Demand::Recent(count, _) => count.admits(matching),
            Demand::Every => matching > 0 && matching == self.entries.len(),
        }
    }

    pub fn truth(&self, now: Duration) -> Truth {
        match (&self.type_mismatch, &self.doubt) {
            (Some(type_mismatch), _) => Truth::Unknown(UnknownReason::NotYet(type_mismatch.clone())),
            (None, Some(doubt)) => Truth::Unknown(doubt.clone()),
            (None, None) => self.truth_of_entries(now),
        }
    }

    /// The truth after the last event, also while a broken watch catches up. `None` where time decides it too.
    pub fn replayed_truth(&self, now: Duration) -> Option<Truth> {
        let is_replayable = self.listed && self.type_mismatch.is_none() && !matches!(self.demand, Demand::Recent(..));
        is_replayable.then(|| self.truth_of_entries(now))
    }

    fn truth_of_entries(&self, now: Duration) -> Truth {
        // Any number of the unclear ones may match.
        let least = self.counted(now);
        let most = least + self.unclear + self.perhaps_recent(now);
        if (least..=most).all(|matching| self.is_met_by(matching) == self.is_met_by(least)) {
            return self.is_met_by(least).into();
        }
        let reasons = match self.with_fit(Fit::Unclear).next() {
            Some(entry) => self.objections(entry),
            None => vec!["an object began to match during a gap, so it may or may not be recent".into()],
        };
        Truth::Unknown(UnknownReason::Gap(reasons.join("\n    ")))
    }

    fn with_fit(&self, fit: Fit) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter(move |entry| entry.fit == fit)
    }

    pub fn names(&self, fit: Fit) -> String {
        let all: Vec<String> = self.with_fit(fit).map(|entry| key(&entry.object)).collect();
        match all.len().saturating_sub(NAMES_SHOWN) {
            0 => all.join(", "),
            more => format!("{} and {more} more", all[..NAMES_SHOWN].join(", ")),
        }
    }

    fn objections(&self, entry: &Entry) -> Vec<String> {
        self.wanted.as_ref().map(|wanted| wanted.objections(&entry.object)).unwrap_or_default()
    }

    /// The count, and then the objects that explain it.
    pub fn explain(&self, now: Duration) -> Vec<String> {
        let is_every = matches!(self.demand, Demand::Every);
        let distance = |entry: &&Entry| self.wanted.as_ref().map(|wanted| wanted.distance(&entry.object));
        let mut lines = vec![self.summary(now)];
        if self.has_too_few()
            && let Some(nearest) = self.with_fit(Fit::Differs).min_by_key(distance)
        {
            if is_every {
                lines.push(format!("stragglers: {}", self.names(Fit::Differs)));
            }
            lines.push(format!("nearest: {}", key(&nearest.object)));
            lines.extend(self.objections(nearest).iter().map(|line| format!("  {line}")));
            lines.extend(conditions(&nearest.object));
        } else if !is_every && let Some(first) = self.with_fit(Fit::Matches).next() {
            lines.push(format!("matching: {}", self.names(Fit::Matches)));
            if self.truth(now) == Truth::False || (self.matching == 1 && self.asks_for_conditions()) {
                lines.extend(conditions(&first.object));
            }
        }
        lines
    }

    fn summary(&self, now: Duration) -> String {
        let of_selected = format!("{} of {} selected match", self.matching, self.entries.len());
        match self.demand {
            Demand::Count(count) => format!("{of_selected}; wanted {count}"),
            Demand::Every => format!("{of_selected}; wanted all, and at least one"),
            Demand::Recent(count, recent) => {
                format!("{} began to match in the last {recent}; wanted {count}", self.counted(now))
            }
        }
    }

    fn has_too_few(&self) -> bool {
        match self.demand {
            Demand::Count(count) | Demand::Recent(count, _) => self.matching < count.min,
            Demand::Every => self.matching < self.entries.len(),
        }
    }

    fn asks_for_conditions(&self) -> bool {
        self.wanted.iter().flat_map(|wanted| &wanted.reaches).any(|reach| reach.path == ["status", "conditions"])
    }
}

fn conditions(object: &Value) -> impl Iterator<Item = String> {
    items(&object["status"]["conditions"]).iter().map(|condition| {
        let mut line = match text(&condition["type"]) {
            // Some kinds keep a history of their phases there.
            "" => format!("  condition {}", text(&condition["phase"])).trim_end().to_owned(),
            name => format!("  condition {name} is {}", text(&condition["status"])),
        };
        for detail in [text(&condition["reason"]), text(&condition["message"])] {
            if !detail.is_empty() {
                line += &format!(": {detail}");
            }
        }
        line
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::shape::Schema;

    #[test]
    fn a_condition_without_a_type_shows_what_it_has() {
        let all =
            json!([{"type": "Ready", "status": "True"}, {"phase": "Pending", "reason": "New"}, {"message": "Hi"}]);
        let lines: Vec<String> = conditions(&json!({"status": {"conditions": all}})).collect();
        assert_eq!(lines, ["  condition Ready is True", "  condition Pending: New", "  condition: Hi"]);
    }

    #[rstest::rstest]
    #[case::short_gap(5, 5, "true")]
    #[case::long_gap(60, 60, "unknown")]
    #[case::long_after(60, 71, "false")]
    fn what_came_during_a_gap_is_recent_only_if_all_the_gap_is(
        #[case] back: u64,
        #[case] now: u64,
        #[case] truth: &str,
    ) {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}});
        let mut objects =
            Objects::new(&PartialObject(pod.clone()), None, Demand::Recent(Count::SOME, Span(Duration::from_secs(10))));
        let kind = Kind { schema: Schema::unknown(), namespaced: true };
        for change in
            [Change::Served(kind), Change::Listed(Vec::new()), Change::Unknown(UnknownReason::Gap("down".into()))]
        {
            objects.take(&change, Duration::ZERO).unwrap();
        }
        objects.take(&Change::Listed(vec![pod.into()]), Duration::from_secs(back)).unwrap();
        assert_eq!(objects.truth(Duration::from_secs(now)).word(), truth);
    }
}
