//! What `install`, `import`, `detach` and `fleet` stand for in the run's stacks.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::vars::Side;
use super::{Plan, Step, Vars};
use crate::error::{Result, unknown};
use crate::spec::stack::{Cost, Procedure};
use crate::spec::{Action, Check, Located};

#[derive(Clone)]
pub struct Call {
    pub steps: Vec<Located>,
    /// A stack's steps see its own params and the verb's, never the scenario's.
    pub vars: Vars,
    /// Steps that take a fleet out of an existing hub.
    pub cleanup: Vec<Located>,
    pub cost: Cost,
    joined: Option<Located>,
}

/// The steps that one cluster's stack gives to a call.
struct Part<'a> {
    cluster: &'a str,
    procedure: &'a Procedure,
    key: &'static str,
}

impl<'a> Part<'a> {
    fn of_verb(plan: &'a Plan, cluster: &'a str, verb: &str, key: &'static str) -> Result<Self, String> {
        Ok(Self { cluster, procedure: plan.stack_of(cluster).verb(verb)?, key })
    }

    fn steps(&self) -> Located {
        self.procedure.part(self.key)
    }

    /// What its steps see. `given` is what the verb tells them.
    fn vars(&self, step: &Step, plan: &Plan, caller: &Vars, given: &Map<String, Value>) -> Result<Vars> {
        let mut vars = Vars { images: caller.images.clone(), ..plan.stack_vars(self.cluster) };
        vars.values.extend(given.clone());
        // The action has the values, but not how they were typed.
        let with = caller.expander().expand_spelled(&step.body)?.at("with");
        for name in self.procedure.param_names().filter(|name| with.value.get(name).is_some()) {
            let source = step.body.at("with").at(name);
            if caller.is_pending(&source) {
                vars.pending.insert(name.clone());
            } else {
                self.procedure.check_allowed(name, &with.at(name)).map_err(|cause| source.error(cause))?;
            }
        }
        self.procedure.bind(&with, &mut vars).map_err(|cause| step.body.error(cause))?;
        Ok(vars)
    }
}

impl Call {
    /// `None` for a verb that the engine carries out itself.
    pub fn of(step: &Step, plan: &Plan, caller: &Vars, run_id: &str) -> Result<Option<Self>> {
        let part = |cluster, verb, key| Part::of_verb(plan, cluster, verb, key).map_err(|cause| step.body.error(cause));
        let (first, second, with, given) = match &step.action {
            Action::Install(install) => {
                let component = plan.stack_of(&install.cluster).component(&install.component);
                let procedure = component.map_err(|cause| step.body.at("component").error(cause))?;
                let only = Part { cluster: &install.cluster, procedure, key: "steps" };
                (only, None, &install.with, json!({"cluster": install.cluster}))
            }
            Action::Import(import) | Action::Detach(import) => {
                let verb = if matches!(step.action, Action::Import(_)) { "import" } else { "detach" };
                let given = json!({"hub": import.hub, "cluster": import.cluster, "as": import.name()});
                (part(&import.hub, verb, "hub")?, Some(part(&import.cluster, verb, "cluster")?), &import.with, given)
            }
            Action::Fleet(fleet) => {
                let shards = fleet.shards.map_or(1, u32::from).min(fleet.count.into());
                let given = json!({"hub": fleet.hub, "count": fleet.count, "shards": shards});
                (part(&fleet.hub, "fleet", "steps")?, None, &fleet.with, given)
            }
            _ => return Ok(None),
        };
        let known = || std::iter::once(&first).chain(&second).flat_map(|part| part.procedure.param_names());
        if let Some(key) = with.keys().find(|key| !known().any(|name| name == *key)) {
            return Err(step.body.at("with").at(key).error(unknown("param", key, known())));
        }
        let mut given = given.as_object().cloned().unwrap_or_default();
        given.extend([("offline".into(), plan.offline.into()), ("run".into(), run_id.into())]);
        let caller = caller.seen_from(&step.body);
        let mut vars = first.vars(step, plan, &caller, &given)?;
        let mut steps = first.steps().elements();
        if let Some(second) = second {
            let mut own = second.vars(step, plan, &caller, &given)?;
            own.fill_from(&vars);
            vars.fill_from(&own);
            vars.other_side =
                Some(Arc::new(Side { steps: second.steps(), vars: own, first_values: vars.values.clone() }));
            steps.extend(second.steps().elements());
        }
        Ok(Some(Self {
            steps,
            cleanup: first.procedure.part("cleanup").elements(),
            cost: first.procedure.cost(),
            joined: Some(first.procedure.part("joined")).filter(|joined| !joined.value().is_null()),
            vars,
        }))
    }

    /// What shows that an import has worked.
    pub fn joined(&self) -> Result<Option<Check>> {
        self.joined.as_ref().map(|joined| joined.decode(self.vars.expander().expand(joined)?)).transpose()
    }
}
