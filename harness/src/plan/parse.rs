//! One step, from its place in a file and the values known at that point.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::vars::Expander;
use super::wanted::Wanted;
use super::{Vars, manifest, vet};
use crate::error::{Result, unknown};
use crate::expr::Expr;
use crate::json::as_text;
use crate::spec::{Action, Located, Partial};

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ash"];

#[derive(Debug)]
pub struct Step {
    /// The value under the verb.
    pub body: Located,
    pub name: Option<String>,
    /// The name, or else a description.
    pub title: String,
    /// False if its `when` is.
    pub enabled: bool,
    pub conditional: bool,
    pub action: Action,
    /// What an `apply` or an `upload` sends.
    pub objects: Vec<Partial>,
    /// The images that it names.
    pub images: BTreeSet<String>,
}

impl Step {
    pub fn parse(source: &Located, vars: &Vars) -> Result<Self> {
        let vars = &*vars.seen_from(source);
        let verb = verb_of(source)?;
        let body = source.at(verb);
        let mut expander = vars.expander();
        let mut action: Action = source.decode(json!({verb: expand_body(verb, &body, &mut expander)?}))?;
        let name: Option<String> = source.at("name").decode(expander.expand_as(&source.at("name"), Wanted::Text)?)?;
        let when: Option<Expr> = source.at("when").decode(source.value()["when"].clone())?;
        let enabled = when
            .as_ref()
            .map_or(Ok(true), |when| vet::holds(when, vars).map_err(|cause| source.at("when").error(cause)))?;
        vet::action(&mut action, vars, enabled).map_err(|cause| body.error(cause))?;
        // A step that is off may name a file that exists only when it is on.
        let objects = if enabled { manifest::objects_of(&action, &body, &mut expander)? } else { Vec::new() };
        let title = name.clone().unwrap_or_else(|| format!("{verb} {}", action.subject()).trim_end().to_owned());
        Ok(Self { body, name, title, enabled, conditional: when.is_some(), action, objects, images: expander.images })
    }
}

fn verb_of(source: &Located) -> Result<&str> {
    let fields =
        source.value().as_object().ok_or_else(|| source.error("a step is a map with one verb, such as `apply:`"))?;
    let verbs = crate::spec::schema::verbs();
    let mut keys = fields.keys().map(String::as_str).filter(|key| !["name", "when"].contains(key));
    if let Some(key) = keys.clone().find(|key| !verbs.iter().any(|verb| verb == key)) {
        return Err(source.at(key).error(unknown(
            "verb",
            key,
            verbs.iter().map(String::as_str).chain(["name", "when"]),
        )));
    }
    match (keys.next(), keys.next()) {
        (Some(verb), None) => Ok(verb),
        (Some(first), Some(second)) => Err(source
            .at(second)
            .error(format!("a step has one verb, and this has `{first}` and `{second}`; add a `-`"))),
        (None, _) => Err(source.error("this step has no verb")),
    }
}

fn expand_body(verb: &str, body: &Located, expander: &mut Expander) -> Result<Value> {
    let Some(written) = body.value().as_object() else {
        // A fault names its clusters. Any other verb has a `${name}` here that stands for all its keys.
        let names_clusters = body.value().is_array() || body.value().is_number();
        return expander.expand_as(body, if names_clusters { Wanted::Text } else { Wanted::Step });
    };
    let mut fields = Map::new();
    let mut script_env = Map::new();
    for (key, value) in written {
        let value = match (verb, key.as_str()) {
            // These are expanded in their own turn, when the counter has a value.
            ("repeat", "steps") => value.clone(),
            ("apply", "manifest") if expander.expand(&body.at("expand"))? == false => value.clone(),
            ("apply", "manifest") => manifest::expand(&body.at(key), expander)?,
            ("run", "command") if value.is_array() => expand_command(&body.at(key), expander, &mut script_env)?,
            _ => expander.expand_as(&body.at(key), Wanted::Step.under(written, key))?,
        };
        fields.insert(key.clone(), value);
    }
    if let Some(env) =
        (!script_env.is_empty()).then(|| fields.entry("env").or_insert(json!({}))).and_then(Value::as_object_mut)
    {
        env.extend(script_env);
    }
    let own_key = match verb {
        "eventually" => "within",
        "holds" | "never" => "for",
        "watch" => "as",
        _ => return Ok(fields.into()),
    };
    // serde's `flatten` would lose both unknown keys and lines, so the check is moved under a key of its own.
    let own = fields.shift_remove(own_key);
    let slip = |key: &&String| {
        ["within", "for", "as"].contains(&key.as_str()) || strsim::damerau_levenshtein(key, own_key) == 1
    };
    if let Some(key) = fields.keys().find(slip) {
        return Err(body.at(key).error(format!("unknown key `{key}`; did you mean `{own_key}`?")));
    }
    Ok([("check", Some(fields.into())), (own_key, own)]
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect())
}

fn expand_command(command: &Located, expander: &mut Expander, env: &mut Map<String, Value>) -> Result<Value> {
    let mut words: Vec<Value> = Vec::new();
    for word in command.elements() {
        let is_shell = |word: &Value| SHELLS.contains(&as_text(word).rsplit('/').next().unwrap_or_default());
        let takes_script = |flag: &str| flag.starts_with('-') && !flag.starts_with("--") && flag.contains('c');
        let is_script = words.iter().any(is_shell) && words.last().and_then(Value::as_str).is_some_and(takes_script);
        words.push(match word.value().as_str().filter(|_| is_script) {
            Some(script) => expander.shell_script(script, env).map_err(|cause| word.error(cause))?.into(),
            None => expander.expand_as(&word, Wanted::Text)?,
        });
    }
    Ok(words.into())
}
