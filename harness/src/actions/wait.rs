//! The verbs that look at one check: `eventually`, `holds`, `never` and `watch`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Action, Changes, Effects, Output, PrepareContext, Role, Skip, WatchName};
use crate::error::{Error, Result};
use crate::host::lock;
use crate::observe::{Monitor, Recovery};
use crate::params::{Expander, Validator};
use crate::runtime::StepContext;
use crate::spec::{Check, Located, Span, limit};
use crate::verdict::{self, CheckState, Claim, Tracking};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Eventually {
    #[schemars(flatten)]
    check: Check,
    #[serde(default = "limit::<60>")]
    #[schemars(!default)]
    within: Span,
}

#[async_trait]
impl Action for Eventually {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        check_beside("within", body, expander)
    }

    fn subject(&self) -> String {
        self.check.to_string()
    }

    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        validator.check(&mut self.check)
    }

    fn prepare(&mut self, context: &mut PrepareContext) -> Result<()> {
        self.within = context.time_limit("within", self.within);
        Ok(())
    }

    fn effects(&self) -> Effects {
        Effects::new(Role::Check, Changes::Nothing, Skip::Allowed).checking([&self.check])
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let mut monitor = step.monitor(std::slice::from_ref(&self.check), Recovery::Relist)?;
        let outcome = step.wait(&mut monitor, verdict::Eventually::new(self.within), explain_only_check).await?;
        // Only now, because most waits begin with an empty selection and end with the object.
        step.track_near_misses(&mut monitor, Tracking::Nothing).await?;
        conclude(step, &monitor, outcome, Claim::AtEnd)
    }
}

pub type Holds = Stays<true>;
pub type Never = Stays<false>;

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Stays<const EXPECTED: bool>(Throughout);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Throughout {
    #[schemars(flatten)]
    check: Check,
    #[serde(rename = "for")]
    span: Span,
}

#[async_trait]
impl<const EXPECTED: bool> Action for Stays<EXPECTED> {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        check_beside("for", body, expander)
    }

    fn subject(&self) -> String {
        self.0.check.to_string()
    }

    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        validator.check(&mut self.0.check)
    }

    fn effects(&self) -> Effects {
        Effects::new(Role::Check, Changes::Nothing, Skip::Allowed).checking([&self.0.check])
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let mut monitor = step.monitor(std::slice::from_ref(&self.0.check), Recovery::Relist)?;
        step.track_near_misses(&mut monitor, Tracking::All).await?;
        let outcome =
            step.wait(&mut monitor, verdict::Throughout::new(self.0.span, EXPECTED), explain_only_check).await?;
        conclude(step, &monitor, outcome, Claim::Throughout)
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Watch {
    #[schemars(flatten)]
    check: Check,
    #[serde(rename = "as")]
    name: String,
}

#[async_trait]
impl Action for Watch {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        check_beside("as", body, expander)
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        validator.check(&mut self.check)
    }

    fn effects(&self) -> Effects {
        let reason = "nothing watches through a restore; put the checkpoint before the `watch`";
        let skip = Skip::NotByCheckpoint { restart: true, reason };
        Effects {
            watch: Some(WatchName { name: self.name.clone(), must_be_read: !self.check.is_as_written() }),
            ..Effects::new(Role::Support, Changes::RunState, skip).checking([&self.check])
        }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let mut monitor = step.monitor(std::slice::from_ref(&self.check), Recovery::Resume)?;
        step.track_near_misses(&mut monitor, Tracking::All).await?;
        step.start_watch(&self.name, monitor, self.check.is_as_written()).await?;
        Ok(Output::default())
    }
}

/// A check that did not become true in time.
pub struct UnmetCheck {
    pub error: Error,
    /// How the check stood at the end.
    pub last_state: String,
}

/// Waits for a check that is not a step of its own, such as a stack's `joined`. Returns `None` once it is true.
pub async fn wait_for(step: &StepContext<'_>, check: Check, within: Span) -> Result<Option<UnmetCheck>> {
    let mut monitor = step.monitor(&[check], Recovery::Relist)?;
    let outcome = step.wait(&mut monitor, verdict::Eventually::new(within), explain_only_check).await?;
    Ok(outcome.err().map(|error| UnmetCheck { error, last_state: explain_only_check(&lock(&monitor.check_state)) }))
}

/// The keys of the check stand beside the verb's `own_key`. serde's `flatten` would lose both unknown keys and lines,
/// so they are moved under a key of their own.
fn check_beside(own_key: &str, body: &Located, expander: &mut Expander) -> Result<Value> {
    let mut check = match expander.body(body, None)? {
        Value::Object(fields) if body.value().is_object() => fields,
        other => return Ok(other),
    };
    let mut fields = Map::new();
    if let Some(own) = check.shift_remove(own_key) {
        fields.insert(own_key.into(), own);
    }
    for key in check.keys() {
        if ["within", "for", "as"].contains(&key.as_str()) || strsim::damerau_levenshtein(key, own_key) == 1 {
            return Err(body.at(key).error(format!("unknown key `{key}`; did you mean `{own_key}`?")));
        }
    }
    fields.shift_insert(0, "check".into(), check.into());
    Ok(fields.into())
}

/// A check that is false because of a typo shows no bug, and one that is true because of a typo proves nothing.
fn conclude(step: &StepContext, monitor: &Monitor, outcome: Result<()>, claim: Claim) -> Result<Output> {
    if let Err(Error::Failed(failure)) = &outcome
        && step.is_in_scenario()
        && let Some(typo) = step.observer().typo_in(&monitor.check_state, step.symptom_claim())
    {
        return Err(Error::inconclusive(format!("{failure}\n{typo}")));
    }
    outcome?;
    step.fail_on_likely_mistakes(monitor, |check_state, seen_objects| {
        check_state.likely_mistakes(0, seen_objects, claim)
    })?;
    Ok(Output::default())
}

fn explain_only_check(check_state: &CheckState) -> String {
    check_state.explain(0)
}
