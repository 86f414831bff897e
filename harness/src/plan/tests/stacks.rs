//! Tests a stack's presets and images, the order of its import, and the values that the `upstream` stack rejects.

use super::*;

const STACK: &str = "
name: own
presets: {store: {apiOnly: true, flags: {apiServer: {v: 1, event-ttl: 1m}}}}
components: {product: {preset: store, steps: []}}
import:
  first: cluster
  hub: [{name: on the hub, save: {as: b, value: params.a}}]
  cluster: [{name: on the spoke, save: {as: a, value: '1'}}]
  joined: {cluster: '${hub}', object: 'configmap/${b}'}
";

/// The stack has the name of a built-in one, as a user's own may.
fn scenario(hub: &str, step: &str) -> Files {
    let text = format!("name: s\nstack: argocd\nclusters: {{hub: {hub}, spoke: {{}}}}\nsteps: [{step}]");
    Files::scenario("").with("s.yaml", &text).with("argocd/stack.yaml", STACK)
}

#[test]
fn a_cluster_adds_to_its_preset() {
    let files = scenario("{preset: store, flags: {apiServer: {v: 2}}}", "install: {cluster: hub, component: product}");
    let plan = files.plan(&Options::new()).unwrap();
    let settings = json!(plan.inputs.topology["hub"].settings());
    assert_eq!(
        [&settings["apiOnly"], &settings["flags"]],
        [&json!(true), &json!({"apiServer": {"v": "2", "event-ttl": "1m"}})]
    );
}

#[rstest]
#[case("{apiOnly: true}", "product needs `hub: {preset: store}`")]
#[case("{preset: stor}", "did you mean `store`")]
fn a_component_needs_its_preset(#[case] hub: &str, #[case] message: &str) {
    scenario(hub, "install: {cluster: hub, component: product}").is_refused(message);
}

#[test]
fn an_import_can_start_on_the_spoke() {
    let plan = scenario("{}", "import: {hub: hub, cluster: spoke}").plan(&Options::new()).unwrap();
    assert_eq!(outline(&plan, json!({"a": 1}))[1..], ["1.1 on the spoke", "1.2 on the hub"]);
}

#[rstest]
#[case("files: {a: b}", "must be an absolute path")]
#[case("binary: a, links: {/app: b}", "already has something at /app")]
#[case("packages: ['git curl']", "not the name of one Debian package")]
fn an_image_that_cannot_be_built_is_refused(#[case] keys: &str, #[case] message: &str) {
    Files::scenario(&format!("images: {{app: {{{keys}}}}}\nsteps: []")).is_refused(message);
}

#[rstest]
#[case("install: {cluster: hub, component: hub", "{createBootstrapSA: false}", "remove `createBootstrapSA`")]
#[case("install: {cluster: hub, component: hub", "{images: {tag: v1}}", "the stack chooses the images")]
#[case("import: {hub: hub, cluster: spoke", "{images: {overrides: {workImage: a}}}", "the stack chooses the images")]
#[case("import: {hub: hub, cluster: spoke", "{klusterlet: {clusterName: other}}", "use the import's `as`")]
#[case("import: {hub: hub, cluster: spoke", "{klusterlet: {mode: Default}}", "use the import's `as` and `mode`")]
#[case("import: {hub: hub, cluster: spoke", "{bootstrapHubKubeConfig: a}", "the stack creates the kubeconfigs")]
fn a_chart_value_that_the_stack_would_override_is_refused(
    #[case] step: &str,
    #[case] values: &str,
    #[case] message: &str,
) {
    Files::scenario(&format!("stack: upstream\nsteps: [{step}, with: {{values: {values}}}}}]")).is_refused(message);
}

#[rstest]
#[case("{}", "{}", "does not use `${runsOn}`")]
#[case("{}", "{kubeconfig: k}", "cannot reach a kind hub")]
fn a_fleet_that_would_not_run_where_it_is_told_is_refused(
    #[case] hub: &str,
    #[case] load: &str,
    #[case] message: &str,
) {
    let steps = "steps: [fleet: {hub: hub, count: 1, runsOn: load}]";
    Files::scenario("")
        .with("k", "")
        .with("stack.yaml", "{name: own, fleet: {steps: [settle: {clusters: ['${hub}']}], cleanup: []}}")
        .with("s.yaml", &format!("name: s\nstack: .\nclusters: {{hub: {hub}, load: {load}}}\n{steps}"))
        .is_refused(message);
}
