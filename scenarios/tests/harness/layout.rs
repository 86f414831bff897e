//! A file's place says what it may touch. These need no Docker.

use hubspoke_scenarios::repository;

use crate::support::*;

/// Each may name those before it.
const LAYERS: &str = "error typo pace json host embedded shape expr spec options verdict events engine env observe plan \
                      runner verbs report search library cli";
/// The three meet in the traits `Verb` and `Action`.
const UPWARD: [&str; 2] = ["plan names verbs", "runner names verbs"];
/// Lower layers that a layer has to do without.
const OUT_OF_BOUNDS: [(&str, &str); 3] =
    [("verdict", "host embedded"), ("plan", "engine observe"), ("report", "engine env observe plan runner verbs")];

#[test]
fn imports_point_down() {
    let layers: Vec<&str> = LAYERS.split_whitespace().collect();
    let source = repository().join("harness/src");
    for file in files_under(&source) {
        let top = file.strip_prefix(&source).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main"].contains(&top) {
            continue;
        }
        let own = layers.iter().position(|layer| *layer == top).unwrap_or_else(|| panic!("give {top} its layer"));
        let text = std::fs::read_to_string(&file).unwrap();
        for (index, other) in layers.iter().enumerate() {
            let is_named = text.contains(&format!("crate::{other}::")) || text.contains(&format!("crate::{other};"));
            let is_below = index <= own || UPWARD.contains(&format!("{top} names {other}").as_str());
            let is_barred = OUT_OF_BOUNDS.iter().any(|(layer, barred)| *layer == top && barred.contains(other));
            assert!(!is_named || is_below && !is_barred, "{} names {other}", file.display());
        }
        assert!(top == "engine" || !text.contains("bollard"), "{} names bollard", file.display());
    }
}

#[test]
fn every_scenario_is_built_in() {
    let listed = Desk::new().exits(0, &["list"]);
    for entry in std::fs::read_dir(repository().join("scenarios")).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        let Some(name) = file.strip_suffix(".yaml") else { continue };
        let remedy = format!("ln -s ../../../scenarios/{file} harness/embedded/scenarios/");
        assert!(listed.lines().any(|line| line == name), "run `{remedy}`");
    }
}
