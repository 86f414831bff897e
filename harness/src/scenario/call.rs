//! What `install`, `import`, `detach` and `fleet` stand for in the run's stacks.

use serde_json::{Map, Value, json};

use super::stack::{Cost, Procedure};
use super::{Action, Check, Located, Plan, Step, Vars};
use crate::error::{Result, unknown};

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

impl Call {
    /// `None` for a verb that the engine carries out itself.
    pub fn of(step: &Step, plan: &Plan, caller: &Vars, run_id: &str) -> Result<Option<Self>> {
        let verb =
            |cluster: &str, verb: &str| plan.stack_of(cluster).verb(verb).map_err(|cause| step.body.error(cause));
        let (parts, with, given): (Vec<(&Procedure, &str)>, _, _) = match &step.action {
            Action::Install(install) => {
                let component = plan.stack_of(&install.cluster).component(&install.component);
                let component = component.map_err(|cause| step.body.at("component").error(cause))?;
                (vec![(component, "steps")], &install.with, json!({"cluster": install.cluster}))
            }
            Action::Import(import) | Action::Detach(import) => {
                let name = if matches!(step.action, Action::Import(_)) { "import" } else { "detach" };
                let parts = vec![(verb(&import.hub, name)?, "hub"), (verb(&import.cluster, name)?, "cluster")];
                (parts, &import.with, json!({"hub": import.hub, "cluster": import.cluster, "as": import.name()}))
            }
            Action::Fleet(fleet) => {
                let shards = fleet.shards.map_or(1, u32::from).min(fleet.count.into());
                let given = json!({"hub": fleet.hub, "count": fleet.count, "shards": shards});
                (vec![(verb(&fleet.hub, "fleet")?, "steps")], &fleet.with, given)
            }
            _ => return Ok(None),
        };
        let known = || parts.iter().flat_map(|(procedure, _)| procedure.param_names());
        if let Some(key) = with.keys().find(|key| !known().any(|name| name == *key)) {
            return Err(step.body.at("with").at(key).error(unknown("param", key, known())));
        }
        let mut values: Map<String, Value> = plan.stack_params.clone();
        values.extend([("offline".into(), plan.offline.into()), ("run".into(), run_id.into())]);
        values.extend(given.as_object().cloned().unwrap_or_default());
        let mut vars = Vars { values, allowed: plan.stack_allowed(), images: caller.images.clone(), ..Vars::default() };
        for (name, value) in with {
            let source = step.body.at("with").at(name);
            if caller.is_pending(&source) {
                vars.pending.insert(name.clone());
                continue;
            }
            for (procedure, _) in &parts {
                procedure.check_allowed(name, value).map_err(|cause| source.error(cause))?;
            }
        }
        for (procedure, _) in &parts {
            procedure.bind(with, &mut vars).map_err(|cause| step.body.error(cause))?;
        }
        let first = parts[0].0;
        Ok(Some(Self {
            steps: parts.iter().flat_map(|(procedure, key)| procedure.part(key).elements()).collect(),
            cleanup: first.part("cleanup").elements(),
            cost: first.cost(),
            joined: Some(first.part("joined")).filter(|joined| !joined.value().is_null()),
            vars,
        }))
    }

    /// What shows that an import has worked.
    pub fn joined(&self) -> Result<Option<Check>> {
        self.joined.as_ref().map(|joined| joined.decode(self.vars.expander().expand(joined)?)).transpose()
    }
}
