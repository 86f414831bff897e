//! How large a file may be: far above real manifests, and below what would exhaust the machine.

use std::collections::HashMap;

use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser};
use serde_saphyr::{Budget, Error, ExternalMessageSource, Options};

pub const MAX_BYTES: usize = 64 << 20;
pub const MAX_DOCUMENTS: usize = 100_000;
const MAX_DEPTH: usize = 100;
/// Keys and values in a file, with aliases expanded.
const MAX_VALUES: usize = 5_000_000;
/// Keys and values that the aliases of a file expand to.
const MAX_ALIASED_VALUES: usize = 1_000_000;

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
    // A list or a map is two events.
    options.alias_limits.max_total_replayed_events = 2 * MAX_ALIASED_VALUES;
    // Otherwise 33 comment lines in a row can be too many.
    options.emit_comments = false;
}

/// The line at which aliases pass their limit. Adding sizes up finds a bomb at once, where expanding it takes long.
pub fn alias_bomb(text: &str) -> Option<u64> {
    struct Open {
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
    // A mistake in the syntax is reported when the text is parsed in earnest.
    for (event, span) in parser.map_while(Result::ok) {
        match event {
            Event::Scalar { anchor_id, .. } => {
                size_by_anchor.insert(anchor_id, 1);
                values += 1;
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                open.push(Open { anchor: anchor_id, values_before: values });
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

pub fn too_much_aliased() -> String {
    format!("aliases expand to more than the limit of {MAX_ALIASED_VALUES} keys and values; split the file")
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
        Error::AliasReplayLimitExceeded { .. } => Some(too_much_aliased()),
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
        Error::ExternalMessage { source, .. } if is_recursion_limit(source) => Some(too_deep()),
        _ => None,
    }
}

fn is_recursion_limit(source: &ExternalMessageSource) -> bool {
    matches!(source, ExternalMessageSource::Parser(error) if matches!(error.kind(), ErrorKind::RecursionLimitExceeded))
}
