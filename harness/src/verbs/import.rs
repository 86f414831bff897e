//! `import` and `detach`.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::install::StackSteps;
use super::wait::explain_only_check;
use super::{Action, Verb};
use crate::error::{Error, Result};
use crate::host::lock;
use crate::observe::{Monitor, Recovery};
use crate::pace::Limit;
use crate::plan::{Call, Known, Late, Part, Planning, Step, Vet};
use crate::runner::{Scope, Turn};
use crate::spec::{Check, Span};
use crate::verdict::Eventually;

const JOIN_TIMEOUT: Limit = Limit::seconds(180);
/// With `tryFor`, how long one application gets before the next.
const JOIN_ATTEMPT: Duration = Duration::from_secs(8);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Import {
    hub: String,
    cluster: String,
    /// The name on the hub. By default, the cluster's.
    #[serde(rename = "as")]
    alias: Option<String>,
    #[serde(default)]
    #[expect(dead_code, reason = "read from the source, which has its spellings")]
    with: Map<String, Value>,
    /// Applies again until joined or out of time, and goes on either way.
    try_for: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Detach(Import);

impl Import {
    fn name(&self) -> &str {
        self.alias.as_deref().unwrap_or(&self.cluster)
    }

    /// Each side's steps come from that side's stack.
    fn call(&self, verb: &str, planning: &mut Planning) -> Result<Call> {
        let basis = planning.basis();
        let mut parts = Vec::new();
        for (cluster, key) in [(&self.hub, "hub"), (&self.cluster, "cluster")] {
            let procedure = basis.stacks.of(cluster).verb(verb).map_err(|cause| planning.body.error(cause))?;
            parts.push(Part { cluster, procedure, key });
        }
        planning.call(&parts, &json!({"hub": self.hub, "cluster": self.cluster, "as": self.name()}))
    }
}

impl Verb for Import {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster, &self.hub]
    }

    fn subject(&self) -> String {
        format!("{} on {}", self.name(), self.hub)
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        let call = self.call("import", planning)?;
        let basis = planning.basis();
        let procedure = basis.stacks.of(&self.hub).verb("import").ok();
        let Some(joined) = procedure.and_then(|procedure| call.afterwards(procedure.part("joined"))) else {
            return Ok(Box::new(StackSteps(call.steps)));
        };
        joined.read::<Check>(&Known::default())?;
        planning.depends_on(&joined.inputs());
        Ok(Box::new(Joining { steps: call.steps, joined, try_for: self.try_for }))
    }
}

impl Verb for Detach {
    fn clusters(&self) -> Vec<&str> {
        self.0.clusters()
    }

    fn subject(&self) -> String {
        self.0.subject()
    }

    fn vet(&mut self, _: &mut Vet) -> Result<(), String> {
        if self.0.try_for.is_some() {
            return Err("`tryFor` goes with `import` only".into());
        }
        Ok(())
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        Ok(Box::new(StackSteps(self.0.call("detach", planning)?.steps)))
    }
}

pub struct Joining {
    pub(super) steps: Vec<Step>,
    /// The check that shows that it has worked.
    joined: Late,
    try_for: Option<Span>,
}

#[async_trait]
impl Action for Joining {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let scope = Scope::default();
        if let Some(try_for) = self.try_for {
            return self.keep_trying(turn, &scope, try_for).await;
        }
        turn.play_in(&scope, &self.steps).await?;
        let mut monitor = self.monitor(turn, &scope)?;
        match turn.look(&mut monitor, Eventually::new(Span(JOIN_TIMEOUT.get())), explain_only_check).await? {
            Ok(()) => Ok(String::new()),
            Err(seen) => Err(seen.within("not joined")),
        }
    }

    async fn resume(&self, turn: &Turn) -> Result<()> {
        turn.play_in(&Scope::default(), &self.steps).await
    }
}

impl Joining {
    fn monitor(&self, turn: &Turn, scope: &Scope) -> Result<Monitor> {
        turn.observer().monitor(&[self.joined.read(&turn.known_in(scope))?], &scope.names, Recovery::Relist)
    }

    async fn keep_trying(&self, turn: &Turn<'_>, scope: &Scope, try_for: Span) -> Result<String> {
        let deadline = Instant::now() + try_for.0;
        let mut was_ever_applied = false;
        loop {
            // One application may be refused, by a namespace that is terminating for example; not all of them.
            let refusal = match turn.play_in(scope, &self.steps).await {
                Ok(()) => None,
                Err(refusal @ (Error::Failed(_) | Error::Inconclusive(_))) => Some(refusal),
                Err(error) => return Err(error),
            };
            was_ever_applied |= refusal.is_none();
            let mut monitor = self.monitor(turn, scope)?;
            let attempt = Span(JOIN_ATTEMPT.min(deadline.saturating_duration_since(Instant::now())));
            let is_joined = turn.look(&mut monitor, Eventually::new(attempt), explain_only_check).await?.is_ok();
            if is_joined && refusal.is_none() {
                return Ok("joined".into());
            }
            if Instant::now() >= deadline {
                return match refusal {
                    Some(refusal) if !was_ever_applied => Err(refusal),
                    _ => Ok(format!("not joined after {try_for}\n{}", explain_only_check(&lock(&monitor.board)))),
                };
            }
        }
    }
}
