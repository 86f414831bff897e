//! Limits how many clusters run on one machine at a time, across processes. A run holds one slot for every two nodes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::error::Result;
use crate::events::Emitter;
use crate::host::Lock;

/// A hub and a spoke.
const NODES_PER_SLOT: usize = 2;
const POLL: Duration = Duration::from_millis(100);

static HELD_BY_THIS_PROCESS: AtomicUsize = AtomicUsize::new(0);

/// The slots that a run holds. Dropping this value releases them.
#[derive(Default)]
pub struct Slots(Vec<Lock>);

impl Slots {
    /// Waits for enough slots. It takes all of them or none, so that two large runs cannot deadlock.
    pub async fn for_nodes(nodes: usize, events: &Emitter) -> Result<Self> {
        let all = total_slots();
        let mut has_reported = false;
        loop {
            let wanted = slots_needed(nodes, all, HELD_BY_THIS_PROCESS.load(Ordering::Relaxed));
            if let Some(slots) = Self::try_take(wanted, all)? {
                return Ok(slots);
            }
            if !has_reported {
                events.progress(format!("waiting for {wanted} of {all} slots (HUBSPOKE_SLOTS)"));
                has_reported = true;
            }
            // Without jitter, two waiting runs could keep taking half of the slots each at the same moment.
            tokio::time::sleep(POLL.mul_f64(rand::random_range(0.5..1.5))).await;
        }
    }

    /// Takes the slots only if they are free now. This is for optional work.
    pub fn if_free(nodes: usize) -> Result<Option<Self>> {
        Self::try_take(nodes.div_ceil(NODES_PER_SLOT), total_slots())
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

/// The number of slots on this machine. A run mostly waits, so even two cores get two slots.
fn total_slots() -> usize {
    let chosen = std::env::var("HUBSPOKE_SLOTS").ok().and_then(|slots| slots.parse().ok());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    chosen.unwrap_or((cores / 2).max(cores.min(2))).clamp(1, 64)
}

/// How many slots a run has to take. A test may boot more clusters while it holds slots, and must not wait for its own.
fn slots_needed(nodes: usize, all: usize, held_here: usize) -> usize {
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
    #[case::some_held_by_this_process(5, 4, 2, 2)]
    #[case::all_held_by_this_process(5, 4, 4, 1)]
    fn a_run_takes_a_slot_for_two_nodes(
        #[case] nodes: usize,
        #[case] all: usize,
        #[case] held_here: usize,
        #[case] expected: usize,
    ) {
        assert_eq!(slots_needed(nodes, all, held_here), expected);
    }
}
