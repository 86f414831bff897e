//! A file's place says what it may touch. These need no Docker.

use hubspoke_test_support::repository;

use crate::support::*;

/// Each module may import only those before it, so there can be no cycle.
const LAYERS: &str = "error typo time_limits json host embedded host_inputs shape expr spec options params verdict events \
                      docker cluster observe runtime actions plan executor provision report search api cli";
/// Earlier modules that a module may not import either.
const FORBIDDEN: [(&str, &str); 4] = [
    ("verdict", "host embedded"),
    ("plan", "docker observe"),
    ("executor", "docker observe"),
    ("report", "docker cluster observe runtime actions plan executor provision"),
];

/// The top-level modules that `text` names.
fn imports(text: &str) -> Vec<&str> {
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    paths.filter_map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next()).collect()
}

#[test]
fn imports_run_one_way() {
    let layers: Vec<&str> = LAYERS.split_whitespace().collect();
    let source = repository().join("harness/src");
    for file in files_under(&source).into_iter().filter(|file| file.extension().is_some_and(|end| end == "rs")) {
        let relative = file.strip_prefix(&source).unwrap();
        let module = relative.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if module == "lib" {
            continue;
        }
        let own = layers.iter().position(|layer| *layer == module).unwrap_or_else(|| panic!("add {module} to LAYERS"));
        let forbidden = FORBIDDEN.iter().find(|(layer, _)| *layer == module).map_or("", |(_, forbidden)| forbidden);
        let text = std::fs::read_to_string(&file).unwrap();
        // A grouped import, or a name that the crate root exports, counts as an unknown module and fails too.
        for import in imports(&text) {
            let is_allowed = layers[..=own].contains(&import) && !forbidden.split(' ').any(|name| name == import);
            assert!(is_allowed, "{} imports `crate::{import}`", relative.display());
        }
        let depth = relative.iter().count() - usize::from(relative.ends_with("mod.rs"));
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        assert!(!code.contains(&"super::".repeat(depth)), "{} reaches another module by `super`", relative.display());
        assert!(module == "docker" || !text.contains("bollard"), "{} names bollard", relative.display());
    }
}

#[test]
fn every_scenario_is_built_in() {
    let listed = Workdir::new().exits(0, &["list"]);
    for entry in std::fs::read_dir(repository().join("scenarios")).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        let Some(name) = file.strip_suffix(".yaml") else { continue };
        assert!(listed.lines().any(|line| line == name), "{file} is not built in");
    }
}
