//! Compares a rewound cluster, whose controllers run again, with the recorded state.

use kube::api::{ListParams, VersionMatch};
use serde_json::Value;

use super::etcd::{ChangedKey, Etcd};
use super::is_rewound;
use crate::cluster::{Api, Cluster};
use crate::error::{Context, Error, Result};
use crate::json::{changed_fields, key, take_items, text};

/// These change by themselves in any run.
const VOLATILE: [&str; 3] = ["/registry/events/", "/registry/leases/", "/registry/minions/"];

/// The keys that differ in any byte, with their values, to tell when the cluster is quiet.
pub type State = Vec<(String, Option<Vec<u8>>)>;

pub struct Comparison {
    /// Describes an object that is neither in its recorded state, nor in one that it reached later in the kept run.
    pub difference: Option<String>,
    pub state: State,
}

pub fn is_compared(key: &str) -> bool {
    is_rewound(key) && !VOLATILE.iter().any(|prefix| key.starts_with(prefix))
}

/// Returns the keys that have changed since `recorded`, without the volatile ones, and etcd's current revision.
async fn changed_since(cluster: &Cluster, recorded: u64) -> Result<(Vec<ChangedKey>, u64)> {
    let (mut changed, current) = Etcd(cluster.control_plane()?).changed_since(recorded, is_compared).await?;
    changed.retain(|key| !super::follows_pods(key));
    Ok((changed, current))
}

pub async fn state_since(cluster: &Cluster, recorded: u64) -> Result<State> {
    Ok(state_of(changed_since(cluster, recorded).await?.0))
}

fn state_of(changed: Vec<ChangedKey>) -> State {
    changed.into_iter().map(|changed| (changed.key, changed.now)).collect()
}

/// Controllers may have been in the middle of their work at `recorded`, and continue it. So a field may also be as it
/// was at one of the `later` revisions.
pub async fn compare(cluster: &Cluster, recorded: u64, later: &[u64]) -> Result<Comparison> {
    let (changed, current) = changed_since(cluster, recorded).await?;
    let mut difference = None;
    for ChangedKey { key, then, now, .. } in &changed {
        let then = object_at(&cluster.api, key, then.as_deref(), recorded).await?;
        let now = object_at(&cluster.api, key, now.as_deref(), current).await?;
        if describe_difference(&then, &now, &[]).is_none() {
            continue;
        }
        let reads: Vec<_> = later.iter().map(|revision| (key.as_str(), *revision)).collect();
        let mut versions = Vec::new();
        for (value, revision) in Etcd(cluster.control_plane()?).values_at(&reads).await?.iter().zip(later) {
            versions.push(object_at(&cluster.api, key, value.as_deref(), *revision).await?);
        }
        versions.retain(|version| !version.is_null());
        difference = describe_difference(&then, &now, &versions);
        if difference.is_some() {
            break;
        }
    }
    Ok(Comparison { difference, state: state_of(changed) })
}

fn describe_difference(then: &Value, now: &Value, later: &[Value]) -> Option<String> {
    let name = |object: &Value| format!("{} {}", text(&object["kind"]), key(object));
    let was_reached_later = || later.iter().any(|version| changed_paths(version, now).is_empty());
    match (then, now) {
        (Value::Null, Value::Null) => None,
        (_, Value::Null) => {
            then["metadata"]["deletionTimestamp"].is_null().then(|| format!("{} was deleted", name(then)))
        }
        _ if was_reached_later() => None,
        (Value::Null, _) => Some(format!("{} was created", name(now))),
        _ if then["metadata"]["uid"] != now["metadata"]["uid"] => Some(format!("{} was recreated", name(now))),
        _ => {
            let since_later: Vec<Vec<String>> = later.iter().map(|version| changed_paths(version, now)).collect();
            let is_new = |path: &String| since_later.iter().all(|paths| paths.contains(path));
            changed_paths(then, now).into_iter().find(is_new).map(|path| format!("{path} of {} has changed", name(now)))
        }
    }
}

fn changed_paths(one: &Value, other: &Value) -> Vec<String> {
    let is_a_timestamp = |object: &Value, pointer: &Option<String>| {
        let value = pointer.as_ref().and_then(|pointer| object.pointer(pointer));
        value.is_some_and(|value| text(value).parse::<jiff::Timestamp>().is_ok())
    };
    let mut fields = changed_fields(Some(one), other);
    fields.retain(|field| {
        !(field.is_time() || is_a_timestamp(one, &field.before) && is_a_timestamp(other, &field.after))
    });
    // A restarted controller may word a condition differently, for example with the time or an address in it.
    let is_a_message =
        |path: &String| path.starts_with("status.") && path.contains("conditions[") && path.ends_with("].message");
    fields.into_iter().map(|field| field.path).filter(|path| !is_a_message(path)).collect()
}

/// Decodes the `value` that `key` had at `revision`. Null stands for no object.
async fn object_at(api: &Api, key: &str, value: Option<&[u8]>, revision: u64) -> Result<Value> {
    let cannot = || format!("cannot read {key}");
    let Some(value) = value else { return Ok(Value::Null) };
    // Only the API server can decode its protobuf.
    let Some((api_version, kind)) = protobuf_type(value) else {
        return serde_json::from_slice(value).environment(cannot());
    };
    let Some(resource) = api.resource(api_version, kind).await.environment(cannot())? else {
        // The allocations of addresses and ports have no API.
        return Ok(serde_json::json!({"kind": kind, "metadata": {"name": key}, "data": hex::encode(value)}));
    };
    let mut segments = key.rsplit('/');
    let (name, namespace) = (segments.next().unwrap_or_default(), segments.next());
    let params = ListParams::default().at(&revision.to_string()).matching(VersionMatch::Exact);
    let listed = api.objects(&resource, namespace).list(&params.fields(&format!("metadata.name={name}"))).await;
    let mut object =
        take_items(&mut listed.environment(cannot())?).pop().ok_or_else(|| Error::environment(cannot()))?;
    object["kind"] = kind.into();
    Ok(object)
}

/// The API version and the kind, with which Kubernetes' protobuf envelope starts. Each is shorter than 128 bytes.
fn protobuf_type(value: &[u8]) -> Option<(&str, &str)> {
    let [b'k', b'8', b's', 0, 0x0a, _, 0x0a, length, rest @ ..] = value else { return None };
    let (api_version, rest) = rest.split_at_checked((*length).into())?;
    let [0x12, length, rest @ ..] = rest else { return None };
    Some((str::from_utf8(api_version).ok()?, str::from_utf8(rest.get(..(*length).into())?).ok()?))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn thing(uid: &str, status: Value) -> Value {
        json!({"kind": "Thing", "metadata": {"name": "a", "uid": uid}, "status": status})
    }

    #[rstest]
    #[case(thing("1", json!({"ready": true, "lastTransitionTime": "later"})), None)]
    #[case(thing("1", json!({"ready": false})), Some("status.ready of Thing a has changed"))]
    #[case(thing("2", json!({"ready": true})), Some("Thing a was recreated"))]
    #[case(Value::Null, Some("Thing a was deleted"))]
    fn only_times_may_differ(#[case] now: Value, #[case] expected: Option<&str>) {
        assert_eq!(describe_difference(&thing("1", json!({"ready": true})), &now, &[]).as_deref(), expected);
    }

    #[test]
    fn a_timestamp_may_change_whatever_its_name_but_only_to_another_one() {
        let [then, now] = [1, 2].map(|day| thing("1", json!({"lastConnect": format!("2026-01-0{day}T00:00:00Z")})));
        assert_eq!(describe_difference(&then, &now, &[]), None);
        assert!(describe_difference(&thing("1", json!({"lastConnect": "never"})), &now, &[]).is_some());
    }

    #[test]
    fn a_conditions_message_may_change_but_not_its_reason() {
        let with = |reason, message| {
            thing("1", json!({"conditions": [{"type": "Ready", "reason": reason, "message": message}]}))
        };
        assert_eq!(describe_difference(&with("Up", "one"), &with("Up", "two"), &[]), None);
        assert!(describe_difference(&with("Up", "one"), &with("Down", "two"), &[]).is_some());
    }

    #[test]
    fn a_field_may_be_as_it_was_later_in_the_kept_run() {
        let [then, later] = [1, 2].map(|value| thing("1", json!({"a": value, "b": value})));
        let difference = |status| describe_difference(&then, &thing("1", status), std::slice::from_ref(&later));
        assert_eq!(difference(json!({"a": 1, "b": 2})), None);
        assert_eq!(difference(json!({"a": 2, "b": 3})).as_deref(), Some("status.b of Thing a has changed"));
    }

    #[test]
    fn the_envelope_names_the_kind() {
        assert_eq!(protobuf_type(b"k8s\0\x0a\x0c\x0a\x02v1\x12\x06Secret\x12"), Some(("v1", "Secret")));
        assert_eq!(protobuf_type(b"{}"), None);
    }
}
