//! What one check knows so far, and what follows from it.

use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;
use tokio::time::Instant;

use super::feed::Change;
use super::logs::LogNews;
use super::matcher::differences;
use crate::cluster::api::key;
use crate::expr::Expr;
use crate::scenario::{Check, Count, Form, Partial};

const NAMES_SHOWN: usize = 10;
const LINES_KEPT: usize = 3;

/// A partial object with its `where`.
#[derive(Clone, Copy)]
pub struct Wanted<'a>(pub &'a Partial, pub Option<&'a Expr>);

impl Wanted<'_> {
    /// Why `object` does not match; nothing if it does. An error is a mistake in the check.
    pub fn objections(self, object: &Value) -> Result<Vec<String>, String> {
        let found = differences(&self.0.0, object);
        if let Some(mistake) = found.iter().find(|difference| difference.wrong_type) {
            return Err(format!("wrong type in {} {}: {mistake}", self.0.kind(), key(object)));
        }
        let mut objections: Vec<String> = found.iter().map(ToString::to_string).collect();
        if let Some(filter) = self.1.filter(|_| objections.is_empty()) {
            match filter.test("object", object)? {
                Some(true) => {}
                Some(false) => objections.push(format!("`{}` is false", filter.text)),
                None => objections.push(format!("`{}` reads a field that is not there", filter.text)),
            }
        }
        Ok(objections)
    }

    pub fn matches(self, object: &Value) -> Result<bool, String> {
        Ok(self.objections(object)?.is_empty())
    }
}

/// What a background `watch` has found so far.
#[derive(Clone, Debug, Default)]
pub struct Sightings {
    pub count: usize,
    /// Why it may have missed one.
    pub doubt: Option<String>,
    pub error: Option<String>,
}

pub enum News {
    Object(Change),
    Log(LogNews),
    Seen(Sightings),
}

struct Entry {
    objections: Vec<String>,
    /// `None` if it already matched when we first looked.
    matched_at: Option<Instant>,
}

pub struct Leaf {
    pub check: Check,
    pub started: bool,
    /// Why nothing can be said now.
    doubt: Option<String>,
    pub in_gap: bool,
    objects: BTreeMap<String, Entry>,
    /// Of objects, lines or sightings.
    matches: usize,
    line_hashes: HashSet<u64>,
    pub lines: Vec<String>,
}

impl Leaf {
    pub fn new(check: Check) -> Self {
        let (doubt, objects, line_hashes) = (Some("no answer yet".into()), BTreeMap::new(), HashSet::new());
        Self { check, started: false, doubt, in_gap: false, objects, matches: 0, line_hashes, lines: Vec::new() }
    }

    fn form(&self) -> Option<&Form> {
        if let Check::On { form, .. } = &self.check { Some(form) } else { None }
    }

    pub fn take(&mut self, news: News) -> Result<(), String> {
        let (doubt, in_gap) = match news {
            News::Object(Change::Refused(cause)) | News::Log(LogNews::Refused(cause)) => return Err(cause),
            News::Object(Change::Gap(cause)) | News::Log(LogNews::Gap(cause)) => (Some(cause), true),
            News::Object(Change::NeverServed) => {
                (Some("the cluster has never served this kind in this run".into()), false)
            }
            News::Object(Change::Listed(objects)) => {
                (self.objects, self.matches) = (BTreeMap::new(), 0);
                objects.iter().try_for_each(|object| self.update(object, None))?;
                (None, false)
            }
            News::Object(Change::Changed(object)) => return self.update(&object, Some(Instant::now())),
            News::Object(Change::Deleted(object)) => {
                self.forget(&object);
                return Ok(());
            }
            News::Log(LogNews::Pods { selected: 0, .. }) => (Some("no pod is selected".into()), false),
            News::Log(LogNews::Pods { running: 0, .. }) => (Some("no selected pod is running".into()), false),
            News::Log(LogNews::Pods { .. }) => (None, false),
            News::Log(LogNews::Match { pod, time, line }) => {
                let mut hasher = DefaultHasher::new();
                (&pod, time, &line).hash(&mut hasher);
                let shown = format!("{pod}: {line}");
                self.line_hashes.insert(hasher.finish());
                if self.lines.len() < LINES_KEPT && !self.lines.contains(&shown) {
                    self.lines.push(shown);
                }
                self.matches = self.line_hashes.len();
                return Ok(());
            }
            News::Seen(Sightings { error: Some(cause), .. }) => return Err(cause),
            News::Seen(Sightings { count, doubt, .. }) => {
                self.matches = count;
                (doubt.clone(), doubt.is_some())
            }
        };
        (self.started, self.doubt, self.in_gap) = (true, doubt, in_gap);
        Ok(())
    }

    /// Returns the entry if it was a match.
    fn forget(&mut self, object: &Value) -> Option<Entry> {
        let matched = self.objects.remove(&key(object)).filter(|entry| entry.objections.is_empty());
        self.matches -= usize::from(matched.is_some());
        matched
    }

    fn update(&mut self, object: &Value, now: Option<Instant>) -> Result<(), String> {
        let Some(Form::Objects { partial, filter, .. } | Form::Every { partial, filter }) = self.form() else {
            return Ok(());
        };
        let objections = Wanted(partial, filter.as_ref()).objections(object)?;
        let matched_at = self.forget(object).map_or(now, |before| before.matched_at);
        self.matches += usize::from(objections.is_empty());
        self.objects.insert(key(object), Entry { objections, matched_at });
        Ok(())
    }

    fn counted(&self) -> usize {
        let Some(Form::Objects { recent: Some(recent), .. }) = self.form() else { return self.matches };
        let is_recent =
            |entry: &&Entry| entry.objections.is_empty() && entry.matched_at.is_some_and(|at| at.elapsed() <= recent.0);
        self.objects.values().filter(is_recent).count()
    }

    /// `None` for `every`.
    fn count(&self) -> Option<Count> {
        match (&self.check, self.form()) {
            (Check::Seen { count, .. }, _) | (_, Some(Form::Objects { count, .. } | Form::Log { count, .. })) => {
                Some(*count)
            }
            _ => None,
        }
    }

    pub fn truth(&self) -> Option<bool> {
        let Some(count) = self.count() else {
            return self.doubt.is_none().then_some(!self.objects.is_empty() && self.matches == self.objects.len());
        };
        // Lines and sightings only ever add up, so enough of them settle it whatever else may have been missed.
        let only_grows = self.form().is_none_or(|form| form.partial().is_none());
        let settled = only_grows && count.max.map_or(self.matches >= count.min, |max| self.matches > max);
        (settled || self.doubt.is_none()).then(|| count.admits(self.counted()))
    }

    pub fn explain(&self) -> String {
        let state = match self.truth() {
            Some(true) => "true",
            Some(false) => "false",
            None => return format!("unknown: {}: {}", self.check, self.doubt.as_deref().unwrap_or_default()),
        };
        let wanted = self.count().map_or("all, and at least one".into(), |count| count.to_string());
        let tally = match self.form() {
            Some(Form::Log { query, .. }) => format!("{} lines match /{}/", self.matches, query.matches),
            Some(Form::Objects { recent: Some(recent), .. }) => {
                format!("{} began to match in the last {recent}", self.counted())
            }
            Some(_) => format!("{} of {} selected match", self.matches, self.objects.len()),
            None => format!("it fired {} times", self.matches),
        };
        let details: String = self.details().iter().map(|line| format!("\n    {line}")).collect();
        format!("{state}: {}: {tally}; wanted {wanted}{details}", self.check)
    }

    fn details(&self) -> Vec<String> {
        let names = |matching: bool| {
            let all: Vec<&str> = (self.objects.iter())
                .filter(|(_, entry)| entry.objections.is_empty() == matching)
                .map(|(name, _)| name.as_str())
                .collect();
            let more =
                all.len().checked_sub(NAMES_SHOWN).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
            all[..all.len().min(NAMES_SHOWN)].join(", ") + &more.unwrap_or_default()
        };
        let mut details = self.lines.clone();
        let too_few = self.count().map_or(self.truth() == Some(false), |count| self.matches < count.min);
        let others = self.objects.iter().filter(|(_, entry)| !entry.objections.is_empty());
        if let Some((name, nearest)) = others.min_by_key(|(_, entry)| entry.objections.len()).filter(|_| too_few) {
            details.extend(self.count().is_none().then(|| format!("stragglers: {}", names(false))));
            details.push(format!("nearest: {name}"));
            details.extend(nearest.objections.iter().map(|objection| format!("  {objection}")));
        } else if self.count().is_some() && self.matches > 0 && !self.objects.is_empty() {
            details.push(format!("matching: {}", names(true)));
        }
        details
    }
}
