//! Logs the requests that never reach the API server, so that a check on a client's requests still counts them.

use std::fs::File;
use std::io::Write;

use serde_json::json;

use super::request::{RequestInfo, Target};
use crate::protocol::BLOCKED_REQUESTS_LOG;

pub fn log(info: &RequestInfo, code: u16) -> std::io::Result<()> {
    let Target { verb, resource, namespace, name, .. } = &info.target;
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let event = json!({
        "requestReceivedTimestamp": jiff::Timestamp::now(),
        "stage": "ResponseComplete",
        "requestURI": "",
        "user": {"username": info.user.name},
        "userAgent": info.agent,
        "verb": verb,
        "objectRef": {"resource": resource, "subresource": subresource, "namespace": namespace, "name": name},
        "responseStatus": {"code": code},
    });
    File::options().create(true).append(true).open(BLOCKED_REQUESTS_LOG)?.write_all(format!("{event}\n").as_bytes())
}
