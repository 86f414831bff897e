//! The verbs that evaluate one check. `eventually` waits until it is true, `holds` and `never` assert its value for a
//! period, and `watch` counts in the background how often it turns true.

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
use crate::verdict::{self, CheckState, Claim, NearMissTracking};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Eventually")]
pub struct EventuallyAction {
    #[schemars(flatten)]
    check: Check,
    /// How long to wait for the check. By default 60s.
    #[serde(default = "limit::<60>")]
    #[schemars(!default)]
    within: Span,
}

#[async_trait]
impl Action for EventuallyAction {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        expand_with_nested_check(&["within"], body, expander)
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
        let outcome = step.wait(&mut monitor, verdict::EventuallyWindow::new(self.within), explain_only_check).await?;
        if outcome.is_ok() {
            step.note_if_late(lock(&monitor.check_state).now(), self.within);
        }
        // Near misses are looked up only after the wait, because most waits start before their object exists.
        step.track_near_misses(&mut monitor, NearMissTracking::Nothing).await?;
        conclude(step, &monitor, outcome, Claim::AtEnd)
    }
}

pub type Holds = Stays<true>;
pub type Never = Stays<false>;

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Stays<const EXPECTED: bool>(CheckForPeriod);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Throughout")]
struct CheckForPeriod {
    #[schemars(flatten)]
    check: Check,
    /// How long the check is observed.
    #[serde(rename = "for")]
    span: Span,
}

#[async_trait]
impl<const EXPECTED: bool> Action for Stays<EXPECTED> {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        expand_with_nested_check(&["for"], body, expander)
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
        step.track_near_misses(&mut monitor, NearMissTracking::All).await?;
        let outcome =
            step.wait(&mut monitor, verdict::ThroughoutWindow::new(self.0.span, EXPECTED), explain_only_check).await?;
        conclude(step, &monitor, outcome, Claim::Throughout)
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Watch")]
pub struct WatchAction {
    #[schemars(flatten)]
    check: Check,
    /// The name under which a `seen` check reads the count.
    #[serde(rename = "as")]
    name: String,
}

#[async_trait]
impl Action for WatchAction {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        expand_with_nested_check(&["as"], body, expander)
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        validator.check(&mut self.check)
    }

    fn effects(&self) -> Effects {
        let reason = "a restored run would not have this watch's count; put the checkpoint before the `watch`";
        let skip = Skip::NotByCheckpoint { restart: true, reason };
        Effects {
            watch: Some(WatchName { name: self.name.clone(), must_be_read: !self.check.is_as_written() }),
            ..Effects::new(Role::Support, Changes::RunState, skip).checking([&self.check])
        }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let mut monitor = step.monitor(std::slice::from_ref(&self.check), Recovery::Resume)?;
        step.track_near_misses(&mut monitor, NearMissTracking::All).await?;
        let output = describe_polling(&monitor);
        step.start_watch(&self.name, monitor, self.check.is_as_written()).await?;
        Ok(output)
    }
}

/// A check that did not become true in time.
pub struct UnmetCheck {
    pub error: Error,
    /// The state of the check when the time ran out.
    pub last_state: String,
}

/// Waits for a check that is not a step of its own, such as a stack's `joined`. Returns `None` once it is true.
pub async fn wait_for(step: &StepContext<'_>, check: Check, within: Span) -> Result<Option<UnmetCheck>> {
    let mut monitor = step.monitor(&[check], Recovery::Relist)?;
    let outcome = step.wait(&mut monitor, verdict::EventuallyWindow::new(within), explain_only_check).await?;
    Ok(outcome.err().map(|error| UnmetCheck { error, last_state: explain_only_check(&lock(&monitor.check_state)) }))
}

/// In a file, the check's keys are next to the verb's `own_keys`. This moves them under `check`, because serde's
/// `flatten` would neither report unknown keys nor keep line numbers.
pub(super) fn expand_with_nested_check(own_keys: &[&str], body: &Located, expander: &mut Expander) -> Result<Value> {
    let mut check = match expander.body(body, None)? {
        Value::Object(fields) if body.value().is_object() => fields,
        other => return Ok(other),
    };
    let mut fields = Map::new();
    fields.extend(own_keys.iter().filter_map(|key| check.shift_remove_entry(*key)));
    for key in check.keys() {
        let misspelt = own_keys.iter().find(|own_key| strsim::damerau_levenshtein(key, own_key) == 1);
        let of_other_verb = own_keys.first().filter(|_| ["within", "for", "as"].contains(&key.as_str()));
        if let Some(own_key) = misspelt.or(of_other_verb) {
            return Err(body.at(key).error(format!("unknown key `{key}`; did you mean `{own_key}`?")));
        }
    }
    fields.shift_insert(0, "check".into(), check.into());
    Ok(fields.into())
}

/// A check that is false because of a typo shows no bug, and one that is true because of a typo proves nothing.
pub(super) fn conclude(step: &StepContext, monitor: &Monitor, outcome: Result<()>, claim: Claim) -> Result<Output> {
    if let Err(Error::Failed(failure)) = &outcome
        && step.is_in_scenario()
        && let Some(typo) = step.observer().typo_in(&monitor.check_state, step.symptom_claim())
    {
        return Err(Error::inconclusive(format!("{failure}\n{typo}")));
    }
    outcome?;
    step.fail_on_likely_mistakes(monitor, |state, seen| state.likely_mistakes(0, seen, claim))?;
    Ok(describe_polling(monitor))
}

fn describe_polling(monitor: &Monitor) -> Output {
    lock(&monitor.check_state).describe_polling().join("\n").into()
}

pub(super) fn explain_only_check(state: &CheckState) -> String {
    state.explain(0)
}
