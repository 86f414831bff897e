//! Walks a plan as a run would, so that every mistake that can be known shows before a cluster boots.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use indexmap::IndexMap;
use serde_json::Value;

use super::{Call, Plan, Step, Vars};
use crate::error::{Result, unknown};
use crate::spec::{Action, Check, Form, Located, Partial};

const MAX_CALL_DEPTH: usize = 8;
const MAX_STEPS: usize = 100_000;

/// What a run has to have ready, or wants to know ahead.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// Image names by cluster.
    pub images: BTreeMap<String, BTreeSet<String>>,
    pub programs: BTreeSet<&'static str>,
    pub has_judge: bool,
    /// Whether a step calls the stack, or names one of its images.
    pub uses_stack: bool,
    /// Of virtual spokes on kind hubs.
    pub memory_kib: u64,
    pub descriptors: u64,
    /// What the scenario's checks select, by cluster: their history is evidence.
    pub checked: Vec<(String, Partial)>,
    /// Everything that is sent or compared, in which secrets are looked for.
    pub objects: Vec<Value>,
    pub titles: Vec<String>,
    /// What the file alone shows to be doubtful.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Condition {
    Up,
    Destroyed,
    Stopped,
    InOutage,
}

#[derive(Clone, Copy, Default)]
struct Position {
    calls: usize,
    /// Inside a `repeat` that has a `when`.
    conditional: bool,
    /// In a later round of a `repeat`.
    again: bool,
}

#[derive(Clone, Default)]
pub struct Validator {
    pub needs: Needs,
    conditions: HashMap<String, Condition>,
    partitions: HashSet<[String; 2]>,
    names: HashSet<String>,
    watches: HashSet<String>,
    /// Values that only the run will know.
    saved: HashSet<String>,
    steps: usize,
    /// The scenario's own watches that no `seen` has named so far, each with its place.
    unread_watches: IndexMap<String, String>,
    any_step_runs: bool,
    /// Not counting a stack's checks, which only wait for what it installs.
    any_check_runs: bool,
}

impl Validator {
    pub fn whole(plan: &Plan) -> Result<Needs> {
        let mut validator = Self::default();
        let mut vars = plan.vars();
        for source in plan.steps() {
            let title = validator.add(plan, &source, &mut vars)?;
            validator.needs.titles.push(title);
        }
        let doubts = validator.empty_pass(plan).into_iter().chain(validator.unread_watches());
        validator.needs.warnings.extend(doubts);
        let variant = plan.scenario.source.at("variants").at(&plan.variant);
        match (validator.needs.has_judge, plan.expect) {
            (true, None) => Err(variant.error("there is a judge, so `variants` is needed, each with an `expect`")),
            (false, Some(_)) => Err(variant.at("expect").error("`expect` needs a `judge` step")),
            _ => Ok(validator.needs),
        }
    }

    /// The warning for a scenario that would pass whatever the clusters do.
    fn empty_pass(&self, plan: &Plan) -> Option<String> {
        let doubt = if !self.any_step_runs {
            "no step runs, so a pass says nothing; add a step, or look at each `when`"
        } else if !self.any_check_runs {
            "there is no check, so a pass says only that the steps ran; add `eventually`, `holds`, `never` or `judge`"
        } else {
            return None;
        };
        Some(format!("{}: {doubt}", plan.scenario.source.at("steps").place()))
    }

    /// A warning for each watch that no step so far reads.
    pub fn unread_watches(&self) -> Vec<String> {
        let warning = |(name, place): (&String, &String)| {
            format!("{place}: nothing reads the watch `{name}`, so it decides nothing; check it with `seen: {name}`")
        };
        self.unread_watches.iter().map(warning).collect()
    }

    /// Validates one more of the scenario's own steps, and returns its title.
    pub fn add(&mut self, plan: &Plan, source: &Located, vars: &mut Vars) -> Result<String> {
        self.step(plan, source, vars, Position::default())
    }

    /// A saved value has no type yet, so the step has to be valid with one of these in its place.
    fn parse(&self, source: &Located, vars: &Vars) -> Result<Step> {
        let guess = |value: Value| {
            let mut vars = vars.clone();
            vars.values
                .iter_mut()
                .filter(|(name, _)| self.saved.contains(*name))
                .for_each(|(_, saved)| *saved = value.clone());
            Step::parse(source, &vars).ok()
        };
        Step::parse(source, vars)
            .or_else(|error| [1.into(), true.into(), "1s".into()].into_iter().find_map(guess).ok_or(error))
    }

    fn step(&mut self, plan: &Plan, source: &Located, vars: &mut Vars, position: Position) -> Result<String> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(source.error(format!("with its repeats, the scenario passes the limit of {MAX_STEPS} steps")));
        }
        let step = self.parse(source, vars)?;
        if (step.conditional || position.conditional) && !step.action.checks().is_empty() {
            return Err(source
                .at("when")
                .error("`when` goes on actions only: every variant has to face the same checks"));
        }
        if let Some(name) = step.name.as_ref().filter(|_| position.calls == 0)
            && !self.names.insert(name.clone())
            && !position.again
        {
            return Err(source.at("name").error(format!("another step is already named `{name}`")));
        }
        self.names.extend(step.name.clone());
        if let Some(cluster) = step.action.clusters().into_iter().find(|name| !plan.clusters.contains_key(*name)) {
            return Err(find(&step.body, cluster).error(unknown("cluster", cluster, plan.clusters.keys())));
        }
        self.shape(&step).map_err(|cause| step.body.error(cause))?;
        self.references(&step, position)?;
        if step.enabled {
            self.transition(plan, &step.action).map_err(|cause| step.body.error(cause))?;
            self.note_needs(&step);
            self.note_use(&step, position);
            self.descend(plan, &step, vars, position)?;
        }
        // A `when` that is false here may be true in the run, on a saved value or in a later round.
        let when = source.value()["when"].as_str().unwrap_or_default();
        let may_run = step.enabled || position.again || self.saved.iter().any(|name| when.contains(name));
        self.needs.uses_stack |= may_run && uses_stack(plan, &step);
        Ok(step.title)
    }

    fn shape(&self, step: &Step) -> Result<(), &'static str> {
        match &step.action {
            Action::Patch(patch) if patch.object.name().is_none() => Err("`patch` needs the object's `metadata.name`"),
            Action::Delete(delete) if delete.object.name().is_some() == delete.all => {
                Err("`delete` needs either the object's `metadata.name` or `all: true`")
            }
            Action::Run(run) if run.command.is_empty() => Err("`command` is empty"),
            Action::Detach(detach) if detach.try_for.is_some() => Err("`tryFor` goes with `import` only"),
            Action::Partition([one, other]) | Action::Heal([one, other]) if one == other => {
                Err("name two different clusters")
            }
            Action::Repeat(repeat) if repeat.times == 0 || repeat.steps.is_empty() => {
                Err("`repeat` needs steps, and `times` of 1 or more")
            }
            Action::Judge(judge) if judge.symptom.is_empty() || judge.healthy.is_empty() => {
                Err("a judge needs at least one `symptom` and one `healthy` check")
            }
            Action::Judge(judge)
                if judge.span.0 >= judge.within.0 || judge.after.is_some_and(|after| after.0 > judge.within.0) =>
            {
                Err("a judge's `for` must be shorter than its `within`, and `after` no longer")
            }
            Action::Approve(approve) if approve.object.kind() != "CertificateSigningRequest" => {
                Err("`approve` selects objects of kind CertificateSigningRequest")
            }
            _ => Ok(()),
        }
    }

    fn references(&mut self, step: &Step, position: Position) -> Result<()> {
        for leaf in step.action.checks().into_iter().flat_map(Check::leaves) {
            match leaf {
                Check::Seen { watch, .. } if !self.watches.contains(watch) => {
                    return Err(find(&step.body, watch).error(unknown("earlier watch", watch, &self.watches)));
                }
                Check::On { cluster, form } => {
                    if let Form::Log { query, .. } = &**form
                        && let Some(since) = query.since.as_ref().filter(|since| !self.names.contains(*since))
                    {
                        return Err(find(&step.body, since).error(unknown("earlier step", since, &self.names)));
                    }
                    self.needs.objects.extend(form.partial().map(|partial| partial.0.clone()));
                    if position.calls == 0 {
                        self.needs.checked.extend(form.partial().map(|partial| (cluster.clone(), partial.clone())));
                    }
                }
                _ => {}
            }
        }
        match &step.action {
            Action::Watch(watch) if !self.watches.insert(watch.name.clone()) && !position.again => {
                Err(step.body.at("as").error(format!("another watch is already named `{}`", watch.name)))
            }
            _ => Ok(()),
        }
    }

    /// Follows each cluster's state, so that a `start` without a `stop` is a mistake in the file and not a failed run.
    fn transition(&mut self, plan: &Plan, action: &Action) -> Result<(), String> {
        use Condition::*;
        let existing = action.clusters().into_iter().find(|name| plan.clusters[*name].is_some());
        if let Some(cluster) = existing.filter(|_| action.is_fault()) {
            return Err(format!(
                "{cluster} is an existing cluster; faults, `destroy` and `create` need a kind cluster"
            ));
        }
        let (cluster, from, to, needs): (_, &[Condition], _, _) = match action {
            Action::Destroy(cluster) => (cluster, &[Up, Stopped, InOutage], Destroyed, "is already destroyed"),
            Action::Create(cluster) => (cluster, &[Destroyed], Up, "exists; `destroy` it first"),
            Action::Stop(cluster) => (cluster, &[Up, InOutage], Stopped, "is not running"),
            Action::Start(cluster) => (cluster, &[Stopped], Up, "is not stopped"),
            Action::Outage(cluster) => (cluster, &[Up], InOutage, "is not up"),
            Action::Restore(cluster) => (cluster, &[InOutage], Up, "has no outage"),
            Action::Partition(pair) | Action::Heal(pair) => {
                let mut pair = pair.clone();
                pair.sort();
                return match action {
                    Action::Heal(_) if !self.partitions.remove(&pair) => {
                        Err("these clusters are not partitioned".into())
                    }
                    Action::Partition(_) if !self.partitions.insert(pair) => {
                        Err("these clusters are already partitioned".into())
                    }
                    _ => Ok(()),
                };
            }
            _ => return Ok(()),
        };
        if !from.contains(self.conditions.get(cluster).unwrap_or(&Up)) {
            return Err(format!("at this point, cluster {cluster} {needs}"));
        }
        self.conditions.insert(cluster.clone(), to);
        Ok(())
    }

    fn note_needs(&mut self, step: &Step) {
        let needs = &mut self.needs;
        if let Some(cluster) = step.action.clusters().first() {
            needs.images.entry(cluster.to_string()).or_default().extend(step.images.iter().cloned());
        }
        needs.objects.extend(step.objects.iter().map(|object| object.0.clone()));
        match &step.action {
            Action::Patch(patch) => needs.objects.push(patch.object.0.clone()),
            Action::Helm(_) => drop(needs.programs.insert("helm")),
            Action::Judge(_) => needs.has_judge = true,
            _ => {}
        }
    }

    /// Follows what runs and what is read, for the warnings.
    fn note_use(&mut self, step: &Step, position: Position) {
        self.any_step_runs = true;
        for leaf in step.action.checks().into_iter().flat_map(Check::leaves) {
            if let Check::Seen { watch, .. } = leaf {
                self.unread_watches.shift_remove(watch);
            }
        }
        if position.calls > 0 {
            return;
        }
        match &step.action {
            Action::Watch(watch) => drop(self.unread_watches.insert(watch.name.clone(), step.body.place())),
            action => self.any_check_runs |= !action.checks().is_empty(),
        }
    }

    fn descend(&mut self, plan: &Plan, step: &Step, vars: &mut Vars, position: Position) -> Result<()> {
        match &step.action {
            Action::Save(crate::spec::Save { name, .. }) | Action::Kubeconfig(crate::spec::Kubeconfig { name, .. }) => {
                self.saved.insert(name.clone());
                vars.values.insert(name.clone(), "saved".into());
                vars.pending.insert(name.clone());
            }
            Action::Repeat(repeat) => {
                let conditional = position.conditional || step.conditional;
                // Two rounds show every mistake that does not depend on the counter's value.
                for round in 0..repeat.times.min(2) {
                    vars.values.extend(repeat.counter.clone().map(|counter| (counter, round.into())));
                    let before = self.steps;
                    for source in step.body.at("steps").elements() {
                        self.step(
                            plan,
                            &source,
                            vars,
                            Position { conditional, again: position.again || round > 0, ..position },
                        )?;
                    }
                    if round == 1 {
                        self.steps =
                            self.steps.saturating_add((self.steps - before).saturating_mul(repeat.times as usize - 2));
                    }
                }
                if self.steps > MAX_STEPS {
                    return Err(step.body.error(format!("this repeat passes the limit of {MAX_STEPS} steps")));
                }
            }
            Action::Helm(helm) if helm.repo.is_none() && !step.body.dir().join(&helm.chart).exists() => {
                return Err(step.body.error(format!("there is no chart at {}", helm.chart)));
            }
            _ => {}
        }
        let Some(mut call) = Call::of(step, plan, vars, "0a1b2c3d")? else { return Ok(()) };
        if position.calls >= MAX_CALL_DEPTH {
            return Err(step.body.error("components install each other in a circle"));
        }
        if let Action::Fleet(fleet) = &step.action
            && plan.clusters[&fleet.hub].is_none()
        {
            let count = u64::from(fleet.count.get());
            self.needs.memory_kib = self.needs.memory_kib.saturating_add(count.saturating_mul(call.cost.memory_kib));
            self.needs.descriptors = self.needs.descriptors.saturating_add(count.saturating_mul(call.cost.descriptors));
        }
        let inner = Position { calls: position.calls + 1, conditional: false, again: true };
        for source in call.steps.iter().chain(&call.cleanup) {
            self.step(plan, source, &mut call.vars, inner).map_err(|error| error.within(step.body.place()))?;
        }
        call.joined().map(drop)
    }
}

fn uses_stack(plan: &Plan, step: &Step) -> bool {
    matches!(step.action, Action::Install(_) | Action::Import(_) | Action::Detach(_) | Action::Fleet(_))
        || step.images.iter().any(|image| !plan.scenario.file.images.contains_key(image))
}

/// Where `text` stands under `source`, for a precise line; else `source` itself.
fn find(source: &Located, text: &str) -> Located {
    fn search(source: &Located, text: &str) -> Option<Located> {
        match source.value() {
            Value::String(value) => (value == text).then(|| source.clone()),
            Value::Array(_) => source.elements().iter().find_map(|element| search(element, text)),
            Value::Object(fields) => fields.keys().find_map(|key| search(&source.at(key), text)),
            _ => None,
        }
    }
    search(source, text).unwrap_or_else(|| source.clone())
}
