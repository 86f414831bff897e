//! The walk itself: what it does for every step, whatever the verb.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use super::ledger::Ledger;
use super::outline::{Leaves, Outline, Tracer};
use super::reading::Reading;
use super::step::Position;
use super::vars::{Hole, Known, Vars};
use super::vet::Condition;
use super::{Basis, Draft, ImageKey, Needs, Planning, Step, Work};
use crate::env::Backups;
use crate::env::faults::Faults;
use crate::error::{Error, Result};
use crate::events::StepId;
use crate::spec::Located;
use crate::verbs::{Action, Verb};

pub const MAX_STEPS: usize = 100_000;

#[derive(Clone)]
pub struct Walk {
    pub basis: Arc<Basis>,
    /// `None` while a draft is completed: its order among the steps was checked with the whole plan.
    pub ledger: Option<Ledger>,
    pub needs: Needs,
    pub steps: usize,
    pub tracer: Tracer,
    /// So that the rounds of a `repeat` parse a file once.
    pub manifests: HashMap<PathBuf, Vec<Located>>,
}

/// What the steps of one list share: the scenario's, or those of one call to a stack.
#[derive(Clone, Default)]
pub struct Frame {
    pub vars: Vars,
    /// The latest step of each name.
    pub named: imbl::OrdMap<String, StepId>,
    /// Each name that was saved, in order.
    pub saved: Vec<String>,
}

/// Where the walk is.
#[derive(Clone)]
pub struct Place {
    pub id: StepId,
    pub position: Position,
}

impl Frame {
    pub fn new(vars: Vars) -> Self {
        Self { vars, ..Self::default() }
    }
}

impl Walk {
    fn new(basis: Arc<Basis>, ledger: Option<Ledger>) -> Self {
        Self { basis, ledger, needs: Needs::default(), steps: 0, tracer: Tracer::default(), manifests: HashMap::new() }
    }

    /// A step that has holes comes out as a draft.
    pub fn step(&mut self, source: &Located, place: Place, frame: &mut Frame) -> Result<Step> {
        let vars = frame.vars.clone();
        let (mut step, holes) = self.step_as_it_stands(source, place, frame)?;
        if !holes.is_empty() {
            step.work = Work::Draft(Draft { vars: Arc::new(vars), holes });
        }
        Ok(step)
    }

    fn step_as_it_stands(
        &mut self,
        source: &Located,
        place: Place,
        frame: &mut Frame,
    ) -> Result<(Step, BTreeSet<Hole>)> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(source.error(format!("with its repeats, the scenario passes the limit of {MAX_STEPS} steps")));
        }
        let reading = Reading::of(source, &frame.vars)?;
        self.check_references(source, &reading, &place, frame)?;
        let Reading { verb, body, expanded, read_by_cel, name, title, when, holes } = reading;
        let is_open = matches!(when, Some(Condition::LikelyTrue | Condition::LikelyFalse));
        if !matches!(when, Some(Condition::False)) {
            // What a step has found out is remembered by its place.
            let key = (verb.leaves() == Leaves::Knowledge).then(|| place.id.below_top());
            self.tracer.take(verb.leaves(), &json!([expanded, key, is_open.then(|| &source.value()["when"])]));
        }
        let clusters: Vec<String> = verb.clusters().into_iter().map(Into::into).collect();
        let (is_fault, leaves, makes_a_claim) = (verb.is_fault(), verb.leaves(), verb.makes_a_claim());

        let Place { id, position } = place;
        let around_inner_steps = Position { is_conditional: position.is_conditional || when.is_some(), ..position };
        let mut planning =
            Planning { walk: self, frame, body, id: id.clone(), position: around_inner_steps, clusters, holes };
        if when != Some(Condition::False) {
            // As it is written too, because all saved values have the same stand-in.
            planning.depends_on(&json!([id, source.value(), expanded, read_by_cel]));
        }
        if is_open {
            planning.bars_checkpoints("only the run knows whether this step is on; put the checkpoint before it");
        }
        let work = match when {
            None | Some(Condition::True | Condition::LikelyTrue) => Work::Ready(planning.plan(verb)?),
            Some(Condition::False) => Work::Skip,
            Some(Condition::LikelyFalse) => {
                planning.foresee(verb);
                Work::Skip
            }
        };
        let (images, clusters, holes) = (planning.images(), planning.clusters, planning.holes);
        Ok((
            Step {
                id,
                source: source.clone(),
                position,
                name,
                title,
                clusters,
                images,
                is_fault,
                leaves,
                makes_a_claim,
                work,
            },
            holes,
        ))
    }
}

impl Planning<'_> {
    fn plan(&mut self, verb: Box<dyn Verb>) -> Result<Box<dyn Action>> {
        let (basis, clusters) = (self.basis(), self.clusters.clone());
        if verb.is_fault()
            && let Some(cluster) = clusters.iter().find(|cluster| basis.is_existing(cluster))
        {
            let cause = format!("{cluster} is an existing cluster; faults, `destroy` and `create` need a kind cluster");
            return Err(self.body.error(cause));
        }
        if let Some(ledger) = &mut self.walk.ledger {
            ledger.any_step_runs = true;
        }
        let action = verb.plan(self)?;
        let images = self.images();
        self.needs().uses_stack |=
            images.iter().any(|key| !basis.scenario.file.images.contains_key(ImageKey::parse(key).name));
        if let Some(ledger) = &mut self.walk.ledger {
            ledger.inputs.images.extend(images.clone());
        }
        if let Some(first) = clusters.first() {
            self.needs().images.entry(first.clone()).or_default().extend(images);
        }
        Ok(action)
    }

    /// For a step that seems to be off, and may yet run. What it would need may not be there unless it does, so nothing
    /// in it is a mistake so far, and the run gets its images when it comes to it.
    fn foresee(&mut self, verb: Box<dyn Verb>) {
        let basis = self.basis();
        let mut walk = Walk { steps: self.walk.steps, ..Walk::new(basis.clone(), None) };
        let mut frame = Frame::new(self.frame.vars.clone());
        let (body, id, position) = (self.body.clone(), self.id.clone(), self.position);
        let (clusters, holes) = (self.clusters.clone(), self.holes.clone());
        let _ = Planning { walk: &mut walk, frame: &mut frame, body, id, position, clusters, holes }.plan(verb);

        self.walk.steps = walk.steps;
        self.walk.tracer.take(walk.tracer.leaves, &walk.tracer.trace().into());
        self.walk.tracer.host.extend(walk.tracer.host);
        for name in frame.saved {
            self.frame.vars.doubt(&name);
            self.frame.saved.push(name);
        }
        let needs = self.needs();
        needs.uses_stack |= walk.needs.uses_stack;
        needs.objects.extend(walk.needs.objects);

        // No proxy can be added after the boot.
        needs.proxied.extend(walk.needs.proxied);
        // An override that never runs has to fail the run.
        for (cluster, keys) in walk.needs.images {
            let overridden = keys.into_iter().filter(|key| basis.image_is_chosen(key));
            needs.images.entry(cluster).or_default().extend(overridden);
        }
    }

    fn images(&self) -> BTreeSet<String> {
        let key = |hole: &Hole| if let Hole::Image(key) = hole { Some(key.clone()) } else { None };
        self.holes.iter().filter_map(key).collect()
    }
}

/// A draft, with what the run knows in its holes.
pub struct Completed {
    pub step: Step,
    pub needs: Needs,
}

impl Draft {
    /// Walks `step`, whose draft this is, once more.
    pub fn complete(&self, step: &Step, basis: &Arc<Basis>, known: &Known) -> Result<Completed> {
        let vars = self.vars.with_known(known);
        for hole in &self.holes {
            if let Hole::Saved(name) = hole
                && vars.hole(name).is_some()
            {
                return Err(step.source.error(format!("`{name}` has no value: the step that saves it did not run")));
            }
        }
        let mut walk = Walk::new(basis.clone(), None);
        let place = Place { id: step.id.clone(), position: step.position };
        let (step, _) = walk.step_as_it_stands(&step.source, place, &mut Frame::new(vars))?;
        Ok(Completed { step, needs: walk.needs })
    }
}

/// Takes a scenario's own steps, one at a time.
#[derive(Clone)]
pub struct Compiler {
    walk: Walk,
    frame: Frame,
    added: usize,
}

impl Compiler {
    /// `faults` and `backups` are those that there are before the first step.
    pub fn new(basis: Arc<Basis>, faults: Faults, backups: Backups) -> Self {
        let ledger = Ledger::new(&basis.topology, faults, backups);
        Self { frame: Frame::new(basis.vars.clone()), walk: Walk::new(basis, Some(ledger)), added: 0 }
    }

    pub fn add(&mut self, source: &Located) -> Result<Step> {
        self.added += 1;
        let place = Place { id: StepId::ROOT.child(self.added), position: Position::default() };
        let step = self.walk.step(source, place, &mut self.frame);
        self.walk.manifests.clear();
        step
    }

    pub(super) fn add_with_outline(&mut self, source: &Located) -> Result<(Step, Outline)> {
        let (faults_before, topology_before) = match &self.walk.ledger {
            Some(ledger) => (ledger.faults.clone(), ledger.topology(&self.walk.basis.topology)),
            None => Default::default(),
        };
        let had_judge = std::mem::take(&mut self.walk.needs.has_judge);
        let step = self.add(source)?;
        let has_judge = self.walk.needs.has_judge;
        self.walk.needs.has_judge |= had_judge;
        let tracer = std::mem::take(&mut self.walk.tracer);
        let trace = tracer.trace();
        let Tracer { leaves, host, has_check, .. } = tracer;
        Ok((step, Outline { leaves, trace, host, has_check, has_judge, faults_before, topology_before }))
    }

    pub(super) fn digest(&self) -> String {
        self.walk.ledger.as_ref().map(|ledger| ledger.inputs.digest()).unwrap_or_default()
    }

    /// Those of the steps since the last call.
    pub fn take_needs(&mut self) -> Needs {
        std::mem::take(&mut self.walk.needs)
    }

    /// The warning for a scenario that would pass whatever the clusters do.
    pub fn empty_pass(&self) -> Option<String> {
        let ledger = self.walk.ledger.as_ref()?;
        let doubt = if !ledger.any_step_runs {
            "no step runs, so a pass says nothing; add a step, or look at each `when`"
        } else if !ledger.any_check_runs {
            "there is no check, so a pass says only that the steps ran; add `eventually`, `holds`, `never` or `judge`"
        } else {
            return None;
        };
        Some(format!("{}: {doubt}", self.walk.basis.scenario.source.at("steps").place()))
    }

    /// Fails on a watch that no step so far reads. Its author probably believes that it checks something.
    pub fn check_watches_are_read(&self) -> Result<()> {
        match self.walk.ledger.as_ref().and_then(|ledger| ledger.unread_watches.first_key_value()) {
            Some((name, place)) => Err(Error::Input(format!(
                "{place}: nothing reads the watch `{name}`, so it decides nothing; check it with `seen: {name}`, or add `asWritten: true`"
            ))),
            None => Ok(()),
        }
    }
}
