//! Indexes every encoding of every secret that a run has seen, and finds them in text.
//!
//! An Aho-Corasick automaton would have to be rebuilt for each new Secret, and needs many times the memory of its
//! patterns.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

/// The minimum length of a secret. Redacting shorter strings would hide ordinary words.
pub const MIN_SECRET_LENGTH: usize = 6;
const FILTER_BITS: u32 = 20;
const BUCKETS: usize = 1 << 12;

pub struct SecretIndex {
    /// The strings, bucketed by the hash of their prefix, so that lookups stay fast however many strings there are.
    buckets: Vec<BTreeSet<Box<[u8]>>>,
    /// For each hash of a `MIN_SECRET_LENGTH`-byte prefix, whether any string has that hash. This avoids almost all
    /// lookups.
    prefix_filter: Vec<bool>,
}

impl Default for SecretIndex {
    fn default() -> Self {
        Self { buckets: vec![BTreeSet::new(); BUCKETS], prefix_filter: vec![false; 1 << FILTER_BITS] }
    }
}

impl SecretIndex {
    pub fn insert(&mut self, encoding: &str) {
        if encoding.len() >= MIN_SECRET_LENGTH {
            let hash = prefix_hash(encoding.as_bytes());
            self.prefix_filter[hash] = true;
            self.buckets[hash % BUCKETS].insert(encoding.as_bytes().into());
        }
    }

    /// Returns the range of every indexed string in `text`. The ranges may overlap.
    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        let text = text.as_bytes();
        let mut found: Vec<Range<usize>> = Vec::new();
        for start in 0..text.len().saturating_sub(MIN_SECRET_LENGTH - 1) {
            let rest = &text[start..];
            if self.prefix_filter[prefix_hash(rest)]
                && let Some(length) = self.longest_prefix_of(rest)
            {
                found.push(start..start + length);
            }
        }
        found
    }

    fn longest_prefix_of(&self, mut text: &[u8]) -> Option<usize> {
        let bucket = &self.buckets[prefix_hash(text) % BUCKETS];
        while text.len() >= MIN_SECRET_LENGTH {
            // Any string that is a prefix of `text` sorts before it, and is also a prefix of every string that sorts
            // between them.
            let before = bucket.range::<[u8], _>((Bound::Unbounded, Bound::Included(text))).next_back()?;
            let shared = before.iter().zip(text).take_while(|(one, other)| one == other).count();
            if shared == before.len() {
                return Some(shared);
            }
            text = &text[..shared];
        }
        None
    }
}

/// Hashes the first six bytes, by Fibonacci hashing.
fn prefix_hash(text: &[u8]) -> usize {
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
            let mut index = SecretIndex::default();
            words.iter().for_each(|word| index.insert(word));
            let longest = |start: usize| words.iter().filter(|word| text[start..].starts_with(*word)).map(String::len).max();
            let expected: Vec<_> = (0..text.len()).filter_map(|start| Some(start..start + longest(start)?)).collect();
            prop_assert_eq!(index.find(&text), expected);
        }
    }
}
