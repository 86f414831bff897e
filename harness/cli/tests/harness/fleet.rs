//! The virtual fleet under a fault, what `measure` says of it, and what the rollout's judge must not accept.

use crate::support::*;

/// One shard on another cluster, with more spokes than it lets return at once.
const OUTAGE: &str = r#"
name: fleet-outage
clusters: {hub: {}, load: {}}
steps:
  - install: {cluster: hub, component: hub}
  - fleet: {hub: hub, count: 40, runsOn: load}
  - outage: hub
  - restore: hub
  - measure: {as: afterwards, cluster: hub, stages: []}
  - install: {cluster: hub, component: addon, with: {name: late, cached: false, secrets: 6}}
  - eventually:
      within: 5m
      cluster: hub
      count: 40
      object:
        apiVersion: addon.open-cluster-management.io/v1alpha1
        kind: ManagedClusterAddOn
        status: {conditions: [{type: Available, status: "True"}]}
"#;

#[test]
fn a_fleet_works_on_after_an_outage_and_its_requests_are_counted() {
    let workdir = Workdir::with(OUTAGE);
    let said = workdir.exits(0, &["run", "s.yaml"]);
    assert_has(&said, &["/s  virtual-spoke ", "/s  late-manager get secrets"]);
    let report = workdir.report();
    let mut requests = report["measurements"][0]["requests"].as_array().unwrap().iter();
    let csrs = requests.find(|rate| rate["verb"] == "create" && rate["resource"] == "certificatesigningrequests");
    assert_eq!(csrs.map(|rate| (&rate["client"], &rate["total"])), Some((&"virtual-spoke".into(), &40.into())));
    let on_the_hub = report["measurements"][0]["resources"]["containers"].to_string();
    assert!(on_the_hub.contains("late-manager") && !on_the_hub.contains("fleet"), "{on_the_hub}");
    let page = workdir.read("hubspoke-out/report.html");
    assert_has(&page, &["Requests per second from late-manager"]);
}

/// Cut short, the fixed manager looks as it does on a starved machine: most clusters are still waiting for the addon.
#[test]
fn a_rollout_that_is_only_late_is_not_the_reported_bug() {
    let workdir = Workdir::new();
    let said = workdir.exits(1, &["run", "addon-rollout", "--variant=fixed", "--set=deadline=16s"]);
    // Either the control is not everywhere yet, or it got there only just now.
    let mut objections = said.lines().filter(|line| line.trim_start().starts_with("false"));
    assert!(objections.any(|line| line.contains("control")), "{said}");
    assert_eq!(workdir.report()["verdict"], "inconclusive");
}
