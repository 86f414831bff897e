//! Tests what a run removes at its end, and when it keeps its clusters.

use rstest::rstest;

use super::*;
use crate::options::Keep;

#[rstest]
#[case(Keep::Never, "<a>", "removed")]
#[case(Keep::Always, "<a, 0, failed>", "kept")]
#[case(Keep::IfPassed, "<a>", "kept")]
#[case(Keep::IfPassed, "<a, 0, failed>", "removed")]
#[tokio::test(start_paused = true)]
async fn clusters_are_kept_only_on_request(#[case] keep: Keep, #[case] steps: &str, #[case] last: &str) {
    let mut run = TestRun::of(steps);
    run.options.keep = keep;
    assert_eq!(*run.run().await.log.last().unwrap(), format!("0 {last}"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_boot_runs_no_step_and_still_removes_the_clusters() {
    let mut run = TestRun::of("<a>");
    run.clusters.fails_to_boot = true;
    let run = run.run().await;
    assert_eq!(run.log, ["0 evidence", "0 removed"]);
    assert_eq!(run.error_kind(), Some(ErrorKind::Environment));
}

#[rstest]
#[case::existing("{kubeconfig: k}", Keep::Never, &["0 spokes", "0 evidence", "0 no-spokes", "0 removed"])]
#[case::kept("{kubeconfig: k}", Keep::Always, &["0 spokes", "0 evidence", "0 kept"])]
#[case::own("{}", Keep::Never, &["0 spokes", "0 evidence", "0 removed"])]
#[tokio::test(start_paused = true)]
async fn a_failed_fleet_leaves_an_existing_hub_after_the_evidence(
    #[case] hub: &str,
    #[case] keep: Keep,
    #[case] log: &[&str],
) {
    let mut run = TestRun::of("");
    let scenario = format!("{{name: s, stack: ., clusters: {{hub: {hub}}}, steps: [fleet: {{hub: hub, count: 1}}]}}");
    (run.files, run.options.keep) = (run.files.with("s.yaml", &scenario), keep);
    assert_eq!(run.run().await.log, log);
}
