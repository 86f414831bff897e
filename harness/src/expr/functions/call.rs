//! Connects a library's functions to the interpreter. Each function matches its whole list of arguments, because the
//! `cel` crate's typed closures silently ignore extra arguments.

use std::sync::Arc;

use cel::objects::Opaque;
use cel::{Context, DeclarationError, ExecutionError, FunctionContext, Value};

use super::CelResult;

/// Functions by name. A method gets its receiver as the first argument.
pub type Library = &'static [(&'static str, fn(&[Value]) -> CallResult)];
pub type CallResult<T = Value> = Result<T, CallError>;

pub enum CallError {
    /// The number or the types of the arguments are wrong.
    NoOverload,
    /// An argument has the right type, but an invalid value.
    Invalid(String),
    Interpreter(ExecutionError),
}

impl CallError {
    pub fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }
}

impl From<ExecutionError> for CallError {
    fn from(error: ExecutionError) -> Self {
        Self::Interpreter(error)
    }
}

pub fn add(
    root: &mut Context<'static, 'static>,
    name: &str,
    function: impl Fn(&[Value]) -> CallResult + Send + Sync + 'static,
) -> Result<(), DeclarationError> {
    root.add_function(name, move |call: &FunctionContext| -> CelResult {
        let given = || call.this.iter().chain(&call.args);
        let args: Vec<Value> = given().map(|arg| Value::try_from(arg.as_ref())).collect::<Result<_, _>>()?;
        function(&args).map_err(|error| match error {
            CallError::NoOverload => {
                let types = given().map(|arg| arg.get_type().name().to_owned()).collect();
                match call.this {
                    Some(_) => ExecutionError::no_such_member_overload(call.name, types),
                    None => ExecutionError::no_such_overload(call.name, types),
                }
            }
            CallError::Invalid(cause) => ExecutionError::function_error(call.name, cause),
            CallError::Interpreter(error) => error,
        })
    })
}

pub fn exactly<const N: usize>(args: &[Value]) -> CallResult<&[Value; N]> {
    args.try_into().map_err(|_| CallError::NoOverload)
}

pub fn only_text(args: &[Value]) -> CallResult<&str> {
    match args {
        [Value::String(text)] => Ok(text),
        _ => Err(CallError::NoOverload),
    }
}

/// The receiver of a method that takes no arguments.
pub fn only<T: Opaque>(args: &[Value]) -> CallResult<&T> {
    let [receiver] = exactly(args)?;
    downcast(receiver)
}

pub fn downcast<T: Opaque>(value: &Value) -> CallResult<&T> {
    match value {
        Value::Opaque(opaque) => opaque.downcast_ref().ok_or(CallError::NoOverload),
        _ => Err(CallError::NoOverload),
    }
}

pub fn opaque(value: impl Opaque) -> Value {
    Value::Opaque(Arc::new(value))
}
