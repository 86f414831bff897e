//! Tests the comparison of partial objects, on examples and against a brute-force implementation.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rstest::rstest;
use serde_json::{Value, json};

use super::{DifferenceKind, differences};
use crate::shape::Shape;

fn matches(expected: &Value, actual: &Value) -> bool {
    differences(expected, actual, &Shape::Any).is_empty()
}

/// Uses few keys and few scalars, so that random values often nearly match.
fn values() -> impl Strategy<Value = Value> {
    let scalar =
        prop_oneof![any::<bool>().prop_map(Value::from), (0..3).prop_map(Value::from), "[ab]".prop_map(Value::from)];
    scalar.prop_recursive(3, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec(("x|y|type", inner), 0..4).prop_map(|fields| fields.into_iter().collect()),
        ]
    })
}

/// A brute-force implementation of the matching rules.
fn oracle(expected: &Value, actual: &Value) -> bool {
    fn has_distinct_matches(wanted: &[Value], present: &[Value]) -> bool {
        let Some((first, rest)) = wanted.split_first() else { return true };
        (0..present.len()).any(|at| {
            oracle(first, &present[at]) && has_distinct_matches(rest, &[&present[..at], &present[at + 1..]].concat())
        })
    }
    match (expected, actual) {
        (Value::Object(fields), Value::Object(_)) => fields.iter().all(|(key, value)| oracle(value, &actual[key])),
        (Value::Array(wanted), Value::Array(present)) if !wanted.is_empty() => has_distinct_matches(wanted, present),
        _ => expected == actual,
    }
}

/// Drops fields and elements as `choices` says, and reverses lists.
fn part_of(value: &Value, choices: &mut impl Iterator<Item = bool>) -> Value {
    match value {
        Value::Object(fields) => (fields.iter().filter_map(|(key, field)| {
            Some((key.clone(), part_of(field, choices))).filter(|_| choices.next() == Some(true))
        }))
        .collect(),
        Value::Array(items) => (items.iter().enumerate().rev())
            .filter_map(|(index, item)| {
                Some(part_of(item, choices)).filter(|_| index == 0 || choices.next() == Some(true))
            })
            .collect(),
        scalar => scalar.clone(),
    }
}

/// Changes the first scalar to one that no generated value has.
fn corrupt(value: &mut Value) -> bool {
    match value {
        Value::Object(fields) => fields.values_mut().any(corrupt),
        Value::Array(items) => items.iter_mut().any(corrupt),
        scalar => {
            *scalar = "spoiled".into();
            true
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(2483), failure_persistence: None, ..Default::default() })]

    #[test]
    fn agrees_with_brute_force(expected in values(), actual in values()) {
        prop_assert_eq!(matches(&expected, &actual), oracle(&expected, &actual));
    }

    #[test]
    fn lists_of_maps_agree_with_brute_force(masks in prop::collection::vec(0..8u8, 2..10), split in 1..5usize) {
        let map = |mask: &u8| (0..3).filter(|bit| mask >> bit & 1 == 1).map(|bit| (bit.to_string(), json!(1))).collect::<Value>();
        let (wanted, present) = masks.split_at(split.min(masks.len() - 1));
        let (expected, actual): (Value, Value) = (wanted.iter().map(map).collect(), present.iter().map(map).collect());
        prop_assert_eq!(matches(&expected, &actual), oracle(&expected, &actual));
    }

    #[test]
    fn any_part_matches_in_any_order(actual in values(), choices in prop::collection::vec(any::<bool>(), 64)) {
        prop_assert!(matches(&part_of(&actual, &mut choices.into_iter()), &actual));
    }

    #[test]
    fn one_changed_value_never_matches(actual in values()) {
        let mut expected = actual.clone();
        prop_assert_eq!(corrupt(&mut expected), !matches(&expected, &actual));
    }
}

#[rstest]
#[case(json!({"a": {"b": 1}}), json!({}), "a.b: expected 1, found nothing", false)]
#[case(json!({"a": []}), json!({"a": [1]}), "a: expected a list of 0, found a list of 1", false)]
#[case(json!({"a": []}), json!({}), "a: expected a list of 0, found nothing", false)]
#[case(json!({"a": null}), json!({"a": 1}), "a: expected nothing, found 1", false)]
#[case(json!({"a": [1, 1]}), json!({"a": [1]}), "a[1]: expected 1, found no such element", false)]
#[case(
    json!({"c": [{"type": "B", "status": "True"}]}),
    json!({"c": [{"type": "A", "status": "True"}, {"type": "B", "status": "False"}]}),
    r#"c[0].status: expected "True", found "False""#,
    false
)]
#[case(
    json!({"c": [{"type": "A", "status": true}]}),
    json!({"c": [{"type": "A", "status": "True"}]}),
    r#"c[0].status: expected the boolean true, found the text "True""#,
    true
)]
#[case(
    json!({"m": [{"data": {"k": "one"}}]}),
    json!({"m": [{"kind": "Secret", "data": {"k": "two"}}]}),
    "m[0].data.k: expected [redacted], found [redacted]",
    false
)]
fn names_only_what_differs(
    #[case] expected: Value,
    #[case] actual: Value,
    #[case] text: &str,
    #[case] wrong_type: bool,
) {
    let found: Vec<_> = differences(&expected, &actual, &Shape::Any)
        .iter()
        .map(|one| (one.to_string(), one.kind == DifferenceKind::Mistake))
        .collect();
    assert_eq!(found, [(text.to_owned(), wrong_type)]);
}
