//! Tests how the planner handles Kubernetes versions, upgrades and backups.

use super::*;
use crate::spec::Provider;

pub(super) fn clusters(hub: &str, steps: &str) -> Files {
    let scenario =
        format!("name: s\nparams: {{v: 1.30, none: ''}}\nclusters: {{hub: {hub}, spoke: {{}}}}\nsteps: [{steps}]");
    Files::scenario("").with("s.yaml", &scenario)
}

fn versions(files: &Files, options: &Options) -> Value {
    let plan = files.plan(options).unwrap();
    let version = |provider: &Provider| match provider {
        Provider::Kind { kubernetes, .. } => json!(kubernetes),
        Provider::Existing { .. } => json!("existing"),
    };
    plan.inputs.topology.values().map(version).collect()
}

#[rstest]
fn a_version_is_read_however_it_is_typed(#[values("'1.30'", "1.30", "v1.30", "'${v}'")] typed: &str) {
    let files = clusters(&format!("{{kubernetes: {typed}}}"), "upgrade: {cluster: hub, kubernetes: 1.31}");
    assert_eq!(versions(&files, &Options::new()), json!(["1.30", null]));
}

#[test]
fn a_flag_for_one_cluster_wins_in_any_order() {
    let files = clusters("{kubernetes: '${none}'}", "");
    assert_eq!(versions(&files, &Options::new()), json!([null, null]));
    assert_eq!(versions(&files, &Options::new().kubernetes("hub=1.29").kubernetes("1.32")), json!(["1.29", "1.32"]));
}

#[test]
fn a_version_that_is_newer_than_the_list_has_its_own_node_image() {
    let files = clusters("{kubernetes: 1.38}", "upgrade: {cluster: hub, kubernetes: 1.39}");
    let options = Options::new().node_image("1.38=old").node_image("v1.39=new");
    assert_eq!(versions(&files, &options), json!(["1.38", null]));
    assert_eq!(options.chosen_node_image("1.39".parse().ok()), Some("new"));
    assert_eq!(options.chosen_node_image(None), None);
    assert_eq!(json!([options.version_of(None), options.node_image("own").version_of(None)]), json!(["1.34", null]));
}

#[rstest]
#[case("1.30=image", "--node-image 1.30=... is never used")]
#[case("one=image", "unknown Kubernetes version `one`")]
fn a_node_image_has_to_be_used(#[case] flag: &str, #[case] message: &str) {
    let scenario = Scenario::find(&clusters("{}", "outage: hub").0.path().join("s.yaml")).unwrap();
    let error = Plan::of_all(&[scenario], &Options::new().node_image(flag)).map(drop).unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

const OLD: &str = "{kubernetes: '1.32'}";

#[rstest]
#[case("{kubernetes: 1.3}", "", "s.yaml:3: unknown Kubernetes version `1.3`; choose a minor version from 1.29 to 1.37")]
#[case("{kubernetes: 1.38}", "", "pass `--node-image 1.38=IMAGE`")]
#[case("{kubernetes: 1.37}", "upgrade: {cluster: hub, kubernetes: 1.38}", "pass `--node-image 1.38=IMAGE`")]
#[case("{kubernetes: 1.33.2}", "", "unknown Kubernetes version `1.33.2`")]
#[case("{kubernetes: 1.33, kubeconfig: k}", "", "give `kubeconfig` or `kubernetes`")]
#[case("{}", "upgrade: {cluster: hub, kubernetes: 1.34}", "names no version to upgrade from")]
#[case("{kubernetes: 1.34}", "upgrade: {cluster: hub, kubernetes: 1.34}", "can be upgraded only to 1.35")]
#[case(OLD, "upgrade: {cluster: hub, kubernetes: 1.34}", "can be upgraded only to 1.33")]
#[case(OLD, "upgrade: {cluster: hub, kubernetes: 1.31}", "can be upgraded only to 1.33")]
#[case(OLD, "outage: hub, upgrade: {cluster: hub, kubernetes: 1.33}", "hub is not up")]
#[case(
    OLD,
    "parallel: [[upgrade: {cluster: hub, kubernetes: 1.33}], [outage: hub]]",
    "put those steps into one branch"
)]
#[case("{kubeconfig: k}", "backup: {cluster: hub, as: b}", "hub is an existing cluster")]
#[case(OLD, "stop: hub, backup: {cluster: hub, as: b}", "hub is not running")]
#[case(OLD, "backup: {cluster: hub, as: ../b}", "not a valid backup name")]
#[case(OLD, "backup: {cluster: hub, as: night}, create: {cluster: hub, from: night}", "`destroy` it first")]
#[case(
    OLD,
    "backup: {cluster: hub, as: night}, destroy: hub, create: {cluster: hub, from: nigth}",
    "did you mean `night`"
)]
#[case(OLD, "backup: {cluster: spoke, as: b}, destroy: hub, create: {cluster: hub, from: b}", "is a backup of spoke")]
fn mistakes_show_before_a_boot(#[case] hub: &str, #[case] steps: &str, #[case] message: &str) {
    clusters(hub, steps).is_refused(message);
}

#[test]
fn a_restored_cluster_has_the_version_of_its_backup() {
    let upgrade = "upgrade: {cluster: hub, kubernetes: 1.33}";
    let steps =
        |create: &str| format!("backup: {{cluster: hub, as: b}}, {upgrade}, destroy: hub, create: {create}, {upgrade}");
    let plan = clusters(OLD, &steps("{cluster: hub, from: b}")).plan(&Options::new()).unwrap();
    assert_eq!(json!(plan.needs.upgrades), json!(["1.33"]));
    clusters(OLD, &steps("hub")).is_refused("runs Kubernetes 1.33");
}
