//! Tests expressions from parsing to evaluation, against one schema and one object.

use std::sync::Arc;

use rstest::rstest;
use serde_json::{Value, json};

use super::{ConditionResult, Expr, Params};
use crate::shape::{Schema, Shape};

pub fn shape() -> Arc<Shape> {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let quantity = json!({"x-kubernetes-int-or-string": true, "pattern": "[KMGTPE]i"});
    let part = json!({"type": "object", "properties": {"name": text, "on": {"type": "boolean"}}});
    let properties = json!({
        "n": number, "omitted": number, "note": text, "memory": quantity,
        "phase": {"type": "string", "enum": ["Up", "Down"]},
        "parts": {"type": "array", "items": part},
        "words": {"type": "array", "items": text},
        "none": {"type": "array", "items": text},
        "data": {"type": "object", "additionalProperties": text},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        "status": {"type": "object", "properties": {"parts": {"type": "array", "items": part}}},
    });
    Schema::from_crd(&json!({"type": "object", "properties": properties})).root
}

fn object() -> Value {
    json!({
        "metadata": {"creationTimestamp": "2026-01-01T00:00:00Z", "labels": {"example.com/tier": "web"}},
        "n": 2, "memory": "1Gi", "phase": "Up", "words": ["a", "b"], "data": {"k": "YTogMQ=="},
        "parts": [{"name": "plain"}, {"name": "lit", "on": true}],
        "free": {"status": "False"},
    })
}

pub fn evaluate(text: &str) -> Result<ConditionResult, Box<dyn std::error::Error>> {
    let mut expr = Expr::parse(text)?;
    expr.bind(Params { values: Arc::new(json!({"want": 2})), shape: Arc::default() });
    Ok(expr.as_condition(Some(&shape()))?.test(&object())?)
}

#[rstest]
#[case("object.n + 1 == 3 && object.n == params.want && object.n < 2.5")]
#[case("timestamp(object.metadata.creationTimestamp) + duration('1h') > timestamp('2026-01-01T00:30:00Z')")]
#[case("'A,b'.lowerAscii().split(',') == object.words && object.words.join('-').trim().matches('^a-b$')")]
#[case("object.words.isSorted() && object.words.indexOf('b') == 1 && [1, 2].sum() == 3 && [2, 1].min() == 1")]
#[case("sets.contains(object.words, ['a']) && 'v1.20'.find('[0-9]+') == '1' && 'a' in object.words")]
#[case("object.memory == '1024Mi' && quantity(object.memory).isGreaterThan(quantity('1G')) && object.memory > '1M'")]
#[case("object.data.?missing.orValue('x') == 'x' && !object.?free.?missing.hasValue()")]
#[case("object.metadata.labels['example.com/tier'] == 'web' && !('other' in object.metadata.labels)")]
#[case("object.omitted == 0 && !has(object.omitted) && object.note == '' && size(object.none) == 0")]
#[case("object.note == null && object.phase != null")]
#[case("object.parts.exists(part, part.on) && object.parts.map(part, part.name) == ['plain', 'lit']")]
#[case("object.memory != '' && object.?memory.orValue('') != '' && !(object.memory in ['', '2Gi'])")]
#[case("sha256('').startsWith('e3b0c442') && object.?phase.orValue('unset') != 'unset'")]
#[case("yaml(unbase64(object.data.k)).a == 1")]
#[case("object.metadata.labels['example.com/tier'] == 'web' && size(object.metadata) > 1")]
#[case("['labels'].all(key, key in object.metadata) && [object].all(object, object.n == params.want)")]
#[case("(object.n > 1 ? 'many' : 'few') == 'many' && type(object.n) == int && string(object.n) == '2'")]
fn kubernetes_style_expressions_are_true(#[case] text: &str) {
    assert_eq!(evaluate(text).unwrap(), ConditionResult::Yes);
}

#[rstest]
#[case("object.words.exists(word, word.startsWith('c'))", ConditionResult::No)]
#[case("has(object.free.missing)", ConditionResult::No)]
#[case("object.free.missing.field == 1", ConditionResult::Missing)]
#[case("object.data['missing'] == 'x'", ConditionResult::Missing)]
#[case("object.none[0] == 'x'", ConditionResult::Missing)]
#[case("int(object.note) > 1", ConditionResult::Missing)]
#[case("object.parts.filter(part, part.on).size() > 0", ConditionResult::Ambiguous)]
#[case("object.parts.filter(part, part.on).size() > 1", ConditionResult::Missing)]
fn a_missing_field_is_not_an_error(#[case] text: &str, #[case] expected: ConditionResult) {
    assert_eq!(evaluate(text).unwrap(), expected);
}

#[rstest]
#[case("object.n", "true or false")]
#[case("objekt.n == 2", "did you mean `object`")]
#[case("object.phase == Up", "text goes in quotes")]
#[case("object.nots == ''", "did you mean `note`")]
#[case("has(object.omited)", "did you mean `omitted`")]
#[case("false && object.note.startswith('a')", "did you mean `startsWith`")]
#[case("object.none.exists(word, word.frobnicate())", "unknown function")]
#[case("object.n > 'a'", "CEL error")]
#[case("object.n == '2'", "compares a number with text")]
#[case("object.n in ['1', '2']", "compares a number with text")]
#[case("object.free.status != false", "compares text with a boolean")]
#[case("object.phase == 'up'", "did you mean `Up`")]
#[case("object.memory == '1GB'", "not a quantity")]
#[case("object.note.matches('(')", "CEL error")]
#[case("duration('1 day') > duration('1h')", "CEL error")]
#[case("timestamp(object.metadata.creationTimestamp) == '2026-01-01T00:00:00Z'", "compares")]
fn a_mistake_is_an_error(#[case] text: &str, #[case] cause: &str) {
    let message = evaluate(text).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[rstest]
#[case("object.free.status == 'false'", Some("if case"))]
#[case("object.free.status != 'Flase'", Some("a typo"))]
#[case("object.words[0] in ['A', 'C']", Some("if case"))]
#[case("object.free.status.startsWith('fa')", Some("if case"))]
#[case("string(object.n) < '10'", Some("as a number"))]
#[case("object.data.k == 'YTogMQ==' && object.words[0] == 'YQ=='", Some("base64"))]
#[case("object.data.missing != 'x'", Some("if what is not set"))]
#[case("!object.parts[0].on", Some("if what is not set"))]
#[case("object.status.parts.all(part, part.on)", Some("if `all` needed"))]
#[case("!object.status.parts.exists(part, part.on) && object.none.all(word, word == 'a')", None)]
#[case("object.data.missing == 'x' || object.free.status == 'True' || object.parts[0].on", None)]
#[case("has(object.data.missing) && object.data.missing != 'x'", None)]
fn a_conflicting_interpretation_is_reported(#[case] text: &str, #[case] hint: Option<&str>) {
    let conflict =
        Expr::parse(text).unwrap().as_condition(Some(&shape())).unwrap().conflicting_interpretation(&object());
    assert_eq!(conflict.is_some(), hint.is_some(), "{conflict:?}");
    assert!(conflict.map_or("", |other| other.condition).contains(hint.unwrap_or_default()));
}

#[test]
fn an_omitted_field_gives_no_value_to_save() {
    let value = |text: &str| Expr::parse(text).unwrap().as_value(&shape()).unwrap().value(&object());
    assert_eq!((value("object.note"), value("object.words")), (Ok(None), Ok(Some(json!(["a", "b"])))));
}

#[rstest]
#[case::map_value("{'a': params.x}.a == 1")]
#[case::map_key("'a' in {params.x: 1}")]
#[case::nested("{'a': [{'b': params.x.y}]}.size() == 1")]
#[case::element("params.x[0] == params.ab")]
#[case::sort_key("[1].sortBy(e, e * params.x) == [1]")]
#[case::struct_field("Thing{a: params.x}.a == 1")]
fn a_param_is_found_wherever_it_is_read(#[case] text: &str) {
    let expr = Expr::parse(text).unwrap();
    assert!(expr.reads_param("x"));
    assert!(!expr.reads_param("a"));
}

#[rstest]
#[case("a ==".to_owned())]
#[case("(".repeat(900))]
#[case("1+".repeat(5000))]
#[case("1+".repeat(500) + "1")]
fn invalid_or_oversized_expressions_are_rejected(#[case] text: String) {
    assert!(Expr::parse(&text).is_err());
}

#[test]
fn the_deepest_expression_runs_on_an_ordinary_stack() {
    assert_eq!(
        evaluate(&format!("{}object.omitted == 0", "object.omitted + ".repeat(90))).unwrap(),
        ConditionResult::Yes
    );
}
