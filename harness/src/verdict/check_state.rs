//! Some checks, with all that has been heard about them.

use std::time::Duration;

use indexmap::IndexSet;

use super::likely_mistakes::{Hint, Reason};
use super::objects::{Demand, Objects};
use super::{
    Change, Claim, CloseObject, Fit, LikelyMistake, MatchCount, News, SeenObjects, Tracking, Truth, UnknownReason,
};
use crate::error::{Error, Result};
use crate::spec::{Check, Count, Form, Selection};

enum Node {
    Leaf(usize),
    Any(Vec<Node>),
    All(Vec<Node>),
}

enum State {
    Objects(Box<Objects>),
    Counted(Count, MatchCount),
}

struct Leaf {
    check: Check,
    root: usize,
    state: State,
    answered: bool,
    truth: Truth,
    /// How often `truth` has changed.
    flips: u64,
}

impl Leaf {
    fn truth_at(&self, now: Duration) -> Truth {
        match &self.state {
            State::Objects(objects) => objects.truth(now),
            State::Counted(wanted, tally) => tally.truth(*wanted),
        }
    }

    fn take(&mut self, news: &News, now: Duration) -> Result<()> {
        match (&mut self.state, news) {
            (State::Objects(objects), News::Objects(change)) => objects.take(change, now),
            (State::Counted(_, tally), News::Count(new)) => {
                tally.clone_from(new);
                match &new.error {
                    Some(error) => Err(error.clone()),
                    None => Ok(()),
                }
            }
            _ => Err(Error::inconclusive("it was given another check's news")),
        }
    }

    /// Those that the run has not cleared so far, each with whether it is a typo.
    fn likely_mistakes(&self, seen_objects: &SeenObjects) -> Vec<(LikelyMistake, bool)> {
        let Check::On { cluster, as_written: false, .. } = &self.check else { return Vec::new() };
        let (selection, reasons) = match &self.state {
            State::Objects(objects) => (objects.selection.clone(), objects.reasons_for_suspicion()),
            State::Counted(_, tally) => {
                let near_miss = tally.near_miss.clone().filter(|_| tally.count == 0);
                (Selection::default(), Vec::from_iter(near_miss.map(Hint::typo).map(Reason::NearMiss)))
            }
        };
        let open = |reason| {
            let suspicion = LikelyMistake {
                check: self.check.to_string(),
                cluster: cluster.clone(),
                selection: selection.clone(),
                reason,
            };
            seen_objects.hint(&suspicion).map(|hint| (suspicion, hint.is_typo))
        };
        reasons.into_iter().filter_map(open).collect()
    }

    /// The check, with the objects or the line that it found.
    fn witness(&self) -> String {
        let found = match &self.state {
            State::Objects(objects) => objects.names(Fit::Matches),
            State::Counted(_, tally) => tally.samples.last().cloned().unwrap_or_default(),
        };
        if found.is_empty() { self.check.to_string() } else { format!("{} ({found})", self.check) }
    }
}

pub struct CheckState {
    roots: Vec<Node>,
    leaves: Vec<Leaf>,
    now: Duration,
    /// The leaves that the latest news was for. Of all others, it may know less than has happened.
    latest: Vec<usize>,
    /// Some leaf has heard more than its first answer.
    has_moved: bool,
    /// How often some leaf has heard of a change.
    changes: u64,
    /// The latest news was that a source goes on with nothing lost.
    has_resumed: bool,
}

/// The leaves at one moment.
pub struct Glimpse {
    truths: Vec<Truth>,
    flips: Vec<u64>,
    latest: Vec<usize>,
}

/// Stands in for a leaf that must not count either way.
fn set_aside() -> Truth {
    Truth::Unknown(UnknownReason::NotYet(String::new()))
}

impl CheckState {
    pub fn new(checks: &[Check]) -> Self {
        let mut check_state = Self {
            roots: Vec::new(),
            leaves: Vec::new(),
            now: Duration::ZERO,
            latest: Vec::new(),
            has_moved: false,
            changes: 0,
            has_resumed: false,
        };
        check_state.roots = checks.iter().enumerate().map(|(root, check)| check_state.add(check, root)).collect();
        check_state.tick(Duration::ZERO);
        check_state
    }

    fn add(&mut self, check: &Check, root: usize) -> Node {
        let counted = |count: &Count| {
            State::Counted(
                *count,
                MatchCount { doubt: Some(UnknownReason::NotYet("no answer yet".into())), ..Default::default() },
            )
        };
        let state = match check {
            Check::Any(checks) => return Node::Any(checks.iter().map(|check| self.add(check, root)).collect()),
            Check::All(checks) => return Node::All(checks.iter().map(|check| self.add(check, root)).collect()),
            Check::Seen { count, .. } => counted(count),
            Check::On { form, .. } => match &**form {
                Form::Log { count, .. } => counted(count),
                Form::Objects { partial, filter, count, recent } => {
                    let demand = match recent {
                        Some(recent) => Demand::Recent(*count, *recent),
                        None => Demand::Count(*count),
                    };
                    State::Objects(Box::new(Objects::new(partial, filter.as_ref(), demand)))
                }
                Form::Every { partial, filter } => {
                    State::Objects(Box::new(Objects::new(partial, filter.as_ref(), Demand::Every)))
                }
            },
        };
        self.leaves.push(Leaf { check: check.clone(), root, state, answered: false, truth: set_aside(), flips: 0 });
        Node::Leaf(self.leaves.len() - 1)
    }

    /// The checks that are not `any` or `all`. News names them by their positions here.
    pub fn leaves(&self) -> impl Iterator<Item = &Check> {
        self.leaves.iter().map(|leaf| &leaf.check)
    }

    /// Gives `news` to all of `leaves` at once, so that no state shows that never was.
    pub fn take(&mut self, leaves: &[usize], news: &News, now: Duration) -> Result<()> {
        // A count only adds up, and keeps its own doubt for as long as something is lost.
        self.has_resumed = matches!(news, News::Objects(Change::Resumed) | News::Count(_));
        for index in leaves {
            let leaf = &mut self.leaves[*index];
            self.changes += u64::from(match (news, &leaf.state) {
                (News::Count(new), State::Counted(_, old)) => new.count != old.count,
                (News::Objects(change), _) => !matches!(change, Change::Unknown(_) | Change::Resumed),
                (News::Count(_), State::Objects(_)) => false,
            });
            leaf.take(news, now).map_err(|error| error.within(&leaf.check))?;
            if leaf.answered {
                self.has_moved = true;
            }
            // A schema says nothing about the objects yet.
            if !matches!(news, News::Objects(Change::Served(_))) {
                leaf.answered = true;
            }
        }
        self.tick(now);
        self.latest = leaves.to_vec();
        Ok(())
    }

    /// `recent` changes with time alone.
    pub fn tick(&mut self, now: Duration) {
        self.now = now;
        self.latest.clear();
        for leaf in &mut self.leaves {
            let truth = leaf.truth_at(now);
            if truth != leaf.truth {
                leaf.flips += 1;
            }
            leaf.truth = truth;
        }
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    /// Whether every check has had its first answer, be it "unreachable".
    pub fn has_started(&self) -> bool {
        self.leaves.iter().all(|leaf| leaf.answered)
    }

    /// Every source has only just answered, which is as good as a barrier.
    pub fn is_fresh(&self) -> bool {
        self.has_started() && !self.has_moved && !self.latest.is_empty()
    }

    pub fn truth(&self, root: usize) -> Truth {
        evaluate(&self.roots[root], &|index| self.leaves[index].truth.clone())
    }

    /// The truth of a lone check, also while its source replays what it has missed. Several checks have none, because
    /// the order of their events is lost.
    pub fn replayed_truth(&self) -> Option<Truth> {
        match &self.leaves[..] {
            [Leaf { state: State::Objects(objects), .. }] => objects.replayed_truth(self.now),
            [Leaf { state: State::Counted(Count { min, max: None }, tally), .. }] => Some((tally.count >= *min).into()),
            _ => None,
        }
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn has_resumed(&self) -> bool {
        self.has_resumed
    }

    /// Whether it can have been true for a moment without leaving a trace. A count cannot.
    pub fn has_object_checks(&self) -> bool {
        self.objects().next().is_some()
    }

    pub fn glimpse(&self) -> Glimpse {
        Glimpse {
            truths: self.leaves.iter().map(|leaf| leaf.truth.clone()).collect(),
            flips: self.leaves.iter().map(|leaf| leaf.flips).collect(),
            latest: self.latest.clone(),
        }
    }

    /// Whether the latest news makes it true, whatever is still on its way from other feeds.
    pub fn is_true_by_latest(&self, root: usize) -> bool {
        let truth =
            |index: usize| if self.latest.contains(&index) { self.leaves[index].truth.clone() } else { set_aside() };
        evaluate(&self.roots[root], &truth) == Truth::True
    }

    /// After a barrier: whether it was true at `then` by leaves that turn out not to have been behind.
    pub fn was_true(&self, root: usize, then: &Glimpse) -> bool {
        let truth = |index: usize| {
            let was_up_to_date = then.latest.contains(&index) || then.flips[index] == self.leaves[index].flips;
            if was_up_to_date { then.truths[index].clone() } else { set_aside() }
        };
        evaluate(&self.roots[root], &truth) == Truth::True
    }

    /// A check that still does not fit its kind's definition.
    pub fn type_mismatch(&self) -> Option<String> {
        self.objects().find_map(|(leaf, objects)| Some(format!("{}: {}", leaf.check, objects.type_mismatch.as_ref()?)))
    }

    fn objects(&self) -> impl Iterator<Item = (&Leaf, &Objects)> {
        self.leaves.iter().filter_map(|leaf| match &leaf.state {
            State::Objects(objects) => Some((leaf, &**objects)),
            State::Counted(..) => None,
        })
    }

    pub fn track_near_misses(&mut self, tracking: Tracking) {
        for leaf in &mut self.leaves {
            if let (Check::On { as_written: false, .. }, State::Objects(objects)) = (&leaf.check, &mut leaf.state) {
                objects.near_misses.tracking = tracking;
            }
        }
    }

    /// The cluster and the selection of each check that may be looking in the wrong place.
    pub fn unproven_selections(&self, seen_objects: &SeenObjects) -> IndexSet<(String, Selection)> {
        let unproven = |(leaf, objects): (&Leaf, &Objects)| {
            let (Check::On { cluster, as_written: false, .. }, selection) = (&leaf.check, &objects.selection) else {
                return None;
            };
            let is_proven = selection.is_whole_kind() || seen_objects.has_selected(cluster, selection);
            (!is_proven).then(|| (cluster.clone(), selection.clone()))
        };
        self.objects().filter_map(unproven).collect()
    }

    pub fn note_close_object(&mut self, on_cluster: &str, selection: &Selection, close: &CloseObject) {
        for leaf in &mut self.leaves {
            if let (Check::On { cluster, .. }, State::Objects(objects)) = (&leaf.check, &mut leaf.state)
                && cluster == on_cluster
                && objects.selection == *selection
            {
                objects.near_misses.close_object = Some(close.clone());
            }
        }
    }

    /// The reasons to doubt a `claim` about the checks under `root`.
    pub fn likely_mistakes(&self, root: usize, seen_objects: &SeenObjects, claim: Claim) -> Vec<LikelyMistake> {
        let of_leaf = |leaf: &Leaf| {
            let mut found = if leaf.root == root { leaf.likely_mistakes(seen_objects) } else { Vec::new() };
            found.retain(|(suspicion, is_typo)| !claim.ignores(&suspicion.reason, *is_typo));
            found
        };
        let found: Vec<Vec<(LikelyMistake, bool)>> = self.leaves.iter().map(of_leaf).collect();
        let without_them =
            |index: usize| if found[index].is_empty() { self.leaves[index].truth.clone() } else { set_aside() };
        let depends_on_them = !evaluate(&self.roots[root], &without_them).is_known();
        // At an earlier moment of the window, the other checks may not have decided it.
        let matters = |is_typo: bool| depends_on_them || is_typo && claim == Claim::Throughout;
        found.into_iter().flatten().filter(|(_, is_typo)| matters(*is_typo)).map(|(suspicion, _)| suspicion).collect()
    }

    /// The leaves that are true, with the objects or lines that make them so.
    pub fn witnesses(&self) -> String {
        self.leaves.iter().filter(|leaf| leaf.truth == Truth::True).map(Leaf::witness).collect::<Vec<_>>().join("; ")
    }

    /// Cluster and text of the first lines that log checks matched.
    pub fn matched_lines(&self) -> Vec<(String, String)> {
        let mut lines = Vec::new();
        for leaf in &self.leaves {
            if let (Check::On { cluster, .. }, State::Counted(_, tally)) = (&leaf.check, &leaf.state) {
                lines.extend(tally.samples.iter().map(|line| (cluster.clone(), line.clone())));
            }
        }
        lines
    }

    /// A line for each check under `root`, with what it saw.
    pub fn explain(&self, root: usize) -> String {
        self.explain_node(&self.roots[root])
    }

    fn explain_node(&self, node: &Node) -> String {
        let each = |nodes: &[Node]| nodes.iter().map(|node| self.explain_node(node)).collect::<Vec<_>>().join("\n");
        match node {
            Node::Leaf(index) => self.explain_leaf(&self.leaves[*index]),
            Node::All(nodes) => each(nodes),
            Node::Any(nodes) => format!("any of:\n  {}", each(nodes).replace('\n', "\n  ")),
        }
    }

    fn explain_leaf(&self, leaf: &Leaf) -> String {
        let lines = match (&leaf.truth, &leaf.state) {
            (Truth::Unknown(doubt), _) => vec![doubt.cause().to_owned()],
            (_, State::Objects(objects)) => objects.explain(self.now),
            (_, State::Counted(wanted, tally)) => {
                let counted = match leaf.check.log_query() {
                    Some(query) => format!("{} lines match /{}/", tally.count, query.matches),
                    None => format!("it fired {} times", tally.count),
                };
                [vec![format!("{counted}; wanted {wanted}")], tally.samples.clone()].concat()
            }
        };
        format!("{}: {}: {}", leaf.truth.word(), leaf.check, lines.join("\n    "))
    }
}

fn evaluate(node: &Node, leaf: &dyn Fn(usize) -> Truth) -> Truth {
    match node {
        Node::Leaf(index) => leaf(*index),
        Node::Any(nodes) => Truth::any(nodes.iter().map(|node| evaluate(node, leaf))),
        Node::All(nodes) => Truth::all(nodes.iter().map(|node| evaluate(node, leaf))),
    }
}
