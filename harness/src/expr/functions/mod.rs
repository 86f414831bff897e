//! Assembles the functions that expressions can call: CEL's standard library, Kubernetes' libraries, and hubspoke's own.
//!
//! The `kube-cel` crate has Kubernetes' libraries too, but it needs an older `cel` than the version whose behaviour
//! scenarios rely on.

mod call;
mod certificate;
mod data;
mod equality;
mod format;
mod ip;
mod lists;
mod order;
mod quantity;
mod regex;
mod semver;
mod url;

use std::sync::{Arc, LazyLock};

use cel::{Context, DeclarationError, Env, ExecutionError, IdedExpr, Value, extensions};

use super::build;
use call::Library;
pub use certificate::certificate_shape;
pub use equality::{AS_NUMBER, EQUALS, LOOSE_MEMBER, LOOSELY_EQUALS, LOOSELY_MATCHES, MEMBER, SAME_QUANTITY};

/// The variable that holds the time. The type checker replaces each `now()` with it.
pub const NOW: &str = "@now";

const LIBRARIES: [Library; 10] = [
    certificate::FUNCTIONS,
    data::FUNCTIONS,
    format::FUNCTIONS,
    ip::FUNCTIONS,
    lists::FUNCTIONS,
    order::FUNCTIONS,
    quantity::FUNCTIONS,
    regex::FUNCTIONS,
    semver::FUNCTIONS,
    url::FUNCTIONS,
];

/// The common functions of CEL itself.
const STANDARD_NAMES: &str = "size has all exists exists_one filter map contains startsWith endsWith matches split join \
    replace trim substring indexOf lowerAscii upperAscii sort sortBy distinct int double string bool timestamp duration \
    orValue hasValue";

type CelResult<T = Value> = Result<T, ExecutionError>;

pub static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(environment().expect("no name is declared twice")));
pub static ROOT: LazyLock<Context> = LazyLock::new(|| root().expect("no name is declared twice"));

/// The names to suggest for a misspelt function. Only the interpreter decides whether a function exists.
pub fn common_names() -> impl Iterator<Item = String> {
    let libraries = LIBRARIES.into_iter().flatten().map(|(name, _)| *name);
    STANDARD_NAMES.split_whitespace().chain(libraries).map(String::from).chain(format::constructor_names())
}

/// An expression of the type that `function` returns, for the types that a schema cannot describe, such as a URL.
pub fn example_result(function: &str) -> Option<IdedExpr> {
    let parse = |constructor, text: &str| Some(build::call(constructor, vec![build::literal(&text.into())]));
    match function {
        "url" => parse("url", "https://example.com/"),
        "ip" => parse("ip", "192.0.2.1"),
        "cidr" | "masked" => parse("cidr", "192.0.2.0/24"),
        "semver" => parse("semver", "1.0.0"),
        _ => format::constructor_names().find(|name| name == function).map(|name| build::call(&name, Vec::new())),
    }
}

fn environment() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    for extension in [extensions::strings, extensions::lists, extensions::math, extensions::encoders] {
        env.add_extension(extension)?;
    }
    lists::add_overloads(&mut env)?;
    ip::add_overloads(&mut env)?;
    Ok(env)
}

fn root() -> Result<Context<'static, 'static>, DeclarationError> {
    let mut root = Context::with_env(ENV.clone());
    equality::add_to(&mut root)?;
    format::add_constructors(&mut root)?;
    for (name, function) in LIBRARIES.into_iter().flatten() {
        call::add(&mut root, name, *function)?;
    }
    Ok(root)
}
