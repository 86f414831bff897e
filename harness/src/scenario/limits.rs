//! How large a file may be: far above real manifests, and below what would exhaust the machine.

use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Budget, Error, Options};

pub const MAX_BYTES: usize = 64 << 20;
pub const MAX_DOCUMENTS: usize = 100_000;
const MAX_DEPTH: usize = 100;
/// Keys and values in a file, with aliases expanded.
const MAX_VALUES: usize = 5_000_000;
/// What the aliases of one document expand to. It is low, so that a bomb is refused at once.
const MAX_ALIASED_VALUES: usize = 250_000;

pub fn set(options: &mut Options) {
    let mut budget = Budget::default();
    budget.max_documents = MAX_DOCUMENTS;
    budget.max_depth = MAX_DEPTH;
    budget.max_nodes = MAX_VALUES;
    budget.max_total_scalar_bytes = MAX_BYTES;
    budget.max_recorded_anchor_events = MAX_VALUES;
    budget.max_recorded_anchor_bytes = MAX_BYTES;
    // The limits above bound these too, and the parser's own figures are below real files.
    budget.max_events = usize::MAX;
    budget.max_aliases = usize::MAX;
    budget.max_anchors = usize::MAX;
    budget.max_merge_keys = usize::MAX;
    budget.enforce_alias_anchor_ratio = false;
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIASED_VALUES;
}

pub fn too_large() -> String {
    format!("larger than the limit of {} MiB; split it", MAX_BYTES >> 20)
}

pub fn too_many_documents() -> String {
    format!("more than the limit of {MAX_DOCUMENTS} documents; split it")
}

/// Names the limit, if `error` is about one.
pub fn explain(error: &Error) -> Option<String> {
    let too_deep = || format!("nested deeper than the depth limit of {MAX_DEPTH} levels");
    match error {
        Error::AliasError { error, .. } => explain(error),
        Error::AliasReplayLimitExceeded { .. } => Some(format!(
            "aliases expand to more than the limit of {MAX_ALIASED_VALUES} values in one document; split it"
        )),
        Error::Budget { breach, .. } => match breach {
            BudgetBreach::Documents { .. } => Some(too_many_documents()),
            BudgetBreach::Depth { .. } => Some(too_deep()),
            BudgetBreach::Nodes { .. } | BudgetBreach::RecordedAnchorEvents { .. } => {
                Some(format!("more than the limit of {MAX_VALUES} keys and values, with aliases expanded; split it"))
            }
            BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
                Some(format!("with aliases expanded, {}", too_large()))
            }
            _ => None,
        },
        // The scanner reads ahead of the depth that is counted, and has a higher limit of its own.
        other => other.to_string().contains("recursion limit").then(too_deep),
    }
}
