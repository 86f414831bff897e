//! Decides what a log prints of a waiting step's state. A terminal shows every state, in one line that it overwrites.

use std::collections::BTreeMap;

use crate::events::StepId;

/// A state that differs from the last one only in its numbers is printed at most this often, in seconds.
const NUMBERS_PERIOD: f64 = 15.0;

/// For each step, the state that was last printed, and its time.
#[derive(Default)]
pub struct PrintedStates(BTreeMap<Option<StepId>, (String, f64)>);

impl PrintedStates {
    /// The lines of `state` that are new, if it is time to print them.
    pub fn changes(&mut self, step: Option<&StepId>, state: &str, at: f64) -> Option<String> {
        let words = |state: &str| state.replace(|c: char| c.is_ascii_digit() || c == '.', "");
        let (last, time) = self.0.entry(step.cloned()).or_default();
        if words(last) == words(state) && at < *time + NUMBERS_PERIOD {
            return None;
        }
        let new: Vec<&str> = state.lines().filter(|line| !last.lines().any(|old| old == *line)).collect();
        (*last, *time) = (state.into(), at);
        Some(one_line(&if new.is_empty() { state.into() } else { new.join("\n") }))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// Joins the lines that describe a state.
pub fn one_line(state: &str) -> String {
    Vec::from_iter(state.lines().map(str::trim)).join("; ").replace(":; ", ": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_is_printed_now_and_then_and_any_other_change_at_once() {
        let mut printed = PrintedStates::default();
        let states =
            [("a\n9 ready", 2.0), ("a\n10 ready", 3.0), ("a\n11 ready", 17.0), ("a\n11 failed", 18.0), ("a", 19.0)];
        let lines = states.map(|(state, at)| printed.changes(None, state, at).unwrap_or_default());
        assert_eq!(lines, ["a; 9 ready", "", "11 ready", "11 failed", "a"]);
        assert_eq!(one_line("any of:\n  false: a\n    b is 1"), "any of: false: a; b is 1");
    }
}
