//! The Rust examples in docs/rust-api.md of cebbcb7, which must keep compiling.
//!
//! Each example is a function's body, because tests that are nested in a function are compiled but never run.
#![allow(dead_code, unnameable_test_items)]

fn a_directory_of_scenarios() {
    fn main() -> std::process::ExitCode {
        hubspoke::test_directory("tests/scenarios", &hubspoke::Options::new())
    }
}

fn one_scenario() {
    #[tokio::test]
    async fn the_fix_holds() -> hubspoke::Result<()> {
        hubspoke::run("tests/my-bug.yaml", &hubspoke::Options::new().variant("fixed")).await?;
        Ok(())
    }
}

fn write_the_steps_in_rust() {
    use hubspoke::{Check, Clusters, Options};
    use rstest::{fixture, rstest};
    use serde_json::json;
    use std::time::Duration;

    #[fixture]
    async fn joined() -> Clusters {
        let mut clusters = Clusters::boot(&["hub", "spoke"], &Options::new()).await.unwrap();
        clusters.install("hub", "hub", json!({})).await.unwrap();
        clusters.import("hub", "spoke", json!({"leaseDurationSeconds": 2})).await.unwrap();
        clusters
    }

    #[rstest]
    #[tokio::test]
    async fn a_partition_is_noticed(#[future(awt)] mut joined: Clusters) -> hubspoke::Result<()> {
        joined.partition("hub", "spoke").await?;
        let lost = json!({
            "apiVersion": "cluster.open-cluster-management.io/v1",
            "kind": "ManagedCluster",
            "status": {"conditions": [{"type": "ManagedClusterConditionAvailable", "status": "Unknown"}]},
        });
        joined.eventually(Duration::from_secs(60), Check::object("hub", lost)).await?;
        joined.finish().await
    }
}

/// The manual shows these examples without the functions around them.
mod fragments {
    use std::time::Duration;

    use hubspoke::{Check, Clusters, Judge, Options, Verdict};

    async fn judge(mut clusters: Clusters, lost: Check, refused: Check, available: Check) -> hubspoke::Result<()> {
        let judge = Judge::within(Duration::from_secs(60)).symptom(lost).symptom(refused).healthy(available);
        assert_eq!(clusters.decide(judge).await?, Verdict::Healthy);
        Ok(())
    }

    async fn kept_clusters() -> Result<(), Box<dyn std::error::Error>> {
        let mut clusters = Clusters::attach(&std::env::var("HUBSPOKE_RUN")?, &Options::new()).await?;
        clusters.restore("hub").await?;
        Ok(())
    }
}
