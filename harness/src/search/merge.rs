//! Implements `hubspoke merge`, which combines the records of a search's shards into one report.

use std::path::{Path, PathBuf};

use super::output_dir::{SearchOutputDir, finding_in, read_record};
use super::record::{Finding, SearchRecord, TrialResult};
use super::{Coverage, summary};
use crate::error::{Error, Result};

/// Merges the shards in `dirs` into `out`. The findings' scenarios and the runs' reports stay in `dirs`.
pub fn merge(dirs: &[PathBuf], out: &Path, say: &dyn Fn(String)) -> Result<Coverage> {
    let mut shards = Vec::new();
    for dir in dirs {
        shards.push((dir.as_path(), read_record(dir, "give the --out directory of each shard")?));
    }
    shards.sort_by_key(|(_, record)| record.shard.map(|shard| shard.index));
    check_are_all_shards(&shards)?;
    let mut merged = shards[0].1.for_merging();
    for (dir, record) in shards {
        add(&mut merged, dir, record);
    }
    let output = SearchOutputDir::open(out)?;
    output.check_holds_no_search_but_a_merge()?;
    output.save(&merged)?;
    say(format!("{}\nreport: {}", summary::counts(&merged), output.page().display()));
    Ok(merged.coverage())
}

/// A missing shard would make the merged search look complete.
fn check_are_all_shards(shards: &[(&Path, SearchRecord)]) -> Result<()> {
    let (first_dir, first) = &shards[0];
    let count = first.shard.map_or(0, |shard| shard.count);
    for (position, (dir, record)) in shards.iter().enumerate() {
        let problem = match record.shard {
            None => "was not run with --shard".into(),
            Some(shard) if !record.has_inputs_of(first) || shard.count != count => {
                format!(
                    "has another scenario, build, flags or number of shards than the one in {}",
                    first_dir.display()
                )
            }
            Some(_) if record.points.is_none() => "has not finished its clean runs".into(),
            Some(_) if record.learned_trials != first.learned_trials => {
                format!("has other --points than the one in {}", first_dir.display())
            }
            Some(shard) if position > 0 && shards[position - 1].1.shard == record.shard => {
                format!("is shard {}/{count}, which is given twice", shard.index)
            }
            Some(_) => continue,
        };
        return Err(Error::input(format!("the search in {} {problem}", dir.display())));
    }
    let is_given =
        |index: &u32| shards.iter().any(|(_, record)| record.shard.is_some_and(|shard| shard.index == *index));
    match (1..=count).find(|index| !is_given(index)) {
        Some(missing) => {
            Err(Error::input(format!("shard {missing}/{count} is missing; give the directory of every shard")))
        }
        None => Ok(()),
    }
}

fn add(merged: &mut SearchRecord, dir: &Path, mut shard: SearchRecord) {
    let rechecks = shard.rechecked().count() + shard.rechecks_left();
    for mut finding in shard.findings {
        let id = finding.trial.id.clone();
        let Some(original) = merged.original_of(&finding) else {
            point_at(dir, &mut finding);
            merged.findings.push(finding);
            continue;
        };
        for entry in shard.trials.iter_mut().filter(|entry| entry.trial.id == id || entry.note == id) {
            (entry.result, entry.note) = (TrialResult::Duplicate, original.trial.id.clone());
        }
    }
    let in_shard = |name: &str| format!("{}: {name}", dir.display());
    shard.runs.iter_mut().for_each(|run| run.name = in_shard(&run.name));
    shard.trials.iter_mut().for_each(|entry| entry.run = entry.run.as_deref().map(in_shard));
    merged.seconds += shard.seconds;
    merged.rechecks += rechecks;
    merged.points = merged.points.max(shard.points);
    merged.unstable_series = merged.unstable_series.max(shard.unstable_series);
    merged.trials.extend(shard.trials);
    merged.runs.extend(shard.runs);
    merged.ignored.extend(shard.ignored);
    merged.without_a_fault.extend(shard.without_a_fault.into_iter().filter(|(_, was_seen)| *was_seen));
}

/// The shard's directory may have been downloaded to another place than where it was written.
fn point_at(dir: &Path, finding: &mut Finding) {
    let mut words = shlex::split(&finding.command).unwrap_or_default();
    if let [_hubspoke, _run, file, ..] = &mut words[..] {
        *file = finding_in(dir, &finding.trial.id).display().to_string();
        finding.command = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    }
}
