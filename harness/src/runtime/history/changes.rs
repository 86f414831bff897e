//! Turns the recorded versions of objects into the entries of the timeline: field diffs, events and restarts.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::store::{Sighting, UnreportedVersions, Version};
use super::writers::{AuditedWrites, Write};
use crate::events::{Emitter, Event, FieldChange, ObjectChange, Redactor, to_millis};
use crate::json::{ChangedField, changed_fields, key, remove_managed_fields, text};
use crate::observe::container_statuses;

const MAX_FIELDS: usize = 50;
/// A longer value is omitted rather than truncated, because redaction would not recognise half of a secret.
const MAX_VALUE_LENGTH: usize = 4000;

/// A version of an object. Fields are compared in `raw`, so that a change to a secret shows, and displayed from `shown`.
struct ParsedVersion {
    raw: Value,
    /// `None` if only the object's restarts or warnings are reported.
    shown: Option<Value>,
}

pub async fn emit(cluster: &str, unreported: UnreportedVersions, writes: &AuditedWrites, events: &Emitter) {
    let UnreportedVersions { versions, related, dropped } = unreported;
    if dropped > 0 {
        let message = format!("the timeline of {cluster} lacks its {dropped} oldest versions of objects");
        events.emit(Event::Note { message });
    }
    let mut latest: HashMap<Arc<str>, ParsedVersion> = HashMap::new();
    let mut changes = Vec::new();
    for (version, is_new) in &versions {
        let current = parse(version, related.contains(&version.uid), &events.redactor);
        if *is_new {
            let found = changes_in(version, latest.get(&version.uid), &current, &related, writes);
            changes.extend(found.into_iter().map(|change| (version.time, change)));
        }
        latest.insert(version.uid.clone(), current);
        // The caller may have a time limit.
        tokio::task::consume_budget().await;
    }
    // Only now has the redactor learned the secrets of all versions.
    for (time, change) in changes {
        let seconds_ago = to_millis(Timestamp::now().duration_since(time).as_secs_f64());
        events.emit(Event::ObjectChanged(Box::new(ObjectChange { cluster: cluster.into(), seconds_ago, ..change })));
    }
}

fn parse(version: &Version, is_related: bool, redactor: &Redactor) -> ParsedVersion {
    let raw = version.object();
    let shown = is_related.then(|| {
        let mut shown = raw.clone();
        remove_managed_fields(&mut shown);
        redactor.learn(&shown);
        redactor.value(&mut shown);
        shown
    });
    ParsedVersion { raw, shown }
}

fn changes_in(
    version: &Version,
    previous: Option<&ParsedVersion>,
    current: &ParsedVersion,
    related: &HashSet<Arc<str>>,
    writes: &AuditedWrites,
) -> Vec<ObjectChange> {
    let object = &current.raw;
    if previous.is_none() && !version.is_creation && version.sighting != Sighting::Deleted {
        return Vec::new();
    }
    if object["apiVersion"] == "v1" && object["kind"] == "Event" {
        let is_relevant = object["type"] == "Warning"
            || current.shown.is_some()
            || related.contains(text(&object["involvedObject"]["uid"]));
        return Vec::from_iter((is_relevant && version.sighting != Sighting::Deleted).then(|| event_entry(object)));
    }
    let mut changes = previous.map(|previous| restarts(&previous.raw, object)).unwrap_or_default();
    changes.extend(diff_entry(version, previous, current, writes));
    changes
}

fn entry(object: &Value, change: &str) -> ObjectChange {
    ObjectChange {
        kind: text(&object["kind"]).into(),
        object: key(object),
        change: change.into(),
        ..Default::default()
    }
}

fn event_entry(event: &Value) -> ObjectChange {
    let about = &event["involvedObject"];
    let source = event["source"]["component"].as_str().unwrap_or(text(&event["reportingComponent"]));
    ObjectChange {
        client: source.into(),
        message: format!("{}: {}", text(&event["reason"]), text(&event["message"])),
        ..entry(&json!({"kind": about["kind"], "metadata": about}), text(&event["type"]))
    }
}

fn restarts(before: &Value, pod: &Value) -> Vec<ObjectChange> {
    let restart = |status: &Value| {
        let earlier = container_statuses(before).find(|earlier| earlier["name"] == status["name"])?;
        let (count, ended) = (status["restartCount"].as_u64()?, &status["lastState"]["terminated"]);
        let (name, code, reason) = (text(&status["name"]), &ended["exitCode"], text(&ended["reason"]));
        let message = format!("restart {count} of container {name}, which exited with {code} ({reason})");
        (count > earlier["restartCount"].as_u64()?).then(|| ObjectChange { message, ..entry(pod, "restarted") })
    };
    container_statuses(pod).filter_map(restart).collect()
}

fn diff_entry(
    version: &Version,
    previous: Option<&ParsedVersion>,
    current: &ParsedVersion,
    writes: &AuditedWrites,
) -> Option<ObjectChange> {
    let (object, shown) = (&current.raw, current.shown.as_ref()?);
    let is_gone = version.sighting == Sighting::Deleted;
    let mut fields = if is_gone { Vec::new() } else { changed_fields(previous.map(|one| &one.raw), object) };
    let is_deletion = is_gone || fields.iter().any(|field| field.path == "metadata.deletionTimestamp");
    let write = Write { object, fields: &fields, seen_at: version.time, is_creation: version.is_creation, is_deletion };
    let client = writes.client_of(&write);
    // A write that changes only times is still shown, because it may be part of a hot loop.
    if !fields.iter().all(ChangedField::is_time) {
        fields.retain(|field| !field.is_time());
    }
    let shown_before = previous.and_then(|previous| previous.shown.as_ref());
    let field_change = |field: &ChangedField| FieldChange {
        path: field.path.clone(),
        before: show(shown_before, field.before.as_deref()),
        after: show(Some(shown), field.after.as_deref()),
    };
    let change = match (is_gone, version.is_creation) {
        (true, _) => "deleted",
        (false, true) => "created",
        (false, false) => "changed",
    };
    let left_out = fields.len().saturating_sub(MAX_FIELDS);
    Some(ObjectChange {
        client,
        fields: fields.iter().take(MAX_FIELDS).map(field_change).collect(),
        message: if left_out > 0 { format!("and {left_out} more fields") } else { String::new() },
        ..entry(object, change)
    })
}

fn show(object: Option<&Value>, pointer: Option<&str>) -> Option<String> {
    let shown = object?.pointer(pointer?)?.to_string();
    Some(if shown.len() > MAX_VALUE_LENGTH { format!("({} bytes)", shown.len()) } else { shown })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::history::store::VersionStore;

    async fn timeline(versions: &[(Value, bool)]) -> Vec<Value> {
        let mut store = VersionStore::default();
        for (number, (object, is_wanted)) in (1..).zip(versions) {
            let mut object = object.clone();
            object["apiVersion"] = "v1".into();
            object["metadata"] = json!({"name": "a", "uid": object["kind"], "resourceVersion": format!("{number}")});
            store.add(Sighting::Changed, &object, *is_wanted, Timestamp::now());
        }
        let (sender, emitted) = std::sync::mpsc::channel();
        let events = Emitter::new(Redactor::default(), move |entry| sender.send(json!(entry)).unwrap());
        emit("hub", store.take_unreported(), &AuditedWrites::default(), &events).await;
        emitted.try_iter().collect()
    }

    #[tokio::test]
    async fn a_change_to_a_secret_shows_without_its_value() {
        let secret = |value: &str| (json!({"kind": "Secret", "data": {"pin": value, "same": "eA=="}}), true);
        let entries = timeline(&[secret("MTIz"), secret("NDU2")]).await;
        let hidden = r#""[redacted]""#;
        assert_eq!(entries[1]["fields"], json!([{"path": "data.pin", "before": hidden, "after": hidden}]));
        assert!(!json!(entries).to_string().contains("MTIz"));
    }

    #[tokio::test]
    async fn of_unrelated_objects_only_restarts_and_warnings_show() {
        let pod = |count: u32| json!({"kind": "Pod", "status": {"containerStatuses": [{"restartCount": count}]}});
        let event = |kind: &str| json!({"kind": "Event", "type": kind});
        let objects = [pod(0), pod(1), event("Normal"), event("Warning"), json!({"kind": "ConfigMap"})];
        let entries = timeline(&objects.map(|object| (object, false))).await;
        assert_eq!(Vec::from_iter(entries.iter().map(|entry| &entry["change"])), ["restarted", "Warning"]);
    }
}
