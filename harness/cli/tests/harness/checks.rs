//! No check passes by accident.

use std::time::Duration;

use hubspoke::{Check, Clusters, Judge, Verdict};
use rstest::rstest;
use serde_json::{Value, json};

use crate::support::*;

fn labelled(mut object: Value) -> Value {
    object["metadata"]["labels"] = json!({"set": "letters"});
    object
}

fn letters(data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"labels": {"set": "letters"}}, "data": data})
}

/// Has the ConfigMap `blip` exist for an instant, some time after this returns.
async fn blip_during<T>(client: kube::Client, step: impl Future<Output = T>) -> T {
    let maps = kube::Api::<k8s_openapi::api::core::v1::ConfigMap>::default_namespaced(client);
    let blips = async {
        loop {
            tokio::time::sleep(BRIEF).await;
            maps.create(&Default::default(), &serde_json::from_value(config_map("blip", json!({}))).unwrap())
                .await
                .unwrap();
            maps.delete("blip", &Default::default()).await.unwrap();
        }
    };
    let result = tokio::select! { result = step => result, never = blips => never };
    let _ = maps.delete("blip", &Default::default()).await;
    result
}

#[rstest]
#[tokio::test]
async fn each_object_check_fails_when_it_should(#[future(awt)] mut one_cluster: Clusters) {
    let main = &mut one_cluster;
    main.apply("main", labelled(config_map("a", json!({"ready": "yes", "same": "x"})))).await.unwrap();
    main.apply("main", labelled(config_map("b", json!({"ready": "no", "same": "x"})))).await.unwrap();
    let ready = || letters(json!({"ready": "yes"}));
    let unserved = || json!({"apiVersion": "example.test/v1", "kind": "Widget"});

    let true_checks = [
        Check::object("main", ready()).count(1),
        Check::absent("main", config_map("c", Value::Null)),
        Check::every("main", letters(json!({"same": "x"}))),
        Check::object("main", ready()).filter("object.metadata.name == 'a'"),
        Check::any([has("c"), has("a")]),
        Check::all([has("a"), has("b")]),
    ];
    for check in true_checks {
        main.eventually(LONG, check.clone()).await.unwrap();
        main.holds(BRIEF, check.clone()).await.unwrap();
        fails(main.never(BRIEF, check).await, &["it was true"]);
    }
    let false_checks = [
        (Check::object("main", letters(json!({"ready": "soon"}))), r#"data.ready: expected "soon""#),
        (Check::object("main", ready()).count(2), "wanted exactly 2"),
        (Check::object("main", letters(json!({"same": "x"}))).at_most(1), "wanted at most 1"),
        (Check::absent("main", ready()), "matching: default/a"),
        (Check::every("main", ready()), "stragglers: default/b"),
        (Check::every("main", config_map("c", Value::Null)), "0 of 0"),
        (Check::object("main", ready()).filter("object.data.missing == 'x'"), "reads a field that is not there"),
        (Check::any([has("c"), has("d")]), "any of"),
        (Check::all([has("a"), has("c")]), "false: ConfigMap default/c"),
    ];
    for (check, reason) in false_checks {
        let message = fails(main.eventually(BRIEF, check.clone()).await, &[reason]);
        assert!(!message.contains("data.same"), "only the fields that differ are shown: {message}");
        fails(main.holds(BRIEF, check.clone()).await, &["it was false"]);
        main.never(BRIEF, check).await.unwrap();
    }
    let neither = [
        (Check::absent("main", unserved()), "never served"),
        (Check::object("main", unserved()).count(0), "never served"),
        (Check::object("main", unserved()), "never served"),
        (Check::absent("main", letters(json!({"ready": true}))), "wrong type"),
        (Check::absent("main", ready()).filter("object.data.ready > 1"), "CEL error"),
        (Check::absent("main", ready()).filter("object.status.missing == 1"), "unknown field `status`"),
    ];
    for (check, reason) in neither {
        fails(main.eventually(BRIEF, check.clone()).await, &[reason]);
        fails(main.never(BRIEF, check).await, &[reason]);
    }

    main.watch("blips", has("blip")).await.unwrap();
    fails(main.eventually(BRIEF, Check::seen("blips")).await, &["fired 0 times"]);
    fails(blip_during(main.client("main").unwrap(), main.never(LONG, has("blip"))).await, &["it was true"]);
    let no_blip = Check::absent("main", config_map("blip", Value::Null));
    fails(blip_during(main.client("main").unwrap(), main.holds(LONG, no_blip)).await, &["it was false"]);
    main.eventually(LONG, Check::seen("blips").at_least(2)).await.unwrap();
    fails(main.eventually(BRIEF, Check::seen("blips").count(0)).await, &["wanted none"]);
}

#[rstest]
#[tokio::test]
async fn each_log_check_fails_when_it_should(#[future(awt)] mut one_cluster: Clusters) {
    let main = &mut one_cluster;
    let log = |regex| Check::log("main", "default", "app=talker", regex);
    fails(main.eventually(BRIEF, log("panic").count(0)).await, &["no pod is selected"]);
    let pod = shell_pod("talker", "echo started; while :; do read -rt 0.2; echo tick; done");
    main.step(json!({"name": "start", "apply": {"cluster": "main", "manifest": pod}})).await.unwrap();
    main.eventually(LONG, log("^started").since("start").count(1)).await.unwrap();

    fails(main.eventually(BRIEF, log("^started")).await, &["0 lines match"]);
    main.holds(BRIEF, log("panic").count(0)).await.unwrap();
    fails(main.never(LONG, log("tick")).await, &["talker: tick"]);
    main.kill("main", "default", "app=talker").await.unwrap();
    main.eventually(LONG, log("^started").since("start").count(2)).await.unwrap();

    let mut ended = shell_pod("ended", "echo done");
    ended["spec"]["restartPolicy"] = "Never".into();
    main.apply("main", ended).await.unwrap();
    let succeeded =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ended"}, "status": {"phase": "Succeeded"}});
    main.eventually(LONG, Check::object("main", succeeded)).await.unwrap();
    let quiet = Check::log("main", "default", "app=ended", "panic").count(0);
    fails(main.eventually(BRIEF, quiet).await, &["no selected pod is running"]);
}

#[rstest]
#[tokio::test]
async fn each_judge_outcome_and_its_exit_status(#[future(awt)] mut one_cluster: Clusters) {
    let main = &mut one_cluster;
    let within = Duration::from_secs(3);
    main.apply("main", config_map("there", json!({}))).await.unwrap();
    assert_eq!(
        main.decide(Judge::within(within).hold(BRIEF).symptom(has("there")).healthy(has("missing"))).await,
        Ok(Verdict::Reproduced)
    );
    assert_eq!(
        main.decide(Judge::within(LONG).hold(BRIEF).symptom(has("missing")).healthy(has("there"))).await,
        Ok(Verdict::Healthy)
    );
    fails(
        main.decide(Judge::within(within).hold(BRIEF).symptom(has("missing")).healthy(has("missing"))).await,
        &["inconclusive: neither"],
    );
    fails(
        main.decide(Judge::within(within).hold(BRIEF).symptom(has("there")).healthy(has("there"))).await,
        &["both true"],
    );
    // A state that only flickers is no verdict, on either side.
    let client = main.client("main").unwrap();
    fails(
        blip_during(
            client.clone(),
            main.decide(Judge::within(within).hold(BRIEF * 3).symptom(has("blip")).healthy(has("missing"))),
        )
        .await,
        &["neither"],
    );
    fails(
        blip_during(
            client,
            main.decide(Judge::within(within).hold(BRIEF * 3).symptom(has("missing")).healthy(has("blip"))),
        )
        .await,
        &["neither"],
    );

    // A symptom that has held for a while, and then passes, is not the bug.
    let maps = kube::Api::<k8s_openapi::api::core::v1::ConfigMap>::default_namespaced(main.client("main").unwrap());
    let recover = async {
        tokio::time::sleep(within).await;
        maps.create(&Default::default(), &serde_json::from_value(config_map("late", json!({}))).unwrap())
            .await
            .unwrap();
    };
    let not_yet = Check::absent("main", config_map("late", Value::Null));
    assert_eq!(
        tokio::join!(main.decide(Judge::within(LONG).hold(BRIEF).symptom(not_yet).healthy(has("late"))), recover).0,
        Ok(Verdict::Healthy)
    );

    let kubeconfig = main.kubeconfig("main").unwrap();
    let judge = |[symptom, healthy]: [&str; 2]| {
        let [symptom, healthy] =
            [symptom, healthy].map(|name| json!([{"cluster": "main", "object": config_map(name, Value::Null)}]));
        json!({"judge": {"within": "2s", "for": "200ms", "symptom": symptom, "healthy": healthy}})
    };
    let (reproduced, healthy) = (|| judge(["there", "missing"]), || judge(["missing", "there"]));
    let failing = json!({"run": {"command": ["false"]}});
    for (steps, verdict, status, for_bisect) in [
        (json!([healthy()]), "healthy", 0, 0),
        (json!([reproduced()]), "reproduced", 1, 1),
        (json!([healthy(), reproduced()]), "inconclusive", 1, 125),
        (json!([healthy(), failing]), "inconclusive", 1, 1),
    ] {
        let variants = json!({"only": {"expect": "healthy"}});
        let workdir = Workdir::with(&json!({"name": "s", "clusters": {"main": {"kubeconfig": kubeconfig}}, "variants": variants, "steps": steps}).to_string());
        workdir.exits(status, &["run", "s.yaml"]);
        assert_eq!((&workdir.report()["verdict"], &workdir.report()["passed"]), (&json!(verdict), &json!(status == 0)));
        let junit = workdir.read("hubspoke-out/junit.xml");
        assert_eq!(
            [junit.contains("<failure"), junit.contains("<error")],
            [for_bisect == 1, for_bisect == 125],
            "{junit}"
        );
        workdir.exits(for_bisect, &["run", "s.yaml", "--bisect"]);
        if verdict == "reproduced" {
            assert_has(&workdir.exits(1, &["run", "s.yaml", "--repeat", "2"]), &["reproduced 2 of 2 (100%)"]);
            assert_has(&workdir.exits(1, &["run", "s.yaml", "--timeout", "500ms"]), &["timeout", "inconclusive"]);
        }
    }
}

#[rstest]
#[tokio::test]
async fn a_forbidden_watch_is_not_an_absence(#[future(awt)] mut one_cluster: Clusters) {
    let request = json!({"as": "weak", "cluster": "main", "namespace": "default", "serviceAccount": "default"});
    one_cluster.step(json!({"kubeconfig": request})).await.unwrap();
    one_cluster.apply("main", config_map("weak", json!({"kubeconfig": "${weak}"}))).await.unwrap();
    let token = one_cluster
        .save("main", config_map("weak", Value::Null), "yaml(object.data.kubeconfig).users[0].user")
        .await
        .unwrap();
    let mut kubeconfig: Value =
        serde_json::from_slice(&std::fs::read(one_cluster.kubeconfig("main").unwrap()).unwrap()).unwrap();
    kubeconfig["users"][0]["user"] = token;
    let workdir = Workdir::with(
        "{name: s, clusters: {main: {kubeconfig: weak}}, steps: [eventually: {cluster: main, absent: {apiVersion: v1, kind: Pod}}]}",
    );
    workdir.write("weak", kubeconfig.to_string());
    assert_has(&workdir.exits(1, &["run", "s.yaml"]), &["403", "pods is forbidden"]);
}
