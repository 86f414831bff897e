//! Splits a search's trials over several machines.

use serde::{Deserialize, Serialize};

use super::Trial;
use crate::host::sha256;

/// Part `index` of `count` parts of the trials, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("write it like 2/4, and count from 1")]
pub struct InvalidShard;

impl Shard {
    /// Trials are assigned by ID and not by position, because a machine that runs its own clean runs finds slightly different points.
    pub fn has(self, trial: &Trial) -> bool {
        let hash = u32::from_str_radix(&sha256(&trial.id)[..8], 16).unwrap_or_default();
        hash % self.count + 1 == self.index
    }
}

impl std::str::FromStr for Shard {
    type Err = InvalidShard;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').map(|(index, count)| (index.trim().parse(), count.trim().parse())) {
            Some((Ok(index), Ok(count))) if (1..=count).contains(&index) => Ok(Self { index, count }),
            _ => Err(InvalidShard),
        }
    }
}
