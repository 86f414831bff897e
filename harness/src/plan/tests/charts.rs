//! Tests which remote charts a plan has checked before its clusters boot.

use rstest::rstest;

use super::Files;
use crate::options::Options;

const RELEASE: &str = "cluster: hub, release: r, namespace: n";
const SAVE: &str = "save: {as: v, cluster: hub, object: {apiVersion: v1, kind: Node}, value: object.metadata.name}";

fn scenario(steps: &str) -> Files {
    Files::scenario(&format!("steps: [{}]", steps.replace("RELEASE", RELEASE).replace("SAVE", SAVE)))
}

#[rstest]
#[case("helm: {RELEASE, chart: 'oci://r.test/a'}, helm: {RELEASE, chart: 'oci://r.test/b'}", 2)]
#[case("SAVE, helm: {RELEASE, repo: 'https://r.test', chart: a, values: {a: '${v}'}}", 1)]
#[case("SAVE, helm: {RELEASE, repo: 'https://r.test', chart: a, version: '${v}'}", 0)]
#[case("run: {command: [make, publish]}, helm: {RELEASE, chart: 'oci://r.test/a'}", 0)]
#[case("stop: spoke, {when: 'false', helm: {RELEASE, chart: 'oci://r.test/a'}}", 0)]
fn a_chart_is_checked_if_it_must_exist_before_the_run(#[case] steps: &str, #[case] count: usize) {
    assert_eq!(scenario(steps).plan(&Options::new()).unwrap().needs.charts.to_check.len(), count);
}

#[rstest]
#[case("helm: {RELEASE, repo: 'oci://r.test/', chart: a}", "write `chart: oci://r.test/a`")]
#[case("helm: {RELEASE, repo: 'https://r.test', chart: 'oci://r.test/a'}", "remove `repo`")]
#[case("helm: {RELEASE, chart: 'oci://r.test/a', revision: v1}", "use `version`")]
#[case("helm: {RELEASE, chart: 'oci://r.test/a'}, checkpoint: here", "give an exact `version`")]
fn a_mistake_with_a_remote_chart_is_refused(#[case] steps: &str, #[case] message: &str) {
    scenario(steps).is_refused(message);
}
