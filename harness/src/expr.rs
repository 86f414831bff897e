//! CEL expressions over JSON values.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use cel::objects::Key;
use cel::{Context, ExecutionError, Program};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// The parser recurses, so an expression's size is bounded before it sees it.
const MAX_LENGTH: usize = 2000;
const PARSER_STACK: usize = 64 << 20;

#[derive(Clone, Debug, schemars::JsonSchema)]
#[schemars(with = "String")]
pub struct Expr {
    pub text: String,
    program: Arc<Program>,
}

impl Expr {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("a CEL expression may have at most {MAX_LENGTH} characters"));
        }
        let compile = || Program::compile(text).map_err(|errors| errors.errors.first().map(|error| error.msg.clone()));
        let compiled = std::thread::scope(|scope| {
            std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, compile).ok()?.join().ok()
        });
        match compiled.unwrap_or(Err(None)) {
            Ok(program) => Ok(Self { text: text.to_owned(), program: Arc::new(program) }),
            Err(cause) => Err(format!("`{text}` is not valid CEL: {}", cause.unwrap_or_default())),
        }
    }

    /// The value with `variable` bound, or `None` if the expression reads a field that is missing.
    pub fn value(&self, variable: &str, value: &Value) -> Result<Option<Value>, String> {
        let mut context = Context::default();
        let _ = context.add_function("unbase64", unbase64);
        let _ = context.add_function("yaml", yaml);
        context.add_variable_from_value(variable, to_cel(value));
        match self.program.execute(&context) {
            Ok(result) => {
                from_cel(&result).map(Some).ok_or_else(|| format!("`{}` gives a value that is not JSON", self.text))
            }
            Err(ExecutionError::NoSuchKey(_)) => Ok(None),
            Err(error) => Err(format!("CEL error in `{}`: {error}", self.text)),
        }
    }

    /// As [`Self::value`], for an expression that has to be a boolean.
    pub fn test(&self, variable: &str, value: &Value) -> Result<Option<bool>, String> {
        let not_boolean = || format!("CEL error in `{}`: it must give true or false", self.text);
        self.value(variable, value)?.map(|result| result.as_bool().ok_or_else(not_boolean)).transpose()
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// For the data of Secrets.
fn unbase64(text: Arc<String>) -> Result<cel::Value, ExecutionError> {
    let bytes = BASE64_STANDARD.decode(&*text).map_err(|error| ExecutionError::function_error("unbase64", error))?;
    Ok(String::from_utf8_lossy(&bytes).as_ref().into())
}

/// For YAML or JSON that an object holds as text, such as a kubeconfig.
fn yaml(text: Arc<String>) -> Result<cel::Value, ExecutionError> {
    let parsed =
        serde_saphyr::from_str(&text).map_err(|_| ExecutionError::function_error("yaml", "the text is not YAML"))?;
    Ok(to_cel(&parsed))
}

/// Whole numbers become `int`; the crate's own conversion makes them `uint`, which does not mix with literals.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| cel::Value::Float(number.as_f64().unwrap_or(f64::NAN)), cel::Value::Int)
        }
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.clone(), to_cel(field))).collect::<HashMap<_, _>>().into()
        }
    }
}

fn from_cel(value: &cel::Value) -> Option<Value> {
    Some(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(flag) => (*flag).into(),
        cel::Value::Int(number) => (*number).into(),
        cel::Value::UInt(number) => (*number).into(),
        cel::Value::Float(number) => (*number).into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::List(items) => Value::Array(items.iter().map(from_cel).collect::<Option<_>>()?),
        cel::Value::Map(map) => {
            let field = |(key, field): (&Key, &cel::Value)| match key {
                Key::String(key) => Some((key.to_string(), from_cel(field)?)),
                _ => None,
            };
            Value::Object(map.map.iter().map(field).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;
    use serde_json::json;

    #[rstest]
    #[case("object.n + 1 == 3", Ok(Some(true)))]
    #[case("object.list.exists(x, x.startsWith('b'))", Ok(Some(false)))]
    #[case("has(object.missing)", Ok(Some(false)))]
    #[case("object.missing.field == 1", Ok(None))]
    #[case("object['missing'] == 1", Ok(None))]
    #[case("yaml(unbase64('YTogMQ==')).a == 1", Ok(Some(true)))]
    #[case("object.n", Err("true or false"))]
    #[case("objekt.n == 2", Err("objekt"))]
    #[case("object.n > 'a'", Err("CEL error"))]
    fn only_a_missing_field_is_not_yet(#[case] text: &str, #[case] expected: Result<Option<bool>, &str>) {
        let result = Expr::parse(text).unwrap().test("object", &json!({"n": 2, "list": ["a"]}));
        match expected {
            Ok(expected) => assert_eq!(result, Ok(expected)),
            Err(part) => assert!(result.clone().unwrap_err().contains(part), "{result:?}"),
        }
    }

    #[rstest]
    #[case("a ==".to_owned())]
    #[case("(".repeat(900))]
    #[case("1+".repeat(5000))]
    fn bad_text_is_an_error(#[case] text: String) {
        assert!(Expr::parse(&text).is_err());
    }
}
