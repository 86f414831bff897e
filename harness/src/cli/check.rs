//! `check`: finds the mistakes in scenarios, without Docker.

use std::io::Write;
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};

use super::{complain, say, status};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::plan::{Plan, Standing};
use crate::spec::Scenario;

/// Reports every file, not only the first bad one.
pub fn check(paths: &[PathBuf], options: &Options, strict: bool) -> u8 {
    let mut worst = 0;
    for path in paths {
        if let Err(error) = check_file(path, options, strict) {
            complain(&error);
            worst = worst.max(status(&error, false));
        }
    }
    worst
}

fn check_file(path: &Path, options: &Options, strict: bool) -> Result<()> {
    let plans = Plan::of_every_variant(&Scenario::find(path)?, options)?;
    let warnings = warnings(&plans);
    for warning in &warnings {
        let _ = writeln!(std::io::stderr(), "warning: {warning}");
    }
    if strict && !warnings.is_empty() {
        let advice = "--strict makes a warning fail; remove its cause, or check without --strict";
        return Err(Error::Failed(format!("{}: {advice}", path.display())));
    }
    let variants: Vec<String> = plans.iter().map(label).collect();
    say(format!("{}: ok ({})", path.display(), variants.join(", ")));
    Ok(())
}

/// Each once, with the variants that it is about if those are not all.
fn warnings(plans: &[Plan]) -> Vec<String> {
    let all_variants: IndexSet<&str> = plans.iter().map(|plan| plan.basis.variant.as_str()).collect();
    let mut variants_by_warning: IndexMap<&str, IndexSet<&str>> = IndexMap::new();
    for plan in plans {
        for warning in &plan.needs.warnings {
            variants_by_warning.entry(warning).or_default().insert(&plan.basis.variant);
        }
    }
    let mut lines = Vec::new();
    for (warning, variants) in variants_by_warning {
        if variants == all_variants {
            lines.push(warning.to_owned());
        } else {
            lines.push(format!("{warning} (in {})", Vec::from_iter(variants).join(", ")));
        }
    }
    lines
}

/// Says what was left out, so that "ok" claims no more than was looked at.
fn label(plan: &Plan) -> String {
    let (variant, stacks) = (&plan.basis.variant, &plan.basis.stacks);
    match &stacks.standing {
        Standing::Chosen => variant.clone(),
        Standing::Borrowed if plan.needs.has_unopened_call => {
            format!("{variant} on {} without the stack's steps that need --set", stacks.label())
        }
        Standing::Borrowed => format!("{variant} on {}", stacks.label()),
        Standing::Missing(name) => format!("{variant} without its stack {name} that needs --stack DIR"),
    }
}
