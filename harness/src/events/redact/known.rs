//! The spellings of all secrets that a run has seen.
//!
//! An automaton would have to be built anew for each Secret that arrives, and takes many times the size of its words.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

/// Anything shorter would blank out ordinary words.
pub const SHORTEST: usize = 6;
const FILTER_BITS: u32 = 20;
const SHELVES: usize = 1 << 12;

pub struct Known {
    /// Split by the hash of their start, so that a look-up stays short however many there are.
    shelves: Vec<BTreeSet<Box<[u8]>>>,
    /// By a hash of `SHORTEST` bytes, whether a spelling may start with them. It spares nearly every look-up.
    starts: Vec<bool>,
}

impl Default for Known {
    fn default() -> Self {
        Self { shelves: vec![BTreeSet::new(); SHELVES], starts: vec![false; 1 << FILTER_BITS] }
    }
}

impl Known {
    pub fn insert(&mut self, spelling: &str) {
        if spelling.len() >= SHORTEST {
            let hash = hash_of_start(spelling.as_bytes());
            self.starts[hash] = true;
            self.shelves[hash % SHELVES].insert(spelling.as_bytes().into());
        }
    }

    /// Every place where one stands. They may overlap.
    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        let text = text.as_bytes();
        let mut found: Vec<Range<usize>> = Vec::new();
        for start in 0..text.len().saturating_sub(SHORTEST - 1) {
            let rest = &text[start..];
            if self.starts[hash_of_start(rest)]
                && let Some(length) = self.longest_at_start_of(rest)
            {
                found.push(start..start + length);
            }
        }
        found
    }

    fn longest_at_start_of(&self, mut text: &[u8]) -> Option<usize> {
        let shelf = &self.shelves[hash_of_start(text) % SHELVES];
        while text.len() >= SHORTEST {
            // A spelling that the text starts with sorts before it, and is a start of all that sort between the two.
            let before = shelf.range::<[u8], _>((Bound::Unbounded, Bound::Included(text))).next_back()?;
            let shared = before.iter().zip(text).take_while(|(one, other)| one == other).count();
            if shared == before.len() {
                return Some(shared);
            }
            text = &text[..shared];
        }
        None
    }
}

/// Fibonacci hashing.
fn hash_of_start(text: &[u8]) -> usize {
    let start = u64::from_le_bytes([text[0], text[1], text[2], text[3], text[4], text[5], 0, 0]);
    (start.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - FILTER_BITS)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn it_finds_what_a_plain_search_finds(words in prop::collection::vec("a{4}[ab]{2,6}", 0..8), text in "[aab]{0,60}") {
            let mut known = Known::default();
            words.iter().for_each(|word| known.insert(word));
            let longest = |start: usize| words.iter().filter(|word| text[start..].starts_with(*word)).map(String::len).max();
            let expected: Vec<_> = (0..text.len()).filter_map(|start| Some(start..start + longest(start)?)).collect();
            prop_assert_eq!(known.find(&text), expected);
        }
    }
}
