//! The commands that only look.

use std::io::Write;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::{complain, say, status};
use crate::engine::Engine;
use crate::env::preflight::{Demand, Machine};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::report::compare;
use crate::spec::{BUILT_IN_STACKS, Scenario, Stack};

/// Reports every file, not only the first bad one.
pub fn check(paths: &[PathBuf], options: &Options, strict: bool) -> u8 {
    let check = |path: &PathBuf| match check_file(path, options, strict) {
        Ok(()) => 0,
        Err(error) => {
            complain(&error);
            status(&error, false)
        }
    };
    paths.iter().map(check).max().unwrap_or(0)
}

fn check_file(path: &Path, options: &Options, strict: bool) -> Result<()> {
    let plans = options.plans(&[Scenario::find(path)?])?;
    let mut variants_by_warning: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for plan in &plans {
        for warning in &plan.needs.warnings {
            variants_by_warning.entry(warning).or_default().push(&plan.variant);
        }
    }
    for (warning, variants) in &variants_by_warning {
        let only = if variants.len() < plans.len() { format!(" (in {})", variants.join(", ")) } else { String::new() };
        let _ = writeln!(std::io::stderr(), "warning: {warning}{only}");
    }
    if strict && !variants_by_warning.is_empty() {
        let advice = "--strict makes a warning fail; remove its cause, or check without --strict";
        return Err(Error::Failed(format!("{}: {advice}", path.display())));
    }
    let variants: Vec<&str> = plans.iter().map(|plan| plan.variant.as_str()).collect();
    say(format!("{}: ok ({})", path.display(), variants.join(", ")));
    Ok(())
}

pub fn list() -> Result<()> {
    for Scenario { file, .. } in Scenario::built_in()? {
        say(format!("{}\n  {}", file.name, file.about));
        for (name, variant) in &file.variants {
            let expect = variant.expect.map_or("passes".into(), |verdict| verdict.to_string());
            let stacks =
                variant.stacks.as_ref().map(|stacks| format!("only on {}", stacks.join(", "))).unwrap_or_default();
            say(format!("    {name:<18}{expect:<12}{stacks}").trim_end());
        }
    }
    for name in BUILT_IN_STACKS {
        let stack = Stack::find(name, Path::new(""))?;
        let images: Vec<&str> = stack.images.keys().map(String::as_str).collect();
        say(format!("\nstack {}\n  {}\n  images: {}", stack.name, stack.about, images.join(", ")));
    }
    Ok(())
}

pub async fn doctor(options: &Options) -> Result<()> {
    let machine = Machine::inspect(&Engine::connect().await?).await?;
    let hub_and_spoke = Demand { nodes: 2, builds_node_image: options.choices.offline, ..Default::default() };
    for finding in machine.findings(&hub_and_spoke) {
        say(format!("{} {finding}", if finding.ok { "ok  " } else { "FAIL" }));
    }
    if crate::host::find_program("helm").is_none() {
        say("note helm: not on PATH; only the upstream stack needs it");
    }
    machine.admit(&hub_and_spoke)
}

pub fn compare(earlier: &Path, later: &Path, tolerance: u32) -> Result<()> {
    let regressions = compare::regressions(&compare::read(earlier)?, &compare::read(later)?, tolerance);
    if !regressions.is_empty() {
        return Err(Error::Failed(format!("{} has regressions:\n  {}", later.display(), regressions.join("\n  "))));
    }
    say("no regression");
    Ok(())
}
