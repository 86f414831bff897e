use kube::core::{ApiResource, GroupVersionKind};

use serde_json::json;

use super::*;
use crate::search::trace::trace_of;

/// Each object is given as its name and the status of its condition.
fn state(kind: &str, statuses: &[(&str, &str)]) -> ObservedState {
    let mut objects = ObjectsOfKind::new("hub", &ApiResource::from_gvk(&GroupVersionKind::gvk("g", "v1", kind)));
    for (name, status) in statuses {
        let conditions = json!([{"type": "Ready", "status": status}]);
        objects.add(&json!({"metadata": {"namespace": "n", "name": name}, "status": {"conditions": conditions}}));
    }
    let mut state = ObservedState::default();
    state.add(objects);
    state
}

fn lines(clean: &ObservedState, seen: &ObservedState) -> Vec<String> {
    let line = |one: StateDifference| format!("{}: {}, {}", one.subject, one.clean, one.seen);
    clean.differences(seen).into_iter().map(line).collect()
}

#[test]
fn named_objects_are_compared_one_by_one() {
    let (clean, seen) = (state("K", &[("a", "True"), ("b", "True")]), state("K", &[("b", "False"), ("c", "True")]));
    assert!(lines(&clean, &clean).is_empty());
    assert_eq!(
        lines(&clean, &seen),
        [
            r#"hub: K n/b .status.conditions[Ready].status: "True", "False""#,
            "hub: K n/a: exists, does not exist",
            "hub: K n/c: does not exist, exists",
        ]
    );
    let gone = json!({"apiVersion": "g/v1", "kind": "K", "metadata": {"namespace": "n", "name": "a"}});
    assert_eq!(clean.differences(&seen)[1].symptom, json!({"cluster": "hub", "absent": gone}));
    assert!(clean.disagreement(&seen).is_some() && clean.disagreement(&state("K", &[])).is_none());
    assert_eq!(lines(&clean, &ObservedState::default()).len(), 2, "a kind that is not served has no objects");
    assert_eq!(lines(&ObservedState::default(), &clean).len(), 2);
}

#[test]
fn objects_with_random_names_are_counted() {
    for (kind, leftover_differences) in [("K", 1), ("CertificateSigningRequest", 0)] {
        let mut clean = state(kind, &[("x1", "True")]);
        clean.merge(&state(kind, &[("x2", "True")]));
        assert!(lines(&clean, &state(kind, &[("x3", "True")])).is_empty());
        assert_eq!(lines(&clean, &state(kind, &[("x3", "True"), ("x4", "False")])).len(), leftover_differences);
        let unready = clean.differences(&state(kind, &[("x3", "False")]));
        assert_eq!(unready.iter().map(|one| &one.symptom["count"]).collect::<Vec<_>>(), [&json!({"min": 0, "max": 0})]);
    }
}

#[test]
fn a_deleted_object_is_left_over_even_among_objects_with_random_names() {
    let [mut clean, other] = [&[("x1", "True")][..], &[("x2", "True"), ("x3", "True")]].map(|objects| {
        let mut state = state("K", objects);
        state.add_history(&trace_of(&["1 u DELETED ks n/a"]));
        state
    });
    clean.merge(&other);
    assert_eq!(lines(&clean, &state("K", &[("x4", "True"), ("a", "True")])), ["hub: K n/a: is deleted, is left over"]);
}

#[test]
fn a_change_may_come_one_step_early_but_an_object_may_not_be_missing() {
    let (clean, next) = (state("K", &[("a", "False"), ("b", "True")]), state("K", &[("a", "True")]));
    let count = |seen: &[(&str, &str)]| clean.differences_unless_early(&next, &state("K", seen)).len();
    assert_eq!(count(&[("a", "True"), ("b", "True")]), 0);
    assert_eq!(count(&[("a", "Unknown"), ("b", "True")]), 1);
    assert_eq!(count(&[("a", "False"), ("b", "False")]), 1);
    assert_eq!(count(&[("a", "False")]), 1);
}

#[test]
fn only_a_field_that_a_timer_changes_is_left_to_the_next_comparison() {
    let clean = state("K", &[("a", "False"), ("b", "True"), ("c", "True")]);
    let next = state("K", &[("a", "True"), ("b", "True")]);
    let is_pending = |seen: &[(&str, &str)]| clean.are_pending_until(&next, &clean.differences(&state("K", seen)));
    assert!(is_pending(&[("a", "Unknown"), ("b", "True"), ("c", "True")]));
    assert!(!is_pending(&[("a", "Unknown"), ("b", "False"), ("c", "True")]));
    assert!(!is_pending(&[("a", "False"), ("b", "True")]));
}

#[test]
fn an_object_may_be_recreated_as_often_as_in_any_clean_run() {
    let created = |times: usize| {
        let mut state = state("K", &[("a", "True")]);
        state.add_history(&trace_of(&vec!["1 u create ks n/a ! 201"; times]));
        state
    };
    let mut clean = state("K", &[("a", "True")]);
    assert_eq!(lines(&clean, &created(2)), ["hub: K n/a times made: 1, 2"]);
    clean.merge(&created(2));
    assert_eq!([lines(&clean, &created(2)).len(), lines(&clean, &created(3)).len()], [0, 1]);
}

#[test]
fn a_recreation_before_a_rewind_does_not_excuse_one_after_it() {
    let [mut clean, mut rewound] = [(); 2].map(|()| state("K", &[("a", "True")]));
    clean.add_history(&trace_of(&["1 u create ks n/a ! 201"; 2]));
    rewound.add_history(&trace_of(&["2 u delete ks n/a !", "2 u create ks n/a ! 201"]));
    rewound.add_creations_of(&clean);
    assert_eq!(lines(&clean, &rewound), ["hub: K n/a times made: 2, 3"]);
}
