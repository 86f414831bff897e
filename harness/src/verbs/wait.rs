//! The verbs that look at one check: `eventually`, `holds`, `never` and `watch`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Action, Verb};
use crate::error::{Error, Result};
use crate::observe::{Monitor, Recovery};
use crate::plan::{Expander, Leaves, Planning, Vet};
use crate::runner::Turn;
use crate::spec::{Check, Located, Span, limit};
use crate::verdict::{self, Board, Claim, Tracking};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Eventually {
    #[schemars(flatten)]
    check: Check,
    #[serde(default = "limit::<60>")]
    #[schemars(!default)]
    within: Span,
}

impl Verb for Eventually {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        check_beside("within", body, expander)
    }

    fn clusters(&self) -> Vec<&str> {
        self.check.clusters()
    }

    fn subject(&self) -> String {
        self.check.to_string()
    }

    fn checks(&self) -> Vec<&Check> {
        vec![&self.check]
    }

    fn vet(&mut self, vet: &mut Vet) -> Result<(), String> {
        vet.check(&mut self.check)
    }

    fn plan(mut self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        self.within = planning.limit("within", self.within);
        planning.decides();
        Ok(self)
    }
}

#[async_trait]
impl Action for Eventually {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let mut monitor = turn.monitor(std::slice::from_ref(&self.check), Recovery::Relist)?;
        let outcome = turn.look(&mut monitor, verdict::Eventually::new(self.within), explain_only_check).await?;
        // Only now, because most waits begin with an empty selection and end with the object.
        turn.track_near_misses(&mut monitor, Tracking::Nothing).await?;
        conclude(turn, &monitor, outcome, Claim::AtEnd)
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

impl<const EXPECTED: bool> Verb for Stays<EXPECTED> {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        check_beside("for", body, expander)
    }

    fn clusters(&self) -> Vec<&str> {
        self.0.check.clusters()
    }

    fn subject(&self) -> String {
        self.0.check.to_string()
    }

    fn checks(&self) -> Vec<&Check> {
        vec![&self.0.check]
    }

    fn vet(&mut self, vet: &mut Vet) -> Result<(), String> {
        vet.check(&mut self.0.check)
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        planning.decides();
        Ok(self)
    }
}

#[async_trait]
impl<const EXPECTED: bool> Action for Stays<EXPECTED> {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let mut monitor = turn.monitor(std::slice::from_ref(&self.0.check), Recovery::Relist)?;
        turn.track_near_misses(&mut monitor, Tracking::All).await?;
        let outcome =
            turn.look(&mut monitor, verdict::Throughout::new(self.0.span, EXPECTED), explain_only_check).await?;
        conclude(turn, &monitor, outcome, Claim::Throughout)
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

impl Verb for Watch {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        check_beside("as", body, expander)
    }

    fn clusters(&self) -> Vec<&str> {
        self.check.clusters()
    }

    fn subject(&self) -> String {
        self.name.clone()
    }

    fn checks(&self) -> Vec<&Check> {
        vec![&self.check]
    }

    fn vet(&mut self, vet: &mut Vet) -> Result<(), String> {
        vet.check(&mut self.check)
    }

    fn leaves(&self) -> Leaves {
        Leaves::Knowledge
    }

    fn makes_a_claim(&self) -> bool {
        false
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        planning.starts_watch(&self.name, !self.check.is_as_written())?;
        planning.bars_checkpoints("nothing watches through a restore; put the checkpoint before the `watch`");
        Ok(self)
    }
}

#[async_trait]
impl Action for Watch {
    async fn run(&self, turn: &Turn) -> Result<String> {
        self.start(turn, None).await?;
        Ok(String::new())
    }

    async fn resume(&self, turn: &Turn) -> Result<()> {
        self.start(turn, Some(turn.earlier_count_of(&self.name))).await
    }
}

impl Watch {
    async fn start(&self, turn: &Turn<'_>, earlier_count: Option<usize>) -> Result<()> {
        let mut monitor = turn.monitor(std::slice::from_ref(&self.check), Recovery::Resume)?;
        turn.track_near_misses(&mut monitor, Tracking::All).await?;
        let origin = turn.origin().filter(|_| !self.check.is_as_written());
        turn.background()
            .spawn(turn.observer().watch(&self.name, turn.author(), monitor, origin, earlier_count).await?);
        Ok(())
    }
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
fn conclude(turn: &Turn, monitor: &Monitor, outcome: Result<()>, claim: Claim) -> Result<String> {
    if let Err(Error::Failed(failure)) = &outcome
        && turn.is_in_scenario()
        && let Some(typo) = turn.observer().typo_in(&monitor.board, turn.symptom_claim())
    {
        return Err(Error::Inconclusive(format!("{failure}\n{typo}")));
    }
    outcome?;
    turn.suspect(monitor, |board, census| board.suspicions(0, census, claim))?;
    Ok(String::new())
}

pub fn explain_only_check(board: &Board) -> String {
    board.explain(0)
}
