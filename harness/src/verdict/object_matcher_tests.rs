//! Tests how a partial object is validated against a schema, and matched against objects.

use rstest::rstest;
use serde_json::{Value, json};

use super::{InvalidMatcher, MatchResult, ObjectMatcher, ServedKind};
use crate::expr::Expr;
use crate::shape::Schema;
use crate::spec::PartialObject;

/// A kind `Secret` with a field of every sort, read from an OpenAPI document like the API server's.
fn kind() -> ServedKind {
    let named = |name: &str| json!({"allOf": [{"$ref": format!("#/components/schemas/{name}")}]});
    let text = json!({"type": "string"});
    let map = |values: Value| json!({"type": "object", "additionalProperties": values});
    let schemas = json!({
        "io.k8s.resource.Quantity": {},
        "io.k8s.ThingCondition": {"type": "object", "required": ["type"], "properties": {"type": text, "status": text}},
        "io.k8s.Secret": {
            "x-kubernetes-group-version-kind": [{"group": "", "version": "v1", "kind": "Secret"}],
            "type": "object",
            "properties": {
                "apiVersion": text, "kind": text, "note": text,
                "data": map(json!({"type": "string", "format": "byte"})),
                "stringData": map(text.clone()),
                "labels2": map(text.clone()),
                "limits": map(named("io.k8s.resource.Quantity")),
                "conditions": {"type": "array", "items": named("io.k8s.ThingCondition")},
                "finalizers": {"type": "array", "items": text},
                "ready": {"type": "integer"},
                "user": {"type": "integer", "description": "Defaults to the image's."},
                "mount": {"type": "boolean"},
                "hostNetwork": {"type": "boolean", "description": "Default to false."},
                "stdin": {"type": "boolean"},
            },
        },
    });
    let schema = Schema::from_openapi(&json!({"components": {"schemas": schemas}}), "v1", "Secret", false).unwrap();
    ServedKind { schema, namespaced: true, resolved: None }
}

fn object() -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "stdin": true, "data": {"k": "b2xk"},
        "limits": {"cpu": "500m", "memory": "1Gi"}, "conditions": [{"type": "Ready", "status": "False"}],
    })
}

fn matcher(mut fields: Value, filter: Option<&str>) -> Result<ObjectMatcher, InvalidMatcher> {
    (fields["apiVersion"], fields["kind"]) = ("v1".into(), "Secret".into());
    ObjectMatcher::new(&PartialObject(fields), filter.map(|text| Expr::parse(text).unwrap()).as_ref(), &kind())
}

#[rstest]
#[case(json!({"ready": 0, "note": "", "finalizers": [], "labels2": {}, "hostNetwork": false}), MatchResult::Matches)]
#[case(json!({"ready": null}), MatchResult::Matches)]
#[case(json!({"limits": {"cpu": 0.5, "memory": "1024Mi"}}), MatchResult::Matches)]
#[case(json!({"stringData": {"k": "old"}}), MatchResult::Matches)]
#[case(json!({"stdin": "yes"}), MatchResult::Matches)]
#[case(json!({"ready": 1}), MatchResult::Differs)]
#[case(json!({"limits": {"memory": "1G"}}), MatchResult::Differs)]
#[case(json!({"stringData": {"k": "new"}}), MatchResult::Differs)]
#[case(json!({"mount": false}), MatchResult::Differs)]
#[case(json!({"user": 0}), MatchResult::Differs)]
#[case(json!({"labels2": {"absent": ""}}), MatchResult::Differs)]
fn values_are_compared_in_their_stored_form(#[case] fields: Value, #[case] result: MatchResult) {
    assert_eq!(matcher(fields, None).unwrap().evaluate(&object()).unwrap(), result);
}

#[rstest]
#[case(json!({"raedy": 1}), "did you mean `ready`")]
#[case(json!({"ready": "1"}), "wrong type")]
#[case(json!({"ready": 1.5}), "whole number")]
#[case(json!({"note": 1}), "put it in quotes")]
#[case(json!({"conditions": {"type": "Ready"}}), "it holds a list")]
#[case(json!({"conditions": [{"type": "Ready", "status": "false"}]}), "did you mean `False`")]
#[case(json!({"conditions": [{"type": "Ready", "status": false}]}), "put it in quotes")]
#[case(json!({"limits": {"memory": "1GB"}}), "not a quantity")]
#[case(json!({"data": {"k": "plain text"}}), "base64")]
#[case(json!({"count": 2}), "beside the object")]
fn an_impossible_value_is_rejected_without_seeing_an_object(#[case] fields: Value, #[case] cause: &str) {
    let error = matcher(fields, None).unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn plain_text_that_happens_to_be_base64_is_a_mistake() {
    let stored = json!({"apiVersion": "v1", "kind": "Secret", "data": {"k": "cG9zdGdyZXM="}});
    let cause = matcher(json!({"data": {"k": "postgres"}}), None).unwrap().evaluate(&stored).unwrap_err().to_string();
    assert!(cause.contains("`stringData`") && !cause.contains("postgres"), "{cause}");
}

#[test]
fn a_false_where_shows_its_values_and_no_secret() {
    let filter = "object.limits.cpu == '2' || object.data.k == 'bmV3'";
    let lines = matcher(json!({}), Some(filter)).unwrap().mismatch_reasons(&object());
    assert_eq!(lines[1..], [r#"  object.limits.cpu is "500m""#, "  object.data.k is [redacted]"]);
}

#[test]
fn a_zero_that_no_schema_explains_is_a_near_miss() {
    let kind = ServedKind { schema: Schema::unknown(), namespaced: true, resolved: None };
    let near_miss = |status: Value| {
        let matcher = ObjectMatcher::new(&PartialObject(json!({"status": status})), None, &kind).unwrap();
        matcher.near_miss(&json!({"status": {"wanted": 1}}), MatchResult::Differs).map(|hint| hint.text)
    };
    assert!(near_miss(json!({"ready": 0})).unwrap().contains("status.ready"));
    assert_eq!(near_miss(json!({"ended": {"code": 0}})), None);
}

#[test]
fn a_typo_in_a_condition_type_is_a_near_miss() {
    let near_miss = |name: &str| {
        matcher(json!({"conditions": [{"type": name}]}), None)
            .unwrap()
            .near_miss(&object(), MatchResult::Differs)
            .map(|hint| hint.text)
    };
    assert!(near_miss("Raedy").unwrap().contains("\"Ready\""));
    assert_eq!(near_miss("Degraded"), None);
}
