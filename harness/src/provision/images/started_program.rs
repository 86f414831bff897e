//! Decides whether a container starts an image's binary, if the image has other programs too.

use std::path::Path;

use serde_json::Value;

use crate::json::{items, text};
use crate::spec::ImageSpec;

#[derive(Clone)]
pub struct StartedProgram {
    /// The file names of the binary and of the links to it.
    names: Vec<String>,
    entrypoint: Vec<String>,
}

impl StartedProgram {
    /// `None` if the binary is the only program, so that any container of the image runs it.
    pub fn of(spec: &ImageSpec) -> Option<Self> {
        let binary = spec.binary_path();
        let links = spec.links.iter().flatten().filter(|(_, target)| file_name(target) == file_name(&binary));
        let names = links.map(|(link, _)| link).chain([&binary]).map(|path| file_name(path).to_owned()).collect();
        let entrypoint = spec.entrypoint.clone().unwrap_or(vec![binary]);
        spec.has_other_programs().then_some(Self { names, entrypoint })
    }

    /// Whether the container's command line names the binary, even inside a script for a shell.
    pub fn is_named_by(&self, container: &Value) -> bool {
        let command = items(&container["command"]);
        let entrypoint = self.entrypoint.iter().map(String::as_str).filter(|_| command.is_empty());
        let arguments = entrypoint.chain(command.iter().chain(items(&container["args"])).map(text));
        let mut words =
            arguments.flat_map(|argument| argument.split(|c: char| c.is_whitespace() || ";&|()'\"".contains(c)));
        words.any(|word| self.names.iter().any(|name| name == file_name(word)))
    }
}

fn file_name(path: &str) -> &str {
    Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case(json!({}), false)]
    #[case(json!({"command": ["/bin/app-helper"]}), false)]
    #[case(json!({"args": ["/bin/app"]}), true)]
    #[case(json!({"command": ["role"]}), true)]
    #[case(json!({"command": ["sh", "-c", "cd /tmp && exec app;"]}), true)]
    fn another_program_of_the_image_does_not_count(#[case] container: Value, #[case] expected: bool) {
        let spec = json!({"path": "/bin/app", "packages": [], "links": {"/bin/role": "app"}, "entrypoint": ["env"]});
        let program = StartedProgram::of(&serde_json::from_value(spec).unwrap()).unwrap();
        assert_eq!(program.is_named_by(&container), expected);
    }
}
