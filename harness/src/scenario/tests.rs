//! What the steps of a file come to: the objects that they send and the words that they run.

use serde_json::{Value, json};

use super::*;
use crate::error::Result;

struct Files(tempfile::TempDir);

impl Files {
    /// `rest` is a scenario after its name and clusters.
    fn scenario(rest: &str) -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        files.with("s.yaml", &format!("name: s\nclusters: {{hub: {{}}, spoke: {{}}}}\n{rest}"))
    }

    fn with(self, name: &str, text: &str) -> Self {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
        self
    }

    fn plan(&self, choices: &Choices) -> Result<Plan> {
        Ok(Plan::all(&Scenario::find(&self.0.path().join("s.yaml"))?, choices)?.remove(0))
    }

    fn objects(&self) -> Vec<Value> {
        objects(&self.plan(&Choices::default()).unwrap())
    }

    #[track_caller]
    fn is_refused(&self, message: &str) {
        let error = self.plan(&Choices::default()).map(drop).unwrap_err().to_string();
        assert!(error.contains(message), "`{message}` is not in: {error}");
    }
}

/// The steps in the order of a run, with a stack's in place of the verb that calls them.
fn steps(plan: &Plan, sources: &[Located], vars: &Vars) -> Vec<Step> {
    let mut all = Vec::new();
    for source in sources {
        let step = Step::parse(source, vars).unwrap();
        match Call::of(&step, plan, vars, "run").unwrap() {
            Some(call) => all.extend(steps(plan, &call.steps, &call.vars)),
            None => all.push(step),
        }
    }
    all
}

fn objects(plan: &Plan) -> Vec<Value> {
    steps(plan, &plan.steps(), &plan.vars()).into_iter().flat_map(|step| step.objects).map(|object| object.0).collect()
}

fn config_map(metadata: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {metadata}}}")
}

#[test]
fn a_namespace_goes_to_the_objects_that_name_none() {
    let inline = config_map("{name: c}");
    let files = Files::scenario(&format!(
        "steps:
  - apply: {{cluster: hub, namespace: x, file: m.yaml}}
  - apply: {{cluster: hub, namespace: y, manifest: {inline}}}
  - apply: {{cluster: hub, namespace: '', manifest: {inline}}}"
    ));
    let files = files.with("m.yaml", &[config_map("{name: a}"), config_map("{name: b, namespace: x}")].join("\n---\n"));
    let namespaces: Value = files.objects().iter().map(|object| object["metadata"]["namespace"].clone()).collect();
    assert_eq!(namespaces, json!(["x", "x", "y", null]));

    let files = files.with("m.yaml", &config_map("{name: a, namespace: other}"));
    files.is_refused("m.yaml:1: ConfigMap other/a is not in the step's namespace, x");
}
