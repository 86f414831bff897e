//! Counts how often each variant passed and gave each verdict.

use indexmap::IndexMap;
use serde::Serialize;

use super::RunRecord;
use crate::spec::Verdict;

/// The results of all the repeats of one variant.
#[derive(Default, Serialize)]
pub struct Rate {
    pub scenario: String,
    pub variant: String,
    pub runs: usize,
    pub passed: usize,
    pub partial: usize,
    pub reproduced: usize,
    pub healthy: usize,
    pub inconclusive: usize,
}

pub fn rates(records: &[RunRecord]) -> Vec<Rate> {
    let mut rates: IndexMap<String, Rate> = IndexMap::new();
    for record in records {
        let new = || Rate { scenario: record.scenario.clone(), variant: record.variant.clone(), ..Default::default() };
        let rate = rates.entry(record.title()).or_insert_with(new);
        rate.runs += 1;
        rate.passed += usize::from(record.passed);
        rate.partial += usize::from(record.partial);
        match record.verdict {
            Some(Verdict::Reproduced) => rate.reproduced += 1,
            Some(Verdict::Healthy) => rate.healthy += 1,
            Some(Verdict::Inconclusive) => rate.inconclusive += 1,
            None => {}
        }
    }
    rates.into_values().collect()
}

impl std::fmt::Display for Rate {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { scenario, variant, runs, passed, partial, reproduced, healthy, inconclusive } = self;
        write!(out, "{scenario}/{variant}: {passed} of {runs} passed")?;
        if *partial > 0 {
            write!(out, " ({partial} partial)")?;
        }
        if reproduced + healthy + inconclusive == 0 {
            return Ok(());
        }
        let percent = 100 * reproduced / runs;
        write!(out, "; reproduced {reproduced} of {runs} ({percent}%), healthy {healthy}, inconclusive {inconclusive}")
    }
}
