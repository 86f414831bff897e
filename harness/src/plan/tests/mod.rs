//! Tests the planned steps of a file: the objects that they send and the commands that they run.

mod charts;
mod checkpoints;
mod cluster_settings;
mod defaults;
mod document;
mod images;
mod include;
mod params_on;
mod rules;
mod sources;
mod stacks;
mod step_inputs;
mod tree;
mod versions;

use std::any::Any;

use rstest::rstest;
use serde_json::{Value, json};

use super::*;
use crate::actions::{Apply, Helm, RunCommand};
use crate::params::KnownValues;

pub struct Files(pub tempfile::TempDir);

impl Files {
    /// `rest` is a scenario after its name and clusters.
    pub fn scenario(rest: &str) -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        files.with("s.yaml", &format!("name: s\nclusters: {{hub: {{}}, spoke: {{}}}}\n{rest}"))
    }

    pub fn with(self, name: &str, text: &str) -> Self {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
        self
    }

    pub fn plan(&self, options: &Options) -> Result<Plan> {
        Ok(Plan::of(&Scenario::find(&self.0.path().join("s.yaml"))?, options)?.remove(0))
    }

    fn objects(&self) -> Vec<Value> {
        objects(&self.plan(&Options::new()).unwrap())
    }

    #[track_caller]
    fn is_refused(&self, message: &str) {
        let error = self.plan(&Options::new()).map(drop).unwrap_err().to_string();
        assert!(error.contains(message), "`{message}` is not in: {error}");
    }
}

/// Calls `visit` with each enabled step, in the order of a run in which `saved` has been saved.
fn visit_all(plan: &Plan, saved: Value, visit: &mut dyn FnMut(&Step)) {
    fn descend(step: &Step, plan: &Plan, known: &KnownValues, visit: &mut dyn FnMut(&Step)) {
        match &step.kind {
            StepKind::Disabled => {}
            StepKind::Deferred(deferred) => {
                descend(&deferred.resolve(step, &plan.inputs, known).unwrap().0, plan, known, visit)
            }
            _ => {
                visit(step);
                step.children().iter().for_each(|inner| descend(inner, plan, known, visit));
            }
        }
    }
    let known =
        KnownValues { run_id: "run".into(), saved: saved.as_object().cloned().unwrap(), ..KnownValues::default() };
    plan.steps.iter().for_each(|step| descend(step, plan, &known, visit));
}

/// Calls `read` with each action of type `A`, and joins the results.
fn gather<A: 'static, T>(plan: &Plan, read: impl Fn(&A) -> Vec<T>) -> Vec<T> {
    let mut all = Vec::new();
    visit_all(plan, json!({}), &mut |step| {
        if let StepKind::Action(action) = &step.kind {
            all.extend((&**action as &dyn Any).downcast_ref().into_iter().flat_map(&read));
        }
    });
    all
}

/// The ID and the title of each enabled step.
fn outline(plan: &Plan, saved: Value) -> Vec<String> {
    let mut lines = Vec::new();
    visit_all(plan, saved, &mut |step| lines.push(format!("{} {}", step.id, step.title)));
    lines
}

fn objects(plan: &Plan) -> Vec<Value> {
    gather(plan, |apply: &Apply| apply.objects.iter().map(|object| object.0.clone()).collect())
}

fn config_map(metadata: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {metadata}}}")
}

#[test]
fn paths_start_at_the_scenario_that_beside_names() {
    let files = |other: &str| {
        Files::scenario(&format!("beside: {other}\nsteps: [{{apply: {{cluster: hub, file: m.yaml}}}}]"))
            .with("other/o.yaml", "")
            .with("other/m.yaml", &config_map("{name: c}"))
    };
    assert_eq!(files("other/o.yaml").objects()[0]["metadata"]["name"], "c");
    files("other/").is_refused("is a directory");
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

fn set(name: &str, value: &str) -> Options {
    Options::new().set(name, value)
}

/// The words of every `run`, and then its environment.
fn words(plan: &Plan) -> Vec<String> {
    gather(plan, |run: &RunCommand| run.command.iter().chain(run.env.values()).map(|word| word.0.clone()).collect())
}

#[rstest]
fn a_number_stays_as_written_in_text(
    #[values("1.10", "007", "008", "1e3", "0x1F", "+1", "1_000", "1.", "-0", "123456789012345678901234")] typed: &str,
) {
    let scenario = "about: é
stack: .
params: {own: &own TYPED, alias: *own, varied: 1, given: 1}
variants: {only: {params: {varied: TYPED}}}
steps:
  - run: {command: [TYPED, '${own}', '${alias}', '${varied}', '${given}'], env: {<<: {A: TYPED}, B: '${own}'}}
  - install: {cluster: hub, component: outer, with: {literal: TYPED, passed: '${given}'}}";
    let stack = "name: own
params: {wide: TYPED}
components:
  outer:
    params: {literal: 1, passed: 1}
    steps:
      - run: {command: ['${literal}', '${wide}']}
      - install: {cluster: hub, component: inner, with: {again: '${passed}'}}
  inner:
    params: {again: 1, fallback: TYPED}
    steps: [run: {command: ['${fallback}', sh, -c, 'echo ${again}', 'v${again}']}]";
    let files = Files::scenario(&scenario.replace("TYPED", typed)).with("stack.yaml", &stack.replace("TYPED", typed));
    let plan = files.plan(&set("given", typed)).unwrap();
    assert_eq!(words(&plan).join(" "), "# # # # # # # # # # sh -c echo # v#".replace('#', typed));
    assert!(plan.inputs.params_as_written().values().all(|value| value == typed));
}

#[test]
fn a_param_is_text_where_kubernetes_wants_text_and_else_a_number() {
    let manifest = "apiVersion: v1
kind: ConfigMap
metadata: {name: '${n}', labels: '${labels}', annotations: {'${v}': '${on}'}}
data: {v: '${v}', list: 'x${list}'}
---
apiVersion: v1
kind: Service
metadata: {name: a}
spec: {selector: {v: '${v}'}, ports: [targetPort: '${n}']}
---
apiVersion: example.org/v1
kind: Own
metadata: {name: a}
data: {size: '${n}'}
spec:
  replicas: ${n}
  version: ${v}
  defaultMode: 0644
  shareProcessNamespace: ${on}
  serviceAccountName: ${n}
  containers: [{image: '${v}', args: ['${v}'], env: [{name: A, value: '${n}'}], stdin: '${on}'}]";
    let files = Files::scenario(
        "params: {v: 4.9, n: 002, on: true, labels: {v: 1.10}, list: [1.10, 0x10]}
steps: [{when: params.n > 1 && params.v < 4.2, apply: {cluster: hub, file: m.yaml}}]",
    );
    let sent = objects(&files.with("m.yaml", manifest).plan(&set("v", "4.10")).unwrap());
    assert_eq!(sent[0]["metadata"], json!({"name": "002", "labels": {"v": "1.10"}, "annotations": {"4.10": "true"}}));
    assert_eq!(sent[0]["data"], json!({"v": "4.10", "list": "x[1.10,16]"}));
    assert_eq!(sent[1]["spec"], json!({"selector": {"v": "4.10"}, "ports": [{"targetPort": 2}]}));
    assert_eq!(sent[2]["data"], json!({"size": 2}));
    let container = json!({"image": "4.10", "args": ["4.10"], "env": [{"name": "A", "value": "002"}], "stdin": true});
    assert_eq!(
        sent[2]["spec"],
        json!({"replicas": 2, "version": "4.10", "defaultMode": 420, "shareProcessNamespace": true, "serviceAccountName": "002", "containers": [container]})
    );
}

#[test]
fn checks_and_charts_keep_the_spelling_of_a_number() {
    let files = Files::scenario(
        "params: {v: 1.10, list: []}
steps:
  - helm: {cluster: hub, release: r, namespace: n, repo: r, chart: c, version: 1.10, values: {tag: 1.20, size: 1.50}}
  - eventually: {any: [{cluster: hub, absent: {apiVersion: v1, kind: Pod, metadata: {labels: {v: '${v}'}}}}]}
  - run: {command: '${list}', env: {COMMIT: 123e4567}}",
    );
    let plan = files.plan(&set("list", r#"["echo", 1.10]"#)).unwrap();
    let helm = &gather(&plan, |helm: &Helm| vec![helm.clone()])[0];
    assert_eq!(helm.version.as_ref().unwrap().0, "1.10");
    assert_eq!(json!(helm.values.0), json!([{"tag": "1.20", "size": 1.5}]));
    assert_eq!(plan.needs.checked[0].partial.0["metadata"]["labels"]["v"], "1.10");
    assert_eq!(words(&plan), ["echo", "1.10", "123e4567"]);
}

#[test]
fn allowed_tells_two_spellings_apart() {
    let files = Files::scenario("params: {v: 4.9}\nallowed: {v: [4.9, 4.10]}\nsteps: []");
    assert_eq!(files.plan(&set("v", "4.10")).unwrap().inputs.scenario.file.allowed["v"], [4.9, 4.1]);
    let error = files.plan(&set("v", "4.1")).map(drop).unwrap_err().to_string();
    assert!(error.starts_with("--set v: unknown `v` value `4.1`"), "{error}");
}

#[test]
fn a_value_that_replaces_a_param_does_not_take_its_spelling() {
    let files = Files::scenario(&format!("params: {{v: 1.10}}\nsteps: [{}, run: {{command: ['${{v}}']}}]", save("v")));
    assert_eq!(outline(&files.plan(&Options::new()).unwrap(), json!({"v": 2}))[1], "2 run 2");
}

fn save(name: &str) -> String {
    format!("save: {{as: {name}, cluster: hub, object: {{apiVersion: v1, kind: Node}}, value: object.metadata.name}}")
}

fn applying(manifests: &str) -> Files {
    Files::scenario("steps: [apply: {cluster: hub, file: m.yaml}]").with("m.yaml", manifests)
}

const HEAD: &str = "apiVersion: v1\nkind: ConfigMap\n";
const JSON: &str = "{\n\t\"apiVersion\": \"v1\",\n\t\"kind\": \"ConfigMap\",\n\t\"metadata\": {\"name\": \"a\"}\n}";

#[rstest]
#[case::null_keys(format!("{HEAD}metadata:\n  name: a\n  namespace:\n  labels:\n  creationTimestamp: null"), 1)]
#[case::empty_namespace(config_map("{name: a, namespace: ''}"), 1)]
#[case::duplicate_keys(format!("{HEAD}metadata: {{name: b, namespace: b}}\nmetadata: {{name: c, name: a}}"), 1)]
#[case::merge_keys(config_map("{<<: {name: b}, name: a}"), 1)]
#[case::typed_list("{apiVersion: v1, kind: ConfigMapList, items: [metadata: {name: a}, metadata: {name: a}]}", 2)]
#[case::nested_lists(format!("{{kind: List, items: [{{kind: List, items: [{JSON}]}}, {JSON}]}}"), 2)]
#[case::empty_lists(format!("kind: List\n---\n{{kind: PodList, items: null}}\n---\n{JSON}"), 1)]
#[case::empty_documents(format!("---\n# Source: a\n---\n{JSON}\n--- # b\nnull\n---\n{JSON}\n...\n"), 2)]
#[case::concatenated_json(format!("{JSON}{JSON}\n\n{JSON}\n"), 3)]
#[case::json_and_then_yaml(format!("{JSON}\n{JSON}\n---\n{}", config_map("{name: a}")), 3)]
#[case::files_joined_by_cat(format!("{HEAD}metadata: {{name: a}}\n---# b\n\u{feff}{HEAD}metadata: {{name: a}}"), 2)]
#[case::long_comment(format!("kind: List\nitems:\n-\n{}  {}", "# off\n".repeat(100), config_map("{name: a}")), 1)]
#[case::from_windows(format!("\u{feff}{JSON}\n{JSON}\n").replace('\n', "\r\n"), 2)]
fn manifests_that_kubectl_accepts(#[case] text: impl AsRef<str>, #[case] count: usize) {
    let object: Value = serde_json::from_str(JSON).unwrap();
    assert_eq!(applying(text.as_ref()).objects(), vec![object; count]);
}

#[test]
fn json_that_is_not_yaml_is_read_too() {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "\u{7f}"}});
    assert_eq!(applying(&object.to_string()).objects(), [object]);
}

#[test]
fn a_manifest_may_have_fields_that_a_check_may_not() {
    let object = json!({
        "apiVersion": "example.org/v1", "kind": "AllowList", "metadata": {"name": "a"},
        "name": "b", "labels": ["c"], "count": 3, "for": "\u{1f600}/",
    });
    let escaped = object.to_string().replace("\u{1f600}/", r"\ud83d\ude00\/");
    let inline = Files::scenario(&format!("steps: [apply: {{cluster: hub, manifest: {object}}}]"));
    assert_eq!([applying(&escaped).objects(), inline.objects()].concat(), [object.clone(), object]);
}

#[rstest]
#[case(config_map("{name: a, lables: {}}"), "m.yaml:1: unknown metadata key `lables`; did you mean `labels`?")]
#[case(format!("{HEAD}metadata:\n  name: a\n  labels:\n    v: 1.10"), "m.yaml:6: `v` must be text, and is 1.10;")]
#[case(format!("{HEAD}metadata: {{name: a}}\nnamespace: b"), "m.yaml:4: `namespace` belongs under `metadata`")]
#[case(config_map("{name: ''}"), "this ConfigMap needs `metadata.name`")]
#[case(config_map("[a]"), "this ConfigMap needs `metadata.name`")]
#[case("- a", "m.yaml:1: a manifest is a map")]
#[case("kind: List\nitems:\n  - 3", "m.yaml:3: a manifest is a map")]
#[case("kind: List\nitems: a", "m.yaml:2: invalid type")]
#[case("kind: List\napiVersion: v1\nitems: [metadata: {name: a}]", "m.yaml:3: an object needs `kind`")]
#[case("kind: List\nitems: []", "m.yaml holds no objects")]
#[case(format!("{JSON}\n{JSON}\n{{\"kind\": \"Pod\"}}"), "m.yaml:11: an object needs `apiVersion`")]
#[case(format!("{JSON}\n{{\"kind\": }}"), "m.yaml:6: not valid JSON")]
fn manifests_that_are_refused(#[case] text: impl AsRef<str>, #[case] message: &str) {
    applying(text.as_ref()).is_refused(message);
}

#[rstest]
fn what_is_meant_for_a_shell_needs_expand_false(
    #[values("${HOME}", "${A:-b}", "${open")] script: &str,
    #[values("file: m.yaml", "manifest: OBJECT")] source: &str,
) {
    let object = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, data: {{run: '{script} $${{'}}}}");
    let files = |more: &str| {
        let step = format!("steps: [apply: {{cluster: hub, {}{more}}}]", source.replace("OBJECT", &object));
        Files::scenario(&step).with("m.yaml", &object)
    };
    files("").is_refused("give the step `expand: false`");
    assert_eq!(files(", expand: false").objects()[0]["data"]["run"], format!("{script} $${{"));
}

/// Two stacks that use the same names, for `hub` and `spoke`.
fn two_stacks(steps: &str) -> (Files, Options) {
    let stack = "name: OWN
params: {channel: OWN}
images: {app: {ref: 'OWN:1'}, tool: {binary: bash}, built: {binary: built}}
components:
  app:
    params: {from: null}
    steps: [run: {cluster: '${cluster}', command: ['${from}', '${images.app}']}]
import:
  params: {mode: OWN}
  hub: [run: {cluster: '${hub}', command: ['${channel}', '${mode}', '${images.app}']}]
  cluster:
    - run: {cluster: '${cluster}', command: ['${channel}', '${mode}', '${images.app}']}
    - install: {cluster: '${cluster}', component: app, with: {from: '${channel}'}}
  joined: {cluster: '${hub}', object: {apiVersion: v1, kind: Node}}";
    let mut files = Files::scenario(&format!("stack: one\n{steps}"));
    for name in ["one", "two"] {
        files =
            files.with(&format!("{name}/stack.yaml"), &stack.replace("OWN", name)).with(&format!("{name}/built"), "");
    }
    let stacks = vec![format!("spoke={}", files.0.path().join("two").display())];
    (files, Options { stacks, ..Options::new() })
}

const IMPORT: &str = "steps: [import: {hub: hub, cluster: spoke}]";

#[test]
fn each_side_of_an_import_sees_its_own_stack() {
    let (files, options) = two_stacks(IMPORT);
    let plan = files.plan(&options).unwrap();
    assert_eq!(words(&plan).join(" "), "one one app two two spoke/app two spoke/app");
    assert_eq!(json!(plan.needs.images), json!({"hub": ["app"], "spoke": ["spoke/app"]}));
    // One program on PATH is one image, but a binary beside each stack is two.
    assert_eq!(
        plan.inputs.images().keys().collect::<Vec<_>>(),
        ["app", "tool", "built", "spoke/app", "spoke/built", "hubspoke-git"]
    );
    assert_eq!(plan.inputs.images()["app"].reference.as_deref(), Some("one:1"));
    assert_eq!(plan.inputs.images()["spoke/app"].reference.as_deref(), Some("two:1"));
    let replaces = |flag: &str, key: &str| {
        files.plan(&options.clone().image(flag, "mine")).unwrap().inputs.image_is_named(key, flag)
    };
    assert!(replaces("app", "spoke/app") && !replaces("spoke/app", "app"));
}

#[rstest]
#[case("channel", ["set", "set"])]
#[case("spoke/channel", ["one", "set"])]
fn set_reaches_every_stack_or_one(#[case] key: &str, #[case] channels: [&str; 2]) {
    let (files, options) = two_stacks(IMPORT);
    let plan = files.plan(&Options { stacks: options.stacks, ..set(key, "set") }).unwrap();
    assert_eq!([&words(&plan)[0], &words(&plan)[3]], channels);
    assert!(plan.inputs.param_names().any(|name| name == key));
}

#[test]
fn a_value_saved_on_the_hub_reaches_the_other_side() {
    let (files, options) = two_stacks(IMPORT);
    let hub = std::fs::read_to_string(files.0.path().join("one/stack.yaml")).unwrap();
    let files = files.with("one/stack.yaml", &hub.replace("hub: [run", &format!("hub: [{}, run", save("channel"))));
    assert_eq!(outline(&files.plan(&options).unwrap(), json!({"channel": "found"}))[3], "1.3 run found");
}

#[test]
fn a_scenarios_image_replaces_that_of_every_stack() {
    let (files, options) = two_stacks(&format!("images: {{app: {{ref: own}}}}\n{IMPORT}"));
    let plan = files.plan(&options).unwrap();
    assert_eq!(json!(plan.needs.images), json!({"hub": ["app"], "spoke": ["app"]}));
    assert_eq!(plan.inputs.images()["app"].reference.as_deref(), Some("own"));
}

#[test]
fn a_stack_that_no_cluster_runs_reserves_no_names() {
    let (files, mut options) = two_stacks(IMPORT);
    options.stacks.push(options.stacks[0].replacen("spoke=", "hub=", 1));
    let plan = files.plan(&options).unwrap();
    assert_eq!(words(&plan).join(" "), "two two app two two app two app");
    assert_eq!(plan.inputs.images()["app"].reference.as_deref(), Some("two:1"));
}
