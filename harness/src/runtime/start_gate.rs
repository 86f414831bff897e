//! Keeps the branches of a `parallel` from acting until the checks at the start of every branch are watching.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;

struct StartGate {
    /// How many branches are not ready yet.
    unready: watch::Sender<usize>,
    /// Set if this `parallel` is itself in a branch of another `parallel`.
    outer: Option<Arc<BranchStart>>,
}

/// One branch's handle on the gate.
pub struct BranchStart {
    gate: Arc<StartGate>,
    is_ready: AtomicBool,
}

impl BranchStart {
    pub fn for_branches(count: usize, outer: Option<Arc<Self>>) -> Vec<Arc<Self>> {
        let gate = Arc::new(StartGate { unready: watch::Sender::new(count), outer });
        (0..count).map(|_| Arc::new(Self { gate: gate.clone(), is_ready: AtomicBool::new(false) })).collect()
    }

    /// Signals that this branch has started all watches that have to exist before another branch acts.
    pub fn mark_ready(&self) {
        if !self.is_ready.swap(true, Ordering::Relaxed) {
            self.gate.unready.send_modify(|count| *count -= 1);
        }
        if let (0, Some(outer)) = (*self.gate.unready.borrow(), &self.gate.outer) {
            outer.mark_ready();
        }
    }

    /// Waits until every branch is ready, in this `parallel` and in each one around it.
    pub async fn wait_for_all(&self) {
        self.mark_ready();
        for branch in std::iter::successors(Some(self), |branch| branch.gate.outer.as_deref()).collect::<Vec<_>>() {
            // The sender lives in the gate, so this cannot fail.
            let _ = branch.gate.unready.subscribe().wait_for(|count| *count == 0).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn no_branch_acts_until_all_are_ready_at_every_level() {
        let outer = BranchStart::for_branches(2, None);
        let inner = BranchStart::for_branches(2, Some(outer[0].clone()));
        let may_act = |branch: &BranchStart| branch.wait_for_all().now_or_never().is_some();
        assert!(!may_act(&inner[0]) && !may_act(&inner[0]) && !may_act(&outer[1]));
        inner[1].mark_ready();
        assert!(may_act(&inner[0]) && may_act(&outer[1]));
    }
}
