//! `up`, `--keep` and `down`, and what other tools do with clusters that are left running.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

fn kind_clusters() -> String {
    printed(tool("kind").args(["get", "clusters"]))
}

#[test]
fn a_kept_run_is_a_kind_cluster_until_down() {
    let workdir = Workdir::with("{name: s, clusters: {main: {}}, steps: []}");
    let said = workdir.exits(0, &["run", "s.yaml", "--keep"]);
    let Kept(run) = &Kept(workdir.run_id());
    assert_has(&said, &[&format!("hubspoke down {run}"), "main: kubectl --kubeconfig"]);
    assert_has(&workdir.exits(0, &["clean"]), &[&format!("left run {run}: it is kept")]);
    assert_has(&kind_clusters(), &[&format!("hubspoke-{run}-main")]);

    let ports = docker(&["port", &node(run, "main")]);
    assert!(!ports.is_empty() && ports.lines().all(|line| line.contains("-> 127.0.0.1:")), "{ports}");
    let kept = workdir.events().into_iter().find(|event| event["event"] == "kept").unwrap();
    let kubeconfig = std::path::PathBuf::from(kept["clusters"][0][1].as_str().unwrap());
    assert_eq!(kubeconfig.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let in_another_cache =
        |arguments: &[&str]| exits(0, workdir.command(arguments).env("HUBSPOKE_CACHE", workdir.path("c")));
    assert_has(&in_another_cache(&["down"]), &["no run is kept"]);
    assert_has(&in_another_cache(&["down", "--all"]), &["no run is kept"]);
    assert_eq!(holdings(run).len(), 3);
    in_another_cache(&["down", run]);
    assert_eq!(holdings(run), [""; 0]);
    assert!(!kubeconfig.exists() && !kind_clusters().contains(run));
}

#[test]
fn a_fleet_leaves_an_existing_hub_as_it_found_it() {
    let workdir = Workdir::new();
    let exports = printed(&mut workdir.command(&["up", "--spokes", "1"]));
    let exported = |name: &str| {
        exports.lines().find_map(|line| line.strip_prefix(&format!("export {name}="))).unwrap().trim_matches('\'')
    };
    let Kept(run) = &Kept(exported("HUBSPOKE_RUN").into());
    let kinds = "managedclusters,namespaces,clusterroles,clusterrolebindings,certificatesigningrequests";
    let kubectl = |cluster: &str, arguments: &[&str]| {
        docker(
            &[&["exec", &node(run, cluster), "kubectl", "--kubeconfig=/etc/kubernetes/admin.conf"], arguments].concat(),
        )
    };
    let inventory =
        || kubectl("hub", &["get", kinds, "-o", "name"]) + &kubectl("spoke1", &["get", "namespaces", "-o", "name"]);
    let before = inventory();
    assert_has(&before, &["managedcluster.cluster.open-cluster-management.io/spoke1"]);

    let hub = format!("hub={}", exported("KUBECONFIG_HUB"));
    workdir.exits(0, &["run", "fleet-join", "--set", &hub, "--set", "clusters=7", "--set", "shards=2"]);
    assert_eq!(workdir.report()["measurements"][0]["stages"][1]["reached"], 8, "the fleet and the kind spoke");
    assert_eq!(inventory(), before);
    let measurement = &workdir.report()["measurements"][0];
    assert!(measurement["resources"].is_null() && measurement["latency"]["priorityLevels"].is_array(), "{measurement}");
    assert_has(&measurement["missing"].to_string(), &["existing cluster"]);

    let run_on_the_spoke = |status, server: &str| {
        let clusters = json!({"hub": {"kubeconfig": exported("KUBECONFIG_HUB")}, "load": {"kubeconfig": exported("KUBECONFIG_SPOKE1")}});
        let fleet = json!({"hub": "hub", "count": 7, "shards": 2, "runsOn": "load", "with": {"server": server}});
        let shards = json!({"cluster": "load", "object": "pods", "selector": "app=fleet", "count": 2});
        workdir.write(
            "s.yaml",
            json!({"name": "s", "clusters": clusters, "steps": [{"fleet": fleet}, {"eventually": shards}]}).to_string(),
        );
        let said = workdir.exits(status, &["run", "s.yaml"]);
        assert_eq!(inventory(), before);
        said
    };
    // The hub's kubeconfig has a loopback address, which in a pod is the pod itself.
    assert_has(&run_on_the_spoke(1, ""), &["cannot reach the hub at https://127.0.0.1:"]);
    let address =
        kubectl("hub", &["get", "endpointslices", "kubernetes", "-o", "jsonpath={.endpoints[0].addresses[0]}"]);
    run_on_the_spoke(0, &format!("https://{}:6443", address.trim()));
}
