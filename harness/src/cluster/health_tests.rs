//! Tests the health check against scripted process listings.

use rstest::rstest;

use super::*;

const HEALTHY: &str = "process containerd S 90 10
process kubelet S 400 50
process etcd S 300 40
process kube-apiserver R 310 41
process hubspoke-proxy S 320 42
process kube-controller D 500 60
process kube-scheduler S 510 61
free 900000";

const ETCD: &str = "process etcd S 300 40";

/// A node that booted as `HEALTHY`, in virtual time.
struct MonitoredNode {
    health: NodeHealth,
    booted: Instant,
}

impl MonitoredNode {
    fn new() -> Self {
        let mut node = Self { health: NodeHealth::default(), booted: Instant::now() };
        node.health.booted(&NodeComponent::ALL, &NodeInspection::parse(HEALTHY), node.booted);
        node
    }

    fn with_etcd_killed() -> Self {
        let mut node = Self::new();
        node.health.allow_restart(NodeComponent::Etcd, node.booted);
        node
    }

    fn sees(&mut self, second: u64, old: &str, new: &str) -> Option<HealthProblem> {
        self.health
            .find_problem(&NodeInspection::parse(&HEALTHY.replace(old, new)), self.booted + Duration::from_secs(second))
    }
}

#[rstest]
#[case::busy("kubelet S", "kubelet D", None)]
#[case::a_child_before_its_exec("free", "process kubelet R 7 99\nfree", None)]
#[case::gone("process kubelet S 400 50", "", Some(HealthProblem::Died(NodeComponent::Kubelet)))]
#[case::a_zombie("etcd S", "etcd Z", Some(HealthProblem::Died(NodeComponent::Etcd)))]
#[case::another_process("500 60", "700 99", Some(HealthProblem::Restarted(NodeComponent::ControllerManager)))]
#[case::the_same_id_again("90 10", "90 99", Some(HealthProblem::Restarted(NodeComponent::Containerd)))]
#[case::stopped("scheduler S", "scheduler T", Some(HealthProblem::Frozen(NodeComponent::Scheduler)))]
fn a_component_must_keep_the_process_it_booted_with(
    #[case] old: &str,
    #[case] new: &str,
    #[case] problem: Option<HealthProblem>,
) {
    assert_eq!(MonitoredNode::new().sees(10, old, new), problem);
}

#[test]
fn a_killed_component_may_restart_until_it_has_settled() {
    let mut node = MonitoredNode::with_etcd_killed();
    let (first, second) = ("process etcd S 800 90", "process etcd S 900 95");
    for (at, etcd) in [(0, ETCD), (10, ""), (20, first), (70, first), (75, ""), (80, second), (140, second)] {
        assert_eq!(node.sees(at, ETCD, etcd), None, "at {at}");
    }
    assert_eq!(node.sees(150, ETCD, ""), Some(HealthProblem::Died(NodeComponent::Etcd)));
}

#[test]
fn a_killed_component_must_recover() {
    let mut node = MonitoredNode::with_etcd_killed();
    assert_eq!(node.sees(170, ETCD, ""), None);
    assert_eq!(node.sees(180, ETCD, ""), Some(HealthProblem::NotRecovered(NodeComponent::Etcd)));
}

#[test]
fn another_process_takes_over_a_node_whose_killed_component_is_still_restarting() {
    let unsettled = MonitoredNode::with_etcd_killed().health.unsettled();
    let without_etcd = NodeInspection::parse(&HEALTHY.replace(ETCD, ""));
    let resume =
        |unsettled| NodeHealth::default().resume(&NodeComponent::ALL, unsettled, &without_etcd, Instant::now());
    assert_eq!(resume(&unsettled), Ok(()));
    assert_eq!(resume(&[]), Err(HealthProblem::Died(NodeComponent::Etcd)));
}

#[test]
fn a_kill_allows_no_other_component_to_restart() {
    assert_eq!(
        MonitoredNode::with_etcd_killed().sees(1, "310 41", "800 90"),
        Some(HealthProblem::Restarted(NodeComponent::ApiServer))
    );
}

#[rstest]
#[case("kube-system", "etcd-n", Some(NodeComponent::Etcd))]
#[case("kube-system", "kube-proxy-n", None)]
#[case("kube-system", "etcd-0", None)]
#[case("hosted", "etcd-n", None)]
fn only_a_static_pod_is_a_component(
    #[case] namespace: &str,
    #[case] pod: &str,
    #[case] component: Option<NodeComponent>,
) {
    assert_eq!(NodeComponent::of_pod(namespace, pod, "n"), component);
}
