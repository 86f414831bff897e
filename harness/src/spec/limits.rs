//! Limits the size of YAML files. The limits are far above real manifests, and below what would exhaust the machine.

use std::collections::HashMap;

use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser};
use serde_saphyr::{Budget, Error, ExternalMessageSource, Options};

pub const MAX_BYTES: usize = 64 << 20;
pub const MAX_DOCUMENTS: usize = 100_000;
const MAX_DEPTH: usize = 100;
/// The most keys and values that a file may have, with aliases expanded.
const MAX_VALUES: usize = 5_000_000;
/// The most keys and values that the aliases of a file may expand to.
const MAX_ALIASED_VALUES: usize = 1_000_000;

#[derive(Debug, thiserror::Error)]
pub enum LimitExceeded {
    #[error("larger than the limit of {} MiB; split the file", MAX_BYTES >> 20)]
    Bytes,
    #[error("with aliases expanded, larger than the limit of {} MiB; split the file", MAX_BYTES >> 20)]
    ExpandedBytes,
    #[error("more than the limit of {MAX_DOCUMENTS} documents; split the file")]
    Documents,
    #[error("nested deeper than the depth limit of {MAX_DEPTH} levels")]
    Depth,
    #[error("more than the limit of {MAX_VALUES} keys and values, with aliases expanded; split the file")]
    Values,
    #[error("aliases expand to more than the limit of {MAX_ALIASED_VALUES} keys and values; split the file")]
    AliasedValues,
}

pub fn apply(options: &mut Options) {
    let mut budget = Budget::default();
    budget.max_documents = MAX_DOCUMENTS;
    budget.max_depth = MAX_DEPTH;
    budget.max_nodes = MAX_VALUES;
    budget.max_total_scalar_bytes = MAX_BYTES;
    budget.max_recorded_anchor_events = MAX_VALUES;
    budget.max_recorded_anchor_bytes = MAX_BYTES;
    // The limits above bound these too, and the parser's defaults are too low for real files.
    budget.max_events = usize::MAX;
    budget.max_aliases = usize::MAX;
    budget.max_anchors = usize::MAX;
    budget.max_merge_keys = usize::MAX;
    budget.enforce_alias_anchor_ratio = false;
    options.budget = Some(budget);
    // A list or a map is two events.
    options.alias_limits.max_total_replayed_events = 2 * MAX_ALIASED_VALUES;
    // If comments are emitted, 33 consecutive comment lines can exceed a limit of the parser.
    options.emit_comments = false;
}

/// Returns the line at which aliases exceed their limit. Adding up sizes finds an alias bomb much faster than
/// expanding it does.
pub fn find_alias_bomb(text: &str) -> Option<u64> {
    struct OpenCollection {
        anchor: usize,
        values_before: usize,
    }
    if !text.contains('&') || !text.contains('*') {
        return None;
    }
    let mut open = Vec::new();
    let mut size_by_anchor = HashMap::new();
    let mut values = 0;
    let mut aliased = 0;
    let parser = Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false });
    // A syntax error is reported later, when the text is deserialized.
    for (event, span) in parser.map_while(Result::ok) {
        match event {
            Event::Scalar { anchor_id, .. } => {
                size_by_anchor.insert(anchor_id, 1);
                values += 1;
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                open.push(OpenCollection { anchor: anchor_id, values_before: values });
                values += 1;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let ended = open.pop()?;
                size_by_anchor.insert(ended.anchor, values - ended.values_before);
            }
            Event::Alias { anchor_id, .. } => {
                let size = size_by_anchor.get(&anchor_id).copied().unwrap_or(1);
                values += size;
                aliased += size;
                if aliased > MAX_ALIASED_VALUES {
                    return Some(span.start.line() as u64);
                }
            }
            _ => {}
        }
    }
    None
}

/// Returns the limit that `error` is about, if there is one.
pub fn exceeded(error: &Error) -> Option<LimitExceeded> {
    match error {
        Error::AliasError { error, .. } => exceeded(error),
        Error::AliasReplayLimitExceeded { .. } => Some(LimitExceeded::AliasedValues),
        Error::Budget { breach, .. } => match breach {
            BudgetBreach::Documents { .. } => Some(LimitExceeded::Documents),
            BudgetBreach::Depth { .. } => Some(LimitExceeded::Depth),
            BudgetBreach::Nodes { .. } | BudgetBreach::RecordedAnchorEvents { .. } => Some(LimitExceeded::Values),
            BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
                Some(LimitExceeded::ExpandedBytes)
            }
            _ => None,
        },
        // The scanner reads ahead of the depth counter, so it can reach its own, higher limit first.
        Error::ExternalMessage { source, .. } if is_recursion_limit(source) => Some(LimitExceeded::Depth),
        _ => None,
    }
}

fn is_recursion_limit(source: &ExternalMessageSource) -> bool {
    matches!(source, ExternalMessageSource::Parser(error) if matches!(error.kind(), ErrorKind::RecursionLimitExceeded))
}
