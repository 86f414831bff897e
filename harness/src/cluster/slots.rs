//! The turns that runs take on one machine, across processes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::error::Result;
use crate::events::Emitter;
use crate::host::Lock;

/// A hub and a spoke.
const NODES_PER_SLOT: usize = 2;
const POLL: Duration = Duration::from_millis(100);

static HELD_BY_THIS_PROCESS: AtomicUsize = AtomicUsize::new(0);

/// Free again when dropped.
#[derive(Default)]
pub struct Slots(Vec<Lock>);

impl Slots {
    /// Takes all at once or none, so that two large runs cannot each wait for what the other holds.
    pub async fn for_nodes(nodes: usize, events: &Emitter) -> Result<Self> {
        let all = count();
        let mut has_told = false;
        loop {
            let wanted = share(nodes, all, HELD_BY_THIS_PROCESS.load(Ordering::Relaxed));
            if let Some(slots) = Self::try_take(wanted, all)? {
                return Ok(slots);
            }
            if !has_told {
                events.progress(format!("waiting for {wanted} of {all} slots (HUBSPOKE_SLOTS)"));
                has_told = true;
            }
            // Uneven, or two waiting runs could go on taking half each at the same moment.
            tokio::time::sleep(POLL.mul_f64(rand::random_range(0.5..1.5))).await;
        }
    }

    /// For work that can as well be left undone.
    pub fn if_free(nodes: usize) -> Result<Option<Self>> {
        Self::try_take(nodes.div_ceil(NODES_PER_SLOT), count())
    }

    fn try_take(wanted: usize, all: usize) -> Result<Option<Self>> {
        let mut locks = Vec::new();
        for slot in 0..all {
            if locks.len() < wanted {
                locks.extend(Lock::try_named(&format!("slot-{slot}"))?);
            }
        }
        if locks.len() < wanted {
            return Ok(None);
        }
        HELD_BY_THIS_PROCESS.fetch_add(locks.len(), Ordering::Relaxed);
        Ok(Some(Self(locks)))
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        HELD_BY_THIS_PROCESS.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

/// A run mostly waits, so even two cores carry two.
fn count() -> usize {
    let chosen = std::env::var("HUBSPOKE_SLOTS").ok().and_then(|slots| slots.parse().ok());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    chosen.unwrap_or((cores / 2).max(cores.min(2))).clamp(1, 64)
}

/// A test may boot more clusters while it holds some, and must not wait for its own slots.
fn share(nodes: usize, all: usize, held_here: usize) -> usize {
    nodes.div_ceil(NODES_PER_SLOT).min(all.saturating_sub(held_here).max(1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case::existing_clusters(0, 4, 0, 0)]
    #[case::hub_and_spoke(2, 4, 0, 1)]
    #[case::five_nodes(5, 4, 0, 3)]
    #[case::more_than_there_are(30, 4, 0, 4)]
    #[case::beside_its_own(5, 4, 2, 2)]
    #[case::behind_its_own(5, 4, 4, 1)]
    fn a_run_takes_a_slot_for_two_nodes(
        #[case] nodes: usize,
        #[case] all: usize,
        #[case] held_here: usize,
        #[case] expected: usize,
    ) {
        assert_eq!(share(nodes, all, held_here), expected);
    }
}
