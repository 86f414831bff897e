//! Steps inside a step, which share its params: those of an `attempt`, the rounds of a `repeat`, and the
//! branches of a `parallel`.

use imbl::{OrdSet, ordmap, ordset};

use super::ledger::Ledger;
use super::step::Position;
use super::walk::{Frame, MAX_STEPS, Place, Walk};
use super::{Planning, Step};
use crate::env::faults::Fault;
use crate::error::Result;
use crate::events::StepId;
use crate::spec::Located;
use crate::spec::spelling::Spelled;

impl Walk {
    /// The steps of `list`, numbered from 1 under `around`.
    fn list(&mut self, list: &Located, around: StepId, position: Position, frame: &mut Frame) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for (number, source) in (1..).zip(list.elements()) {
            steps.push(self.step(&source, Place { id: around.child(number), position }, frame)?);
        }
        Ok(steps)
    }
}

pub struct Branch {
    pub steps: Vec<Step>,
    /// The names of the values that it saves.
    pub saves: Vec<String>,
}

/// The names of steps and watches that a step may refer to.
#[derive(Clone, Default)]
struct Visible {
    steps: OrdSet<String>,
    watches: OrdSet<String>,
}

impl Visible {
    fn swap_with(&mut self, ledger: &mut Option<Ledger>) {
        if let Some(ledger) = ledger {
            std::mem::swap(&mut self.steps, &mut ledger.steps.visible);
            std::mem::swap(&mut self.watches, &mut ledger.watches.visible);
        }
    }
}

impl Planning<'_> {
    pub fn steps(&mut self, list: &Located) -> Result<Vec<Step>> {
        self.walk.list(list, self.id.clone(), self.position, self.frame)
    }

    /// Every round is walked, because any of them may be the first to need something.
    pub fn rounds(&mut self, list: &Located, times: u32, counter: Option<&str>) -> Result<Vec<Vec<Step>>> {
        let mut rounds = Vec::new();
        for round in 0..times {
            if let Some(counter) = counter {
                self.frame.vars.insert(counter, Spelled::plain(round.into()));
            }
            let before = self.walk.steps;
            let position = Position { round: self.position.round.max(Some(round)), ..self.position };
            rounds.push(self.walk.list(list, self.id.child(rounds.len() + 1), position, self.frame)?);

            // The first round may do more than the others, so the second is the one to go by.
            let to_come = (self.walk.steps - before).saturating_mul((times - round - 1) as usize);
            if round == 1 && self.walk.steps.saturating_add(to_come) > MAX_STEPS {
                return Err(self.body.error(format!("this repeat passes the limit of {MAX_STEPS} steps")));
            }
        }
        if !self.holes.is_empty() {
            self.bars_checkpoints("only the run knows how many rounds there are; put the checkpoint before it");
        }
        // Where only the run knows how many rounds there are, it also knows where the counter ends.
        if let Some(counter) = counter.filter(|_| !self.holes.is_empty()) {
            self.frame.vars.doubt(counter);
        }
        Ok(rounds)
    }

    /// A branch sees nothing of the others, which may not have got that far. The steps after them see all.
    pub fn branches(&mut self, lists: &[Located]) -> Result<Vec<Branch>> {
        let mut before = Visible::default();
        before.swap_with(&mut self.walk.ledger);
        let mut after = before.clone();
        let start = Frame { vars: self.frame.vars.clone(), named: self.frame.named.clone(), saved: Vec::new() };
        let (mut branches, mut faults, mut saved) = (Vec::new(), Vec::new(), Vec::new());
        for (number, list) in (1..).zip(lists) {
            let (mut frame, mut visible) = (start.clone(), before.clone());
            let faults_before = self.changed_faults().len();
            visible.swap_with(&mut self.walk.ledger);
            let steps = self.walk.list(list, self.id.child(number), self.position, &mut frame)?;
            visible.swap_with(&mut self.walk.ledger);

            let own_faults = &self.changed_faults()[faults_before..];
            check_faults_apart(own_faults, &faults, list)?;
            if let Some(name) = frame.saved.iter().find(|name| saved.contains(*name)) {
                return Err(list.error(format!("two branches save `{name}`; give each value its own name")));
            }
            faults.extend_from_slice(own_faults);
            saved.extend_from_slice(&frame.saved);
            branches.push(Branch { steps, saves: frame.saved });
            after.steps.extend(added(&before.steps, &visible.steps));
            after.watches.extend(added(&before.watches, &visible.watches));
            for change in start.named.diff(&frame.named) {
                if let ordmap::DiffItem::Add(name, id) | ordmap::DiffItem::Update { new: (name, id), .. } = change {
                    self.frame.named.insert(name.clone(), id.clone());
                }
            }
        }
        after.swap_with(&mut self.walk.ledger);
        for name in saved {
            self.saves(&name);
        }
        Ok(branches)
    }

    fn changed_faults(&self) -> &[Fault] {
        self.walk.ledger.as_ref().map_or(&[], |ledger| &ledger.changed_faults)
    }
}

/// It skips what the two sets share, so a branch costs only its own names.
fn added(before: &OrdSet<String>, after: &OrdSet<String>) -> Vec<String> {
    before
        .diff(after)
        .filter_map(|change| if let ordset::DiffItem::Add(name) = change { Some(name.clone()) } else { None })
        .collect()
}

fn check_faults_apart(own: &[Fault], of_others: &[Fault], branch: &Located) -> Result<()> {
    let Some(clashing) = own.iter().find(|fault| of_others.iter().any(|other| fault.clashes_with(other))) else {
        return Ok(());
    };
    let clusters = clashing.effect().clusters().join(" and ");
    Err(branch.error(format!(
        "two branches change the same fault on {clusters}, or one takes a node down while the other has a fault on it; \
         put those steps into one branch"
    )))
}
