//! `parallel`.

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Action, Verb};
use crate::error::Result;
use crate::plan::{Branch, Expander, Leaves, Planning};
use crate::runner::{BranchStart, Scope, Turn};
use crate::spec::{Located, WrittenStep};

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Parallel(#[schemars(with = "Vec<Vec<WrittenStep>>")] Vec<Vec<IgnoredAny>>);

impl Verb for Parallel {
    /// The steps are expanded in their own turn.
    fn expand(body: &Located, _: &mut Expander) -> Result<Value> {
        let usage = "`parallel` takes two or more lists of steps, as in [[STEP, STEP], [STEP]]";
        if body.elements().len() < 2 {
            return Err(body.error(usage));
        }
        match body.elements().iter().find(|branch| branch.elements().is_empty()) {
            Some(branch) => Err(branch.error(format!("this branch is not a list with a step in it: {usage}"))),
            None => Ok(body.value().clone()),
        }
    }

    fn clusters(&self) -> Vec<&str> {
        Vec::new()
    }

    fn subject(&self) -> String {
        format!("in {} branches", self.0.len())
    }

    fn leaves(&self) -> Leaves {
        Leaves::Nothing
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        Ok(Box::new(Branches(planning.branches(&planning.body.elements())?)))
    }
}

pub struct Branches(pub(super) Vec<Branch>);

#[async_trait]
impl Action for Branches {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let mut running = FuturesUnordered::new();
        let starts = BranchStart::for_branches(self.0.len(), turn.scope().branch.clone());
        for ((number, branch), start) in (1..).zip(&self.0).zip(starts) {
            running.push(play(number, branch, turn.scope().fork(start), turn));
        }
        let error = loop {
            match running.next().await {
                Some(Ok(())) => {}
                Some(Err(error)) => break error,
                None => return Ok(String::new()),
            }
        };
        // The others may be waiting for something that will never come.
        turn.cut_short(running.count()).await;
        Err(error)
    }

    async fn resume(&self, turn: &Turn) -> Result<()> {
        self.run(turn).await.map(drop)
    }
}

/// In a `scope` of its own, so that it never reads a value that another branch has replaced meanwhile.
async fn play(number: usize, branch: &Branch, scope: Scope, turn: &Turn<'_>) -> Result<()> {
    let played = turn.play_in(&scope, &branch.steps).await;
    if let (Ok(()), Some(start)) = (&played, &scope.branch) {
        start.mark_ready();
    }
    for name in &branch.saves {
        if let Some(value) = scope.saved(name) {
            turn.save(name, value);
        }
    }
    played.map_err(|error| error.within(format!("branch {number}")))
}
