//! Implements `check`, which validates scenarios and stacks without Docker.

use std::io::Write;
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};

use super::{error_status, print_error, print_line};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::plan::{Plan, StackOrigin};
use crate::provision::WorkloadImages;
use crate::spec::search::search;
use crate::spec::{Scenario, Stack};

/// Reports the errors of every file, not only the first, and returns the exit status.
pub fn check(paths: &[PathBuf], options: &Options, strict: bool) -> u8 {
    let mut worst = 0;
    for path in paths {
        // The name of a built-in scenario takes precedence over a directory with the same name.
        let is_directory = path.is_dir() && Scenario::find(path).is_err();
        let results =
            if is_directory { check_directory(path, options, strict) } else { vec![check_file(path, options, strict)] };
        for error in results.into_iter().filter_map(Result::err) {
            print_error(&error);
            worst = worst.max(error_status(&error, false));
        }
    }
    worst
}

fn check_file(path: &Path, options: &Options, strict: bool) -> Result<()> {
    let plans = Plan::of_every_variant(&Scenario::find(path)?, options)?;
    Plan::check_flags(&plans, options)?;
    print_result(path, &plans, strict)
}

/// A flag such as `--set` is valid if it applies to at least one scenario in the directory.
fn check_directory(dir: &Path, options: &Options, strict: bool) -> Vec<Result<()>> {
    let found = match search(dir) {
        Ok(found) => found,
        Err(error) => return vec![Err(error)],
    };
    if found.scenarios.is_empty() && found.stacks.is_empty() {
        return vec![Err(Error::input(format!("{} holds no scenario and no stack.yaml", dir.display())))];
    }
    let mut results: Vec<Result<()>> = found.stacks.iter().map(|stack| check_stack(stack)).collect();
    let mut all_plans = Vec::new();
    for path in &found.scenarios {
        match Scenario::find(path).and_then(|scenario| Plan::of_every_variant(&scenario, options)) {
            Ok(plans) => {
                results.push(print_result(path, &plans, strict));
                all_plans.extend(plans);
            }
            Err(error) => results.push(Err(error)),
        }
    }
    if results.iter().all(Result::is_ok) {
        results.push(Plan::check_flags(&all_plans, options));
    }
    results
}

fn check_stack(dir: &Path) -> Result<()> {
    Stack::read(dir)?;
    print_line(format!("{}: ok (its steps are checked where a scenario calls them)", dir.join("stack.yaml").display()));
    Ok(())
}

fn print_result(path: &Path, plans: &[Plan], strict: bool) -> Result<()> {
    plans.iter().try_for_each(|plan| WorkloadImages::check_chosen_files(&plan.needs, &plan.inputs))?;
    let warnings = warnings(plans);
    for warning in &warnings {
        let _ = writeln!(std::io::stderr(), "warning: {warning}");
    }
    if strict && !warnings.is_empty() {
        let advice = "--strict makes a warning fail; remove its cause, or check without --strict";
        return Err(Error::failed(format!("{}: {advice}", path.display())));
    }
    let variants: Vec<String> = plans.iter().map(label).collect();
    print_line(format!("{}: ok ({})", path.display(), variants.join(", ")));
    Ok(())
}

/// Lists each warning once. A warning that applies to only some variants names them.
fn warnings(plans: &[Plan]) -> Vec<String> {
    let all_variants: IndexSet<&str> = plans.iter().map(|plan| plan.inputs.variant.as_str()).collect();
    let mut variants_by_warning: IndexMap<&str, IndexSet<&str>> = IndexMap::new();
    for plan in plans {
        for warning in &plan.needs.warnings {
            variants_by_warning.entry(warning).or_default().insert(&plan.inputs.variant);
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

/// Names the variant, and says if any of its steps could not be checked, so that "ok" does not overstate the result.
fn label(plan: &Plan) -> String {
    let (variant, stacks) = (&plan.inputs.variant, &plan.inputs.stacks);
    match &stacks.origin {
        StackOrigin::Chosen => variant.clone(),
        StackOrigin::NamedByVariant if plan.needs.has_unplanned_call => {
            format!("{variant} on {} without the stack's steps that need --set", stacks.label())
        }
        StackOrigin::NamedByVariant => format!("{variant} on {}", stacks.label()),
    }
}
