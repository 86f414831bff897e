use rstest::rstest;

use super::*;

const WELL: &str = "process containerd S 90 10
process kubelet S 400 50
process etcd S 300 40
process kube-apiserver R 310 41
process hubspoke-proxy S 320 42
process kube-controller D 500 60
process kube-scheduler S 510 61
free 900000";

const ETCD: &str = "process etcd S 300 40";

/// A node that booted as `WELL`, in virtual time.
struct Watched {
    health: Health,
    booted: Instant,
}

impl Watched {
    fn new() -> Self {
        let mut watched = Self { health: Health::default(), booted: Instant::now() };
        watched.health.booted(&Part::ALL, &Inspection::parse(WELL), watched.booted);
        watched
    }

    fn with_etcd_killed() -> Self {
        let mut watched = Self::new();
        watched.health.excuse(Part::Etcd, watched.booted);
        watched
    }

    fn sees(&mut self, second: u64, old: &str, new: &str) -> Option<Trouble> {
        self.health.review(&Inspection::parse(&WELL.replace(old, new)), self.booted + Duration::from_secs(second))
    }
}

#[rstest]
#[case::busy("kubelet S", "kubelet D", None)]
#[case::a_child_before_its_exec("free", "process kubelet R 7 99\nfree", None)]
#[case::gone("process kubelet S 400 50", "", Some(Trouble::Died(Part::Kubelet)))]
#[case::a_zombie("etcd S", "etcd Z", Some(Trouble::Died(Part::Etcd)))]
#[case::another_process("500 60", "700 99", Some(Trouble::Restarted(Part::ControllerManager)))]
#[case::the_same_id_again("90 10", "90 99", Some(Trouble::Restarted(Part::Containerd)))]
#[case::stopped("scheduler S", "scheduler T", Some(Trouble::Frozen(Part::Scheduler)))]
fn a_part_has_to_stay_as_it_booted(#[case] old: &str, #[case] new: &str, #[case] trouble: Option<Trouble>) {
    assert_eq!(Watched::new().sees(10, old, new), trouble);
}

#[test]
fn a_killed_part_is_excused_until_it_has_settled() {
    let mut node = Watched::with_etcd_killed();
    let (first, second) = ("process etcd S 800 90", "process etcd S 900 95");
    for (at, etcd) in [(0, ETCD), (10, ""), (20, first), (70, first), (75, ""), (80, second), (140, second)] {
        assert_eq!(node.sees(at, ETCD, etcd), None, "at {at}");
    }
    assert_eq!(node.sees(150, ETCD, ""), Some(Trouble::Died(Part::Etcd)));
}

#[test]
fn a_killed_part_has_to_come_back() {
    let mut node = Watched::with_etcd_killed();
    assert_eq!(node.sees(170, ETCD, ""), None);
    assert_eq!(node.sees(180, ETCD, ""), Some(Trouble::NotBack(Part::Etcd)));
}

#[test]
fn another_process_takes_over_a_node_whose_killed_part_is_still_restarting() {
    let unsettled = Watched::with_etcd_killed().health.unsettled();
    let without_etcd = Inspection::parse(&WELL.replace(ETCD, ""));
    let resume = |unsettled| Health::default().resume(&Part::ALL, unsettled, &without_etcd, Instant::now());
    assert_eq!(resume(&unsettled), Ok(()));
    assert_eq!(resume(&[]), Err(Trouble::Died(Part::Etcd)));
}

#[test]
fn a_kill_excuses_no_other_part() {
    assert_eq!(Watched::with_etcd_killed().sees(1, "310 41", "800 90"), Some(Trouble::Restarted(Part::ApiServer)));
}

#[rstest]
#[case("kube-system", "etcd-n", Some(Part::Etcd))]
#[case("kube-system", "kube-proxy-n", None)]
#[case("kube-system", "etcd-0", None)]
#[case("hosted", "etcd-n", None)]
fn only_a_static_pod_is_a_part(#[case] namespace: &str, #[case] pod: &str, #[case] part: Option<Part>) {
    assert_eq!(Part::of_pod(namespace, pod, "n"), part);
}
