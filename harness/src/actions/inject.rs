//! `inject` adds a rule to a cluster's proxy, which then fails, delays or holds a client's requests. `lift` removes the
//! rule.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, ClusterChange, Effects, Output, PrepareContext, Skip, WatchName};
use crate::error::{Error, Result};
use crate::params::Validator;
use crate::runtime::StepContext;
use crate::spec::{Capability, Rule, check_name};

#[async_trait]
impl Action for Rule {
    fn subject(&self) -> String {
        format!("{} on {}", self.id, self.cluster)
    }

    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        self.check().map_err(|cause| validator.error(cause))
    }

    fn prepare(&mut self, context: &mut PrepareContext) -> Result<()> {
        check_name(&self.id, "rule", &context.body.at("as"))?;
        Ok(())
    }

    fn effects(&self) -> Effects {
        let reason = "a restored run would not have the rule's firings; put the checkpoint before it";
        Effects {
            skip: Skip::NotByCheckpoint { restart: true, reason },
            capability: Some(Capability::Proxy),
            watch: Some(WatchName { name: self.id.clone(), must_be_read: false }),
            ..Effects::fault(vec![ClusterChange::Inject(self.clone().into())]).on([&self.cluster])
        }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        if !step.is_restarted() {
            // The planner cannot rule this out if a `when` reads a saved value.
            if step.env().active_faults().has(self.clone()) {
                return Err(Error::input(format!("a rule `{}` is active already", self.id)));
            }
            step.env().inject(&self.clone().into()).await?;
        }
        step.follow_rule(self);
        Ok(Output::default())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct LiftRule(String);

#[async_trait]
impl Action for LiftRule {
    fn subject(&self) -> String {
        self.0.clone()
    }

    fn effects(&self) -> Effects {
        Effects::fault(vec![ClusterChange::LiftRule(self.0.clone())])
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let rule = step.env().active_faults().rule(&self.0).map_err(Error::input)?;
        step.env().lift(&rule.into()).await?;
        Ok(Output::from(match step.conclude_rules(|rule| rule.id == self.0).await? {
            1 => "it fired once".into(),
            count => format!("it fired {count} times"),
        }))
    }
}
