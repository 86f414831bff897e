//! `import`: a stack's steps, and then the wait for its `joined`.

use std::time::{Duration, Instant};

use super::World;
use super::script::Script;
use crate::error::{Error, Result};
use crate::host::lock;
use crate::plan::Call;
use crate::spec::{Check, Import, Span};
use crate::verdict::Eventually;

const JOIN_TIMEOUT: Span = Span(Duration::from_secs(180));
/// With `tryFor`, how long one application gets before the next.
const JOIN_ATTEMPT: Duration = Duration::from_secs(8);

impl World {
    pub(super) async fn import(&self, import: &Import, mut call: Call) -> Result<String> {
        let script = Script::of_stack(&call.steps);
        let Some(try_for) = import.try_for else {
            self.inner_steps(&call.steps, &script, &mut call.vars).await?;
            let joining = self.require(&joined(&call)?, Eventually::new(JOIN_TIMEOUT), &script).await;
            return joining.map(|()| String::new()).map_err(|error| error.within("not joined"));
        };
        let deadline = Instant::now() + try_for.0;
        let mut applied = false;
        loop {
            // One application may be refused, by a namespace that is terminating for example; not all of them.
            let refusal = self.inner_steps(&call.steps, &script, &mut call.vars).await.err();
            applied |= refusal.is_none();
            let mut monitor = self.observer.monitor(&[joined(&call)?], &script.followers)?;
            let attempt = Span(JOIN_ATTEMPT.min(deadline.saturating_duration_since(Instant::now())));
            let is_joined = self.look(&mut monitor, Eventually::new(attempt), |board| board.explain(0)).await?.is_ok();
            match refusal {
                Some(error @ (Error::Input(_) | Error::Environment(_))) => return Err(error),
                None if is_joined => return Ok("joined".into()),
                Some(error) if !applied && Instant::now() >= deadline => return Err(error),
                _ if Instant::now() >= deadline => {
                    return Ok(format!("not joined after {try_for}\n{}", lock(&monitor.board).explain(0)));
                }
                _ => {}
            }
        }
    }
}

fn joined(call: &Call) -> Result<Check> {
    call.joined()?.ok_or_else(|| Error::Input("the stack's `import` has no `joined`".into()))
}
