//! Shifts the wall clock of a pod that prints its own time.

use std::time::{SystemTime, UNIX_EPOCH};

use hubspoke::{Check, Clusters, Error};
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use serde_json::json;

use crate::support::*;

const HOUR: i64 = 3600;

/// Waits until the last time that the pod has printed is `hours` ahead of this machine's.
async fn reads(main: &Clusters, pod: &str, hours: i64) {
    let pods = kube::Api::<Pod>::namespaced(main.client("main").unwrap(), "default");
    let (last_line, began) = (LogParams { tail_lines: Some(1), ..Default::default() }, SystemTime::now());
    loop {
        let printed = pods.logs(pod, &last_line).await.unwrap_or_default();
        let expected = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64 + hours * HOUR;
        if printed.trim().parse::<i64>().is_ok_and(|time| (time - expected).abs() < 300) {
            return;
        }
        assert!(began.elapsed().unwrap() < LONG, "{pod} prints `{printed}`, and not about {expected}");
        tokio::time::sleep(BRIEF).await;
    }
}

async fn has_restarted(main: &mut Clusters, count: u32) {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "default", "name": "shifted"}});
    let filter = format!("object.status.containerStatuses.exists(c, c.ready && c.restartCount == {count})");
    main.eventually(LONG, Check::object("main", pod).filter(&filter)).await.unwrap();
}

#[tokio::test]
async fn a_shift_covers_its_pods_across_restarts_and_no_others() {
    let mut main = one_cluster().await;
    for name in ["shifted", "bystander"] {
        main.apply("main", shell_pod(name, "while :; do echo $EPOCHSECONDS; read -rt 0.2; done")).await.unwrap();
        reads(&main, name, 0).await;
    }
    let nobody = main.clock("main", "default", "app=nobody", "1h").await;
    assert!(matches!(nobody, Err(Error::Inconclusive(_))), "{nobody:?}");
    fails(nobody, &["no clock was shifted"]);
    main.reset_clock("main", "default", "app=nobody").await.unwrap();

    main.clock("main", "default", "app=shifted", "-5h").await.unwrap();
    reads(&main, "shifted", -5).await;
    main.kill("main", "default", "app=shifted").await.unwrap();
    has_restarted(&mut main, 1).await;
    reads(&main, "shifted", -5).await;
    reads(&main, "bystander", 0).await;
    main.stop("main").await.unwrap();
    main.start("main").await.unwrap();
    has_restarted(&mut main, 2).await;
    reads(&main, "shifted", -5).await;
    main.reset_clock("main", "default", "app=shifted").await.unwrap();
    reads(&main, "shifted", 0).await;

    // A container that starts without the wrapper of runc is missed.
    main.clock("main", "default", "app=shifted", "2h").await.unwrap();
    reads(&main, "shifted", 2).await;
    let bypass = r#"runc=$(command -v runc); mv "$runc.real" "$runc"; pkill -KILL -f '^/shell'"#;
    docker(&["exec", &node(main.id(), "main"), "sh", "-c", bypass]);
    reads(&main, "shifted", 0).await;
    fails(main.finish().await, &["is not known to be shifted"]);
}
