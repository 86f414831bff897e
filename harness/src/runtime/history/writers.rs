//! Names the client that wrote a change. `managedFields` says which program set a field, and the audit log says which
//! user that program was. Only the audit log knows who removed a field or deleted an object.

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::cluster::Cluster;
use crate::cluster::audit::{self, AuditEvent};
use crate::json::{ChangedField, items, text};
use crate::spec::Capability;

/// The longest time from a request until a watch shows its change.
const MAX_DELAY: SignedDuration = SignedDuration::from_secs(10);

/// The successful writes to a cluster, by namespace and name.
#[derive(Default)]
pub struct AuditedWrites(HashMap<(String, String), Vec<AuditedWrite>>);

struct AuditedWrite {
    received: Timestamp,
    resource: String,
    verb: String,
    manager: String,
    client: String,
}

/// One change to an object.
pub struct Write<'a> {
    pub object: &'a Value,
    pub fields: &'a [ChangedField],
    pub seen_at: Timestamp,
    pub is_creation: bool,
    /// The object is gone, or its deletion has begun.
    pub is_deletion: bool,
}

impl AuditedWrites {
    /// `None` for an existing cluster, and if the log cannot be read.
    pub async fn read(cluster: &Cluster) -> Option<Self> {
        let node = cluster.control_plane_for(Capability::NodeLogs).ok()?;
        audit::fold(node, r#""verb":"(create|update|patch|delete)""#, Self::default(), Self::add).await.ok()
    }

    fn add(&mut self, request: AuditEvent) {
        if !(200..300).contains(&request.response_status.code) {
            return;
        }
        // The administrators' usernames tell nothing apart: hubspoke, kubectl and helm all have the same.
        let client = match request.is_from_the_cluster_itself() {
            true => request.program().into(),
            false => format!("{} ({})", request.user.username, request.program()).replace(" ()", ""),
        };
        let (received, manager, target) =
            (request.request_received_timestamp, request.field_manager(), request.object_ref);
        // A request for a Namespace counts as being in that namespace.
        let namespace = if target.resource == "namespaces" { String::new() } else { target.namespace };
        let write = AuditedWrite { received, resource: target.resource, verb: request.verb, manager, client };
        self.0.entry((namespace, target.name)).or_default().push(write);
    }

    /// The client that made `write`, or else its field manager. It is empty if neither is certain.
    pub fn client_of(&self, write: &Write) -> String {
        let managers = if write.is_deletion { BTreeSet::new() } else { managers_of(write) };
        let mut candidates = self.candidates(write);
        if write.is_deletion {
            // Whoever removes the last finalizer completes a deletion.
            let is_gone = write.fields.is_empty();
            let last = candidates.rfind(|one| one.verb == "delete" || is_gone && one.verb != "create");
            return last.map(|one| one.client.clone()).unwrap_or_default();
        }
        let fits = |one: &&AuditedWrite| managers.is_empty() || managers.contains(one.manager.as_str());
        let clients: BTreeSet<&str> = candidates.filter(fits).map(|one| one.client.as_str()).collect();
        let names = if clients.len() == 1 { clients } else { managers };
        Vec::from_iter(names).join(" or ")
    }

    fn candidates<'a>(&'a self, write: &'a Write) -> impl DoubleEndedIterator<Item = &'a AuditedWrite> {
        let metadata = &write.object["metadata"];
        let mut name = text(&metadata["name"]);
        // The log has no name for a request that lets the server generate one.
        if write.is_creation && metadata["generateName"].is_string() {
            name = "";
        }
        let kind = text(&write.object["kind"]).to_lowercase();
        let all = self.0.get(&(text(&metadata["namespace"]).into(), name.into())).into_iter().flatten();
        all.filter(move |one| {
            let delay = write.seen_at.duration_since(one.received);
            !delay.is_negative() && delay < MAX_DELAY && is_plural_of(&one.resource, &kind)
        })
    }
}

fn is_plural_of(resource: &str, kind: &str) -> bool {
    resource
        .strip_prefix(kind.trim_end_matches('y'))
        .is_some_and(|suffix| ["", "s", "es", "ies", "ys"].contains(&suffix))
}

/// The field managers that own what was set, and that wrote last. There may be several within one second.
fn managers_of<'a>(write: &Write<'a>) -> BTreeSet<&'a str> {
    let owns = |entry: &Value, field: &ChangedField| {
        let mut owned = &entry["fieldsV1"];
        for key in &field.keys {
            // An empty set stands for a value that is owned as a whole.
            if owned.as_object().is_some_and(serde_json::Map::is_empty) {
                return true;
            }
            owned = &owned[format!("f:{key}")];
        }
        !owned.is_null()
    };
    let set: Vec<&ChangedField> = write.fields.iter().filter(|field| field.after.is_some()).collect();
    let all = items(&write.object["metadata"]["managedFields"]).iter();
    let owners: Vec<&Value> =
        all.filter(|entry| write.is_creation || set.iter().any(|field| owns(entry, field))).collect();
    let times = owners.iter().map(|entry| text(&entry["time"]));
    let time = if write.is_creation { times.min() } else { times.max() };
    owners.iter().filter(|entry| Some(text(&entry["time"])) == time).map(|entry| text(&entry["manager"])).collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use crate::json::changed_fields;

    #[rstest]
    #[case::set(json!({"spec": {"a": 2}, "status": {"b": 1}}), false, &["operator", "agent"], "user (operator)")]
    #[case::status(json!({"spec": {"a": 1}, "status": {"b": 2}}), false, &["operator", "agent"], "user (agent)")]
    #[case::no_audit_log(json!({"spec": {"a": 2}, "status": {"b": 1}}), false, &[], "operator")]
    #[case::removed(json!({"spec": {"a": 1}}), false, &["cleaner"], "user (cleaner)")]
    #[case::removed_in_a_race(json!({"spec": {"a": 1}}), false, &["cleaner", "agent"], "")]
    #[case::gone(json!({"spec": {"a": 1}, "status": {"b": 1}}), true, &["agent", "cleaner"], "user (cleaner)")]
    fn the_writer_is_named_only_if_it_is_certain(
        #[case] mut after: Value,
        #[case] is_deletion: bool,
        #[case] programs: &[&str],
        #[case] expected: &str,
    ) {
        let mut writes = AuditedWrites::default();
        for program in programs {
            let request = json!({
                "requestReceivedTimestamp": Timestamp::now(), "stage": "ResponseComplete", "requestURI": "/",
                "user": {"username": "user"}, "userAgent": format!("{program}/v1"), "verb": "update",
                "objectRef": {"resource": "policies", "name": "p"}, "responseStatus": {"code": 200},
            });
            writes.add(serde_json::from_value(request).unwrap());
        }
        let fields = changed_fields(Some(&json!({"spec": {"a": 1}, "status": {"b": 1}})), &after);
        let managed = json!([
            {"manager": "operator", "time": "1", "fieldsV1": {"f:spec": {"f:a": {}}}},
            {"manager": "agent", "time": "1", "fieldsV1": {"f:status": {}}},
        ]);
        (after["kind"], after["metadata"]) = ("Policy".into(), json!({"name": "p", "managedFields": managed}));
        let write =
            Write { object: &after, fields: &fields, seen_at: Timestamp::now(), is_creation: false, is_deletion };
        assert_eq!(writes.client_of(&write), expected);
    }
}
