//! `save` evaluates a CEL expression, and saves the result as a param. It may first wait for an object or a reading.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::wait::{conclude, expand_with_nested_check, explain_only_check};
use super::writes::unless_typo;
use super::{Action, Changes, Effects, Output, PrepareContext, Role, Skip, Waits};
use crate::error::{Error, Result};
use crate::events::is_secret_name;
use crate::expr::Expr;
use crate::host::lock;
use crate::json::key;
use crate::observe::{FilteredWatch, Recovery};
use crate::params::{Expander, Validator};
use crate::runtime::StepContext;
use crate::spec::{Check, ClusterQuery, Count, Located, PartialObject, Probe, Span, limit};
use crate::verdict::{Change, Claim, EventuallyWindow};

const UNSUPPORTED: &str = "`save` reads from one `object`, `exec`, `http`, `metric`, `usage` or `requests`, and takes no \
                           `count` or `recent` for an object";

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Save {
    /// The name of the param that gets the value.
    #[serde(rename = "as")]
    name: String,
    #[schemars(flatten)]
    check: Option<Check>,
    /// A CEL expression that returns the value to save. It reads the same variable as the check's `where`, or only
    /// `params` if there is no check.
    value: Expr,
    /// Saves a list with the value of each object that matches now, which may be empty.
    #[serde(default)]
    list: bool,
    /// How long to wait for the value. By default 60s.
    #[serde(default = "limit::<60>")]
    #[schemars(!default)]
    within: Span,
}

#[async_trait]
impl Action for Save {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        let mut fields = expand_with_nested_check(&["within", "as", "value", "list"], body, expander)?;
        if fields["check"] == json!({}) {
            fields["check"] = Value::Null;
        }
        Ok(fields)
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        if self.list && self.check.as_ref().is_none_or(|check| check.probe().is_some()) {
            return Err(validator.error("`list` goes with `object`"));
        }
        let Some(check) = &mut self.check else { return validator.value_of_params(&mut self.value) };
        validator.check(check)?;
        if let Check::On { form, .. } = check
            && let ClusterQuery::Polled(query) = &mut **form
        {
            query.is_secret = is_secret_name(&self.name);
        }
        match check.query() {
            Some((_, ClusterQuery::Objects { count: Count::SOME, recent: None, .. })) => {
                validator.value(&mut self.value)
            }
            Some((_, ClusterQuery::Polled(query))) => {
                self.value = self.value.clone().over(query.probe.variable());
                validator.value_over(&mut self.value, &query.probe.shape())
            }
            _ => Err(validator.error(UNSUPPORTED)),
        }
    }

    fn prepare(&mut self, context: &mut PrepareContext) -> Result<()> {
        self.within = context.time_limit("within", self.within);
        Ok(())
    }

    fn effects(&self) -> Effects {
        let effects =
            |role| Effects { saves: Some(self.name.clone()), ..Effects::new(role, Changes::RunState, Skip::Allowed) };
        let Some(check) = &self.check else { return effects(Role::Support) };
        let reads_a_pod =
            |(_, query): (_, &ClusterQuery)| query.partial().is_none_or(|partial| partial.kind() == "Pod");
        let is_lost_with_pods = check.query().is_some_and(reads_a_pod);
        let effects = Effects { is_lost_with_pods, waits: Waits::Yes, ..effects(Role::Operation) };
        if check.probe().is_some() { effects.checking([check]) } else { effects.on(check.clusters()) }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let Some(check) = &self.check else { return self.compute(step) };
        let began = Instant::now();
        let output = match check.query() {
            Some((cluster, ClusterQuery::Objects { partial, filter, .. })) => {
                Output::saving(&self.name, self.read_object(step, cluster, partial, filter.as_ref()).await?)
            }
            Some((cluster, ClusterQuery::Polled(query))) => self.read_poll(step, check, cluster, &query.probe).await?,
            _ => return Err(Error::input(UNSUPPORTED)),
        };
        step.note_if_late(began.elapsed(), self.within);
        Ok(output)
    }
}

impl Save {
    fn compute(&self, step: &StepContext) -> Result<Output> {
        let value = self.value.as_value_of_params().map_err(Error::input)?.value(&Value::Null).map_err(Error::input)?;
        let missing = || Error::input(format!("`{}` reads a part of a param that does not exist", self.value.text));
        let value = value.ok_or_else(missing)?;
        step.events().redactor.learn(&json!({&self.name: value}));
        Ok(Output::saving(&self.name, value))
    }

    async fn read_poll(&self, step: &StepContext<'_>, check: &Check, cluster: &str, probe: &Probe) -> Result<Output> {
        let mut monitor = step.monitor(std::slice::from_ref(check), Recovery::Relist)?;
        let outcome = step.wait(&mut monitor, EventuallyWindow::new(self.within), explain_only_check).await?;
        let Output { message, .. } = conclude(step, &monitor, outcome, Claim::AtEnd)?;
        let program = step.cluster_observer(cluster)?.with_clock(&self.value).as_value(&probe.shape());
        let (program, mut values) = (program.map_err(Error::input)?, Vec::new());
        for reading in lock(&monitor.check_state).matching_readings() {
            values.extend(program.value(reading).map_err(Error::input)?);
        }
        values.dedup();
        let value = match <[Value; 1]>::try_from(values) {
            Ok([value]) => value,
            Err(none) if none.is_empty() => {
                return Err(Error::inconclusive(format!("`{}` reads a field that is not there", self.value.text)));
            }
            Err(_) => {
                return Err(Error::input("several pods match and give different values; select one, or add `where`"));
            }
        };
        step.events().redactor.learn(&json!({&self.name: value}));
        Ok(Output { message, ..Output::saving(&self.name, value) })
    }

    async fn read_object(
        &self,
        step: &StepContext<'_>,
        cluster: &str,
        partial: &PartialObject,
        filter: Option<&Expr>,
    ) -> Result<Value> {
        let observer = step.cluster_observer(cluster)?;
        let watch = FilteredWatch::new(&observer, partial, filter, Some(&self.value));
        let why_no_value = Mutex::new(Error::inconclusive("no answer yet"));
        let waiting =
            step.reporting(self.wait_for_value(step, watch, &why_no_value), || lock(&why_no_value).to_string());
        let Ok(found) = timeout(self.within.0, waiting).await else {
            let error = lock(&why_no_value).clone().within(format!("no value within {}", self.within));
            return Err(unless_typo(error, &observer, partial).await);
        };
        let value = found?;
        if self.list && value == json!([]) && self.looks_for_typos(step) {
            let doubt = unless_typo(Error::failed("the list is empty"), &observer, partial).await;
            if !matches!(doubt, Error::Failed(_)) {
                return Err(doubt.followed_by("; if that is right, add `asWritten: true`"));
            }
        }
        Ok(value)
    }

    fn looks_for_typos(&self, step: &StepContext) -> bool {
        step.is_in_scenario() && !matches!(self.check, Some(Check::On { as_written: true, .. }))
    }

    fn list_values(&self, step: &StepContext, watch: &FilteredWatch, mut objects: Vec<Arc<Value>>) -> Result<Value> {
        objects.sort_by_key(|object| key(object));
        let mut values = Vec::new();
        for object in &objects {
            learn_if_secret(step, object);
            match (watch.filter.value(object)?, watch.filter.typo(object).filter(|_| self.looks_for_typos(step))) {
                (Some(value), _) => values.push(value),
                (None, Some(typo)) => return Err(Error::inconclusive(format!("{}: {typo}", key(object)))),
                (None, None) if watch.filter.matches(object)? => {
                    let cause = format!("`{}` reads a field that is not there", self.value.text);
                    return Err(Error::inconclusive(format!("{}: {cause}", key(object))));
                }
                (None, None) => {}
            }
        }
        Ok(values.into())
    }

    /// Waits for a matching object that has the value. It keeps `why_no_value` current, for the error after a timeout.
    async fn wait_for_value(
        &self,
        step: &StepContext<'_>,
        mut watch: FilteredWatch,
        why_no_value: &Mutex<Error>,
    ) -> Result<Value> {
        loop {
            let objects = match watch.next().await? {
                Change::Listed(objects) if self.list => return self.list_values(step, &watch, objects),
                Change::Listed(objects) => {
                    *lock(why_no_value) = Error::failed("no object is selected");
                    objects
                }
                Change::Changed(object) => vec![object],
                Change::Unknown(reason) => {
                    *lock(why_no_value) = Error::inconclusive(reason.cause());
                    step.let_other_branches_act();
                    continue;
                }
                _ => continue,
            };
            let mut values = Vec::new();
            for object in objects {
                learn_if_secret(step, &object);
                values.extend(watch.filter.value(&object)?);
                let missing = || format!("`{}` reads a field that is not there", self.value.text);
                let cause =
                    format!("{}: {}", key(&object), watch.filter.mismatch_reason(&object).unwrap_or_else(missing));
                *lock(why_no_value) = match watch.filter.typo(&object) {
                    Some(typo) => Error::inconclusive(format!("{cause}\n{typo}")),
                    None => Error::failed(cause),
                };
            }
            values.dedup();
            match values.len() {
                0 => step.let_other_branches_act(),
                1 => return Ok(values.remove(0)),
                _ => {
                    return Err(Error::input(
                        "several objects match and give different values; select one, or add `where`",
                    ));
                }
            }
        }
    }
}

/// On an existing cluster, the redactor knows only the Secrets that the run has come across.
fn learn_if_secret(step: &StepContext, object: &Value) {
    if object["kind"] == "Secret" {
        step.events().redactor.learn(object);
    }
}
