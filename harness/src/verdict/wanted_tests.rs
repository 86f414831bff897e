use rstest::rstest;
use serde_json::{Value, json};

use super::{Fit, Kind, Wanted};
use crate::expr::Expr;
use crate::shape::{Schema, TypeMismatch};
use crate::spec::PartialObject;

/// A document in the form of the API server's, for a kind `Secret` with a little of everything.
fn kind() -> Kind {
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
    let schema = Schema::in_document(&json!({"components": {"schemas": schemas}}), "v1", "Secret", false).unwrap();
    Kind { schema, namespaced: true }
}

fn object() -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "stdin": true, "data": {"k": "b2xk"},
        "limits": {"cpu": "500m", "memory": "1Gi"}, "conditions": [{"type": "Ready", "status": "False"}],
    })
}

fn wanted(mut fields: Value, filter: Option<&str>) -> Result<Wanted, TypeMismatch> {
    (fields["apiVersion"], fields["kind"]) = ("v1".into(), "Secret".into());
    Wanted::new(&PartialObject(fields), filter.map(|text| Expr::parse(text).unwrap()).as_ref(), &kind())
}

#[rstest]
#[case(json!({"ready": 0, "note": "", "finalizers": [], "labels2": {}, "hostNetwork": false}), Fit::Matches)]
#[case(json!({"ready": null}), Fit::Matches)]
#[case(json!({"limits": {"cpu": 0.5, "memory": "1024Mi"}}), Fit::Matches)]
#[case(json!({"stringData": {"k": "old"}}), Fit::Matches)]
#[case(json!({"stdin": "yes"}), Fit::Matches)]
#[case(json!({"ready": 1}), Fit::Differs)]
#[case(json!({"limits": {"memory": "1G"}}), Fit::Differs)]
#[case(json!({"stringData": {"k": "new"}}), Fit::Differs)]
#[case(json!({"mount": false}), Fit::Differs)]
#[case(json!({"user": 0}), Fit::Differs)]
#[case(json!({"labels2": {"absent": ""}}), Fit::Differs)]
fn it_compares_as_the_server_stores(#[case] fields: Value, #[case] fit: Fit) {
    assert_eq!(wanted(fields, None).unwrap().fit(&object()), Ok(fit));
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
fn what_no_object_can_have_is_refused_before_any_is_seen(#[case] fields: Value, #[case] cause: &str) {
    let type_mismatch = wanted(fields, None).unwrap_err();
    assert!(type_mismatch.cause.contains(cause), "{type_mismatch:?}");
}

#[test]
fn plain_text_that_happens_to_be_base64_is_a_mistake() {
    let stored = json!({"apiVersion": "v1", "kind": "Secret", "data": {"k": "cG9zdGdyZXM="}});
    let cause = wanted(json!({"data": {"k": "postgres"}}), None).unwrap().fit(&stored).unwrap_err();
    assert!(cause.contains("`stringData`") && !cause.contains("postgres"), "{cause}");
}

#[test]
fn a_false_where_shows_its_values_and_no_secret() {
    let filter = "object.limits.cpu == '2' || object.data.k == 'bmV3'";
    let lines = wanted(json!({}), Some(filter)).unwrap().objections(&object());
    assert_eq!(lines[1..], [r#"  object.limits.cpu is "500m""#, "  object.data.k is [redacted]"]);
}

#[test]
fn a_zero_that_no_schema_explains_is_a_near_miss() {
    let kind = Kind { schema: Schema::unknown(), namespaced: true };
    let slip = |status: Value| {
        let wanted = Wanted::new(&PartialObject(json!({"status": status})), None, &kind).unwrap();
        wanted.near_miss(&json!({"status": {"wanted": 1}}), Fit::Differs).map(|hint| hint.text)
    };
    assert!(slip(json!({"ready": 0})).unwrap().contains("status.ready"));
    assert_eq!(slip(json!({"ended": {"code": 0}})), None);
}

#[test]
fn a_slip_in_a_conditions_type_is_a_near_miss() {
    let near_miss = |name: &str| {
        wanted(json!({"conditions": [{"type": name}]}), None)
            .unwrap()
            .near_miss(&object(), Fit::Differs)
            .map(|hint| hint.text)
    };
    assert!(near_miss("Raedy").unwrap().contains("\"Ready\""));
    assert_eq!(near_miss("Degraded"), None);
}
