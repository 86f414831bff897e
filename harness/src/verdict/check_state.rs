//! Holds the current state of a list of checks, and updates it with what their sources report.

use std::time::Duration;

use indexmap::IndexSet;
use serde_json::Value;

use super::likely_mistakes::{Hint, MistakeReason};
use super::objects::{ObjectCheck, RequiredMatches};
use super::polled::PolledCheck;
use super::{
    Change, CheckUpdate, Claim, CloseObject, LikelyMistake, MatchCount, MatchResult, NearMissTracking, SeenObjects,
    Truth, UnknownReason,
};
use crate::error::{Error, Result};
use crate::spec::{Check, ClusterQuery, Count, Selection};

enum CheckNode {
    Leaf(usize),
    Any(Vec<CheckNode>),
    All(Vec<CheckNode>),
    Not(Box<CheckNode>),
}

enum LeafState {
    Objects(Box<ObjectCheck>),
    Counted(Count, MatchCount),
    Polled(Box<PolledCheck>),
}

struct Leaf {
    check: Check,
    root: usize,
    /// It is under an odd number of `not`s.
    is_negated: bool,
    state: LeafState,
    has_response: bool,
    truth: Truth,
    /// How many times `truth` has changed.
    transitions: u64,
}

impl Leaf {
    fn truth_at(&self, now: Duration, ends_when: &[bool]) -> Truth {
        match &self.state {
            LeafState::Objects(objects) => {
                // A result that would end the step must not depend on the time before the step, which was not observed.
                let truth = objects.truth(now);
                let ending = ends_when.iter().map(|root| *root != self.is_negated).find(|leaf| truth == (*leaf).into());
                ending.and_then(|result| objects.unobserved_period(result, now)).map_or(truth, Truth::Unknown)
            }
            LeafState::Counted(wanted, match_count) => match_count.truth(*wanted),
            LeafState::Polled(polled) => polled.truth(),
        }
    }

    fn apply(&mut self, update: &CheckUpdate, now: Duration) -> Result<()> {
        match (&mut self.state, update) {
            (LeafState::Objects(objects), CheckUpdate::Objects(change)) => objects.apply(change, now),
            (LeafState::Counted(_, match_count), CheckUpdate::Count(new)) => {
                match_count.clone_from(new);
                match &new.error {
                    Some(error) => Err(error.clone()),
                    None => Ok(()),
                }
            }
            (LeafState::Polled(polled), CheckUpdate::Polled(poll)) => polled.apply(poll),
            _ => Err(Error::inconclusive("it received an update for another form of check")),
        }
    }

    /// The likely mistakes that the run has not ruled out so far, each with whether it is a typo.
    fn likely_mistakes(&self, seen_objects: &SeenObjects) -> Vec<(LikelyMistake, bool)> {
        let Check::On { cluster, as_written: false, has_condition_key, .. } = &self.check else { return Vec::new() };
        let (selection, reasons) = match &self.state {
            LeafState::Objects(objects) => (objects.resolved.clone(), objects.mistake_reasons(*has_condition_key)),
            LeafState::Polled(polled) => {
                (Selection::default(), Vec::from_iter(polled.near_miss().map(MistakeReason::NearMiss)))
            }
            LeafState::Counted(_, match_count) => {
                let near_miss = match_count.near_miss.clone().filter(|_| match_count.count == 0);
                (Selection::default(), Vec::from_iter(near_miss.map(Hint::typo).map(MistakeReason::NearMiss)))
            }
        };
        let unless_ruled_out = |reason| {
            let mistake = LikelyMistake {
                check: self.check.to_string(),
                cluster: cluster.clone(),
                selection: selection.clone(),
                reason,
            };
            seen_objects.hint(&mistake).map(|hint| (mistake, hint.is_typo))
        };
        reasons.into_iter().filter_map(unless_ruled_out).collect()
    }

    /// The check's text, with the objects or the log line that it matched.
    fn describe_match(&self) -> String {
        let found = match &self.state {
            LeafState::Objects(objects) => objects.names(MatchResult::Matches),
            LeafState::Counted(_, match_count) => match_count.samples.last().cloned().unwrap_or_default(),
            LeafState::Polled(_) => String::new(),
        };
        if found.is_empty() { self.check.to_string() } else { format!("{} ({found})", self.check) }
    }
}

pub struct CheckState {
    roots: Vec<CheckNode>,
    leaves: Vec<Leaf>,
    now: Duration,
    /// The leaves that received the last update. Any other leaf may be behind the cluster.
    last_updated: Vec<usize>,
    /// Some leaf has received an update after its first response.
    has_later_updates: bool,
    /// How many times a leaf has been told that its objects or its count changed.
    changes: u64,
    /// The last update said that a source has resumed without losing events.
    has_resumed: bool,
    /// See [`Window::ends_when`](super::Window::ends_when).
    pub ends_when: &'static [bool],
}

/// The state of every leaf at one moment.
pub struct LeafSnapshot {
    truths: Vec<Truth>,
    transitions: Vec<u64>,
    last_updated: Vec<usize>,
}

/// The placeholder for a leaf that must count neither as true nor as false.
fn ignored() -> Truth {
    Truth::Unknown(UnknownReason::NotYet(String::new()))
}

impl CheckState {
    pub fn new(checks: &[Check]) -> Self {
        let mut state = Self {
            roots: Vec::new(),
            leaves: Vec::new(),
            now: Duration::ZERO,
            last_updated: Vec::new(),
            has_later_updates: false,
            changes: 0,
            has_resumed: false,
            ends_when: &[true],
        };
        state.roots = checks.iter().enumerate().map(|(root, check)| state.add(check, root, false)).collect();
        state.update_truths(Duration::ZERO);
        state
    }

    fn add(&mut self, check: &Check, root: usize, is_negated: bool) -> CheckNode {
        let new_count = |count: &Count| {
            LeafState::Counted(
                *count,
                MatchCount {
                    unknown_reason: Some(UnknownReason::NotYet("no answer yet".into())),
                    ..Default::default()
                },
            )
        };
        let mut add_all = |checks: &[Check]| checks.iter().map(|check| self.add(check, root, is_negated)).collect();
        let state = match check {
            Check::Any(checks) => return CheckNode::Any(add_all(checks)),
            Check::All(checks) => return CheckNode::All(add_all(checks)),
            Check::Not(check) => return CheckNode::Not(Box::new(self.add(check, root, !is_negated))),
            Check::Seen { count, .. } => new_count(count),
            Check::On { form, .. } => match &**form {
                ClusterQuery::Log { count, .. } => new_count(count),
                ClusterQuery::Polled(query) => LeafState::Polled(Box::new(PolledCheck::new(query))),
                ClusterQuery::Objects { partial, filter, count, recent } => {
                    let required = match recent {
                        Some(recent) => RequiredMatches::Recent(*count, *recent),
                        None => RequiredMatches::Count(*count),
                    };
                    LeafState::Objects(Box::new(ObjectCheck::new(partial, filter.as_ref(), required)))
                }
                ClusterQuery::Every { partial, filter } => {
                    LeafState::Objects(Box::new(ObjectCheck::new(partial, filter.as_ref(), RequiredMatches::Every)))
                }
            },
        };
        self.leaves.push(Leaf {
            check: check.clone(),
            root,
            is_negated,
            state,
            has_response: false,
            truth: ignored(),
            transitions: 0,
        });
        CheckNode::Leaf(self.leaves.len() - 1)
    }

    /// The checks other than `any`, `all` and `not`. [`Self::apply`] identifies them by their index in this list.
    pub fn leaves(&self) -> impl Iterator<Item = &Check> {
        self.leaves.iter().map(|leaf| &leaf.check)
    }

    /// Applies `update` to all of `leaves` together, so that they never show a state that the cluster was not in.
    pub fn apply(&mut self, leaves: &[usize], update: &CheckUpdate, now: Duration) -> Result<()> {
        // A count only grows, and stays unknown by itself for as long as something is missing from it.
        self.has_resumed = matches!(update, CheckUpdate::Objects(Change::Resumed) | CheckUpdate::Count(_));
        for index in leaves {
            let leaf = &mut self.leaves[*index];
            self.changes += u64::from(match (update, &leaf.state) {
                (CheckUpdate::Count(new), LeafState::Counted(_, old)) => new.count != old.count,
                (CheckUpdate::Objects(change), _) => !matches!(change, Change::Unknown(_) | Change::Resumed),
                (CheckUpdate::Count(_), _) => false,
                (CheckUpdate::Polled(_), _) => true,
            });
            leaf.apply(update, now).map_err(|error| error.within(&leaf.check))?;
            if leaf.has_response {
                self.has_later_updates = true;
            }
            // A schema says nothing about the objects yet.
            if !matches!(update, CheckUpdate::Objects(Change::Served(_))) {
                leaf.has_response = true;
            }
        }
        self.tick(now)?;
        self.last_updated = leaves.to_vec();
        Ok(())
    }

    /// Evaluates the leaves again at `now`, because `recent` and `now()` change as time passes.
    pub fn tick(&mut self, now: Duration) -> Result<()> {
        for leaf in &mut self.leaves {
            if let LeafState::Objects(objects) = &mut leaf.state {
                objects.tick(now).map_err(|error| error.within(&leaf.check))?;
            }
        }
        self.update_truths(now);
        Ok(())
    }

    fn update_truths(&mut self, now: Duration) {
        self.now = now;
        self.last_updated.clear();
        for leaf in &mut self.leaves {
            let truth = leaf.truth_at(now, self.ends_when);
            if truth != leaf.truth {
                leaf.transitions += 1;
            }
            leaf.truth = truth;
        }
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    /// Whether every check has had its first response, even if that was "unreachable".
    pub fn has_started(&self) -> bool {
        self.leaves.iter().all(|leaf| leaf.has_response)
    }

    /// Whether every source has only just sent its first response. No barrier is needed then.
    pub fn is_fresh(&self) -> bool {
        self.has_started() && !self.has_later_updates && !self.last_updated.is_empty()
    }

    pub fn truth(&self, root: usize) -> Truth {
        evaluate(&self.roots[root], &|index| self.leaves[index].truth.clone())
    }

    /// The truth of a single check, even while its source replays missed events. Returns `None` for several checks,
    /// because the order of events between them is lost.
    pub fn replayed_truth(&self) -> Option<Truth> {
        let truth = match &self.leaves[..] {
            [Leaf { state: LeafState::Objects(objects), .. }] => objects.replayed_truth(self.now),
            [Leaf { state: LeafState::Counted(Count { min, max: None }, match_count), .. }] => {
                Some((match_count.count >= *min).into())
            }
            _ => None,
        }?;
        Some(evaluate(&self.roots[0], &|_| truth.clone()))
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn has_resumed(&self) -> bool {
        self.has_resumed
    }

    /// Whether a check may have been true for a moment without leaving a trace. That cannot happen with a count.
    pub fn has_object_checks(&self) -> bool {
        self.objects().next().is_some()
    }

    pub fn snapshot(&self) -> LeafSnapshot {
        LeafSnapshot {
            truths: self.leaves.iter().map(|leaf| leaf.truth.clone()).collect(),
            transitions: self.leaves.iter().map(|leaf| leaf.transitions).collect(),
            last_updated: self.last_updated.clone(),
        }
    }

    /// Whether the last update alone makes the check true, whatever the other sources have yet to deliver.
    pub fn is_true_by_last_update(&self, root: usize) -> bool {
        let truth = |index: usize| {
            if self.last_updated.contains(&index) { self.leaves[index].truth.clone() } else { ignored() }
        };
        evaluate(&self.roots[root], &truth) == Truth::True
    }

    /// Call this after a barrier. Returns whether the check was true at `then`, counting only the leaves that turned
    /// out to be up to date at that moment.
    pub fn was_true(&self, root: usize, then: &LeafSnapshot) -> bool {
        let truth = |index: usize| {
            let was_up_to_date =
                then.last_updated.contains(&index) || then.transitions[index] == self.leaves[index].transitions;
            if was_up_to_date { then.truths[index].clone() } else { ignored() }
        };
        evaluate(&self.roots[root], &truth) == Truth::True
    }

    /// Describes the first check that still does not fit the schema of its kind.
    pub fn type_mismatch(&self) -> Option<String> {
        self.objects().find_map(|(leaf, objects)| Some(format!("{}: {}", leaf.check, objects.type_mismatch.as_ref()?)))
    }

    fn objects(&self) -> impl Iterator<Item = (&Leaf, &ObjectCheck)> {
        self.leaves.iter().filter_map(|leaf| match &leaf.state {
            LeafState::Objects(objects) => Some((leaf, &**objects)),
            LeafState::Counted(..) | LeafState::Polled(_) => None,
        })
    }

    pub fn track_near_misses(&mut self, tracking: NearMissTracking) {
        for leaf in &mut self.leaves {
            match (&leaf.check, &mut leaf.state) {
                (Check::On { as_written: false, .. }, LeafState::Objects(objects)) => {
                    objects.near_misses.tracking = tracking;
                }
                (_, LeafState::Polled(polled)) => polled.tracking = tracking,
                _ => {}
            }
        }
    }

    /// The cluster and selection of each check that has never selected an object, and so may look in the wrong place.
    pub fn unproven_selections(&self, seen_objects: &SeenObjects) -> IndexSet<(String, Selection)> {
        let unproven = |(leaf, objects): (&Leaf, &ObjectCheck)| {
            let (Check::On { cluster, as_written: false, .. }, selection) = (&leaf.check, &objects.selection) else {
                return None;
            };
            let is_proven = selection.is_whole_kind() || seen_objects.has_selected(cluster, &objects.resolved);
            (!is_proven).then(|| (cluster.clone(), selection.clone()))
        };
        self.objects().filter_map(unproven).collect()
    }

    pub fn note_close_object(&mut self, on_cluster: &str, selection: &Selection, close: &CloseObject) {
        for leaf in &mut self.leaves {
            if let (Check::On { cluster, .. }, LeafState::Objects(objects)) = (&leaf.check, &mut leaf.state)
                && cluster == on_cluster
                && objects.selection == *selection
            {
                objects.near_misses.close_object = Some(close.clone());
            }
        }
    }

    /// The likely mistakes in the checks under `root` that matter for `claim`.
    pub fn likely_mistakes(&self, root: usize, seen_objects: &SeenObjects, claim: Claim) -> Vec<LikelyMistake> {
        let mistakes_of = |leaf: &Leaf| {
            let mut found = if leaf.root == root { leaf.likely_mistakes(seen_objects) } else { Vec::new() };
            found.retain(|(mistake, is_typo)| !claim.ignores(&mistake.reason, *is_typo));
            found
        };
        let found: Vec<Vec<(LikelyMistake, bool)>> = self.leaves.iter().map(mistakes_of).collect();
        let without_mistakes =
            |index: usize| if found[index].is_empty() { self.leaves[index].truth.clone() } else { ignored() };
        let depends_on_mistakes = !evaluate(&self.roots[root], &without_mistakes).is_known();
        // Earlier in the window, the other checks may not have been enough to decide the result.
        let matters = |is_typo: bool| depends_on_mistakes || is_typo && claim == Claim::Throughout;
        found.into_iter().flatten().filter(|(_, is_typo)| matters(*is_typo)).map(|(mistake, _)| mistake).collect()
    }

    /// Describes the leaves that are true, with the objects or log lines that they matched.
    pub fn describe_true_leaves(&self) -> String {
        let true_leaves = self.leaves.iter().filter(|leaf| leaf.truth == Truth::True);
        match Vec::from_iter(true_leaves.map(Leaf::describe_match)).join("; ") {
            none if none.is_empty() => "a negated check".into(),
            described => described,
        }
    }

    /// One line for each check that polls, because such a check can miss what happens between two polls.
    pub fn describe_polling(&self) -> Vec<String> {
        let line = |leaf: &Leaf| Some(format!("polled every {}: {}", leaf.check.probe()?.period(), leaf.check));
        self.leaves.iter().filter_map(line).collect()
    }

    /// What the checks that poll have read last from the pods that match.
    pub fn matching_readings(&self) -> Vec<&Value> {
        let polled = self.leaves.iter().filter_map(|leaf| match &leaf.state {
            LeafState::Polled(polled) => Some(polled),
            LeafState::Objects(_) | LeafState::Counted(..) => None,
        });
        polled.flat_map(|polled| polled.matching()).collect()
    }

    /// The cluster and text of the first lines that the log checks matched.
    pub fn matched_lines(&self) -> Vec<(String, String)> {
        let mut lines = Vec::new();
        for leaf in &self.leaves {
            if let (Check::On { cluster, .. }, LeafState::Counted(_, match_count)) = (&leaf.check, &leaf.state) {
                lines.extend(match_count.samples.iter().map(|line| (cluster.clone(), line.clone())));
            }
        }
        lines
    }

    /// One line for each check under `root`, with what the check saw.
    pub fn explain(&self, root: usize) -> String {
        self.explain_node(&self.roots[root])
    }

    fn explain_node(&self, node: &CheckNode) -> String {
        let each =
            |nodes: &[CheckNode]| nodes.iter().map(|node| self.explain_node(node)).collect::<Vec<_>>().join("\n");
        match node {
            CheckNode::Leaf(index) => self.explain_leaf(&self.leaves[*index]),
            CheckNode::All(nodes) => each(nodes),
            CheckNode::Any(nodes) => format!("any of:\n  {}", each(nodes).replace('\n', "\n  ")),
            CheckNode::Not(node) => format!("not:\n  {}", self.explain_node(node).replace('\n', "\n  ")),
        }
    }

    fn explain_leaf(&self, leaf: &Leaf) -> String {
        let lines = match (&leaf.truth, &leaf.state) {
            (Truth::Unknown(reason), _) => vec![reason.cause().to_owned()],
            (_, LeafState::Objects(objects)) => objects.explain(self.now),
            (_, LeafState::Polled(polled)) => polled.explain(),
            (_, LeafState::Counted(wanted, match_count)) => {
                let counted = match leaf.check.log_query() {
                    Some(query) => format!("{} lines match /{}/", match_count.count, query.matches),
                    None => format!("it fired {} times", match_count.count),
                };
                [vec![format!("{counted}; wanted {wanted}")], match_count.samples.clone()].concat()
            }
        };
        let period = leaf.check.probe().map(|probe| format!(", polled every {}", probe.period()));
        format!("{}: {}{}: {}", leaf.truth.word(), leaf.check, period.unwrap_or_default(), lines.join("\n    "))
    }
}

fn evaluate(node: &CheckNode, leaf: &dyn Fn(usize) -> Truth) -> Truth {
    match node {
        CheckNode::Leaf(index) => leaf(*index),
        CheckNode::Any(nodes) => Truth::any(nodes.iter().map(|node| evaluate(node, leaf))),
        CheckNode::All(nodes) => Truth::all(nodes.iter().map(|node| evaluate(node, leaf))),
        CheckNode::Not(node) => !evaluate(node, leaf),
    }
}
