//! Reads and writes the parts of JSON and protobuf that rules need: object metadata, watch events and errors.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use prost::Message;
use serde::Deserialize;
use serde_json::{Value, json};

/// The prefix of every Kubernetes object in protobuf.
const MAGIC: &[u8] = b"k8s\0";
const EXPIRED: &str = "too old resource version";

#[derive(Clone, Copy, Debug)]
pub enum Encoding {
    Json,
    Protobuf,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(string, tag = "5")]
    pub uid: String,
    #[prost(string, tag = "6")]
    pub resource_version: String,
}

#[derive(Deserialize, Message)]
struct Object {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
}

#[derive(Deserialize)]
pub struct Event {
    #[serde(rename = "type")]
    pub kind: String,
    object: Object,
}

impl Event {
    /// `None` for a bookmark or an error.
    pub fn changed(&self) -> Option<&Metadata> {
        ["ADDED", "MODIFIED", "DELETED"].contains(&self.kind.as_str()).then_some(&self.object.metadata)
    }

    pub fn into_metadata(self) -> Metadata {
        self.object.metadata
    }
}

/// The protobuf messages of Kubernetes' `runtime` and `meta/v1`, with the fields that are used here.
mod message {
    use prost::Message;

    #[derive(Message)]
    pub struct Unknown {
        #[prost(message, required, tag = "1")]
        pub type_meta: TypeMeta,
        #[prost(bytes, tag = "2")]
        pub raw: Vec<u8>,
    }

    #[derive(Message)]
    pub struct TypeMeta {
        #[prost(string, tag = "1")]
        pub api_version: String,
        #[prost(string, tag = "2")]
        pub kind: String,
    }

    #[derive(Message)]
    pub struct WatchEvent {
        #[prost(string, tag = "1")]
        pub kind: String,
        #[prost(message, required, tag = "2")]
        pub object: RawExtension,
    }

    #[derive(Message)]
    pub struct RawExtension {
        #[prost(bytes, tag = "1")]
        pub raw: Vec<u8>,
    }

    #[derive(Message)]
    pub struct Status {
        #[prost(string, tag = "2")]
        pub status: String,
        #[prost(string, tag = "3")]
        pub message: String,
        #[prost(string, tag = "4")]
        pub reason: String,
        #[prost(int32, tag = "6")]
        pub code: i32,
    }
}

impl Encoding {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        match headers.get(CONTENT_TYPE)?.to_str().ok()?.split(';').next()? {
            "application/json" | "application/merge-patch+json" | "application/strategic-merge-patch+json" => {
                Some(Self::Json)
            }
            "application/vnd.kubernetes.protobuf" => Some(Self::Protobuf),
            _ => None,
        }
    }

    pub fn metadata(self, object: &[u8]) -> Option<Metadata> {
        let object = match self {
            Self::Json => serde_json::from_slice(object).ok()?,
            Self::Protobuf => {
                let envelope = message::Unknown::decode(object.strip_prefix(MAGIC)?).ok()?;
                Object::decode(&*envelope.raw).ok()?
            }
        };
        Some(object.metadata)
    }

    /// The length of the first event in a watch's stream, or `None` if that event is still incomplete.
    pub fn event_length(self, stream: &[u8]) -> Option<usize> {
        match self {
            Self::Json => memchr::memchr(b'\n', stream).map(|end| end + 1),
            Self::Protobuf => {
                let (length, rest) = stream.split_first_chunk::<4>()?;
                let length = u32::from_be_bytes(*length) as usize;
                (rest.len() >= length).then_some(4 + length)
            }
        }
    }

    pub fn event(self, event: &[u8]) -> Option<Event> {
        match self {
            Self::Json => serde_json::from_slice(event).ok(),
            Self::Protobuf => {
                let message::WatchEvent { kind, object } = Message::decode(event.get(4..)?).ok()?;
                Some(Event { kind, object: Object { metadata: self.metadata(&object.raw)? } })
            }
        }
    }

    /// The event with which a server ends a watch that has fallen too far behind.
    pub fn expiry(self) -> Vec<u8> {
        let gone = StatusCode::GONE.as_u16();
        match self {
            Self::Json => format!("{}\n", json!({"type": "ERROR", "object": failure(gone, EXPIRED)})).into(),
            Self::Protobuf => {
                let (status, reason) = ("Failure".into(), reason_for(gone).into());
                let status = message::Status { status, message: EXPIRED.into(), reason, code: gone.into() };
                framed_event("ERROR", "Status", &status)
            }
        }
    }
}

fn framed_event(change: &str, kind: &str, object: &impl Message) -> Vec<u8> {
    let type_meta = message::TypeMeta { api_version: "v1".into(), kind: kind.into() };
    let raw = [MAGIC, &message::Unknown { type_meta, raw: object.encode_to_vec() }.encode_to_vec()].concat();
    let event = message::WatchEvent { kind: change.into(), object: message::RawExtension { raw } }.encode_to_vec();
    [&(event.len() as u32).to_be_bytes()[..], &event].concat()
}

/// A failure `Status` in JSON, which clients accept even if they asked for protobuf.
pub fn failure(code: u16, message: &str) -> Value {
    json!({
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Failure",
        "message": message,
        "reason": reason_for(code),
        "code": code,
    })
}

/// Clients decide by the reason more often than by the status code.
fn reason_for(code: u16) -> &'static str {
    match code {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        405 => "MethodNotAllowed",
        406 => "NotAcceptable",
        409 => "Conflict",
        410 => "Expired",
        413 => "RequestEntityTooLarge",
        415 => "UnsupportedMediaType",
        422 => "Invalid",
        429 => "TooManyRequests",
        500 => "InternalError",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "",
    }
}

#[cfg(test)]
impl Encoding {
    pub fn sample_event(self, change: &str, name: &str) -> Vec<u8> {
        match self {
            Self::Json => format!("{}\n", json!({"type": change, "object": {"metadata": {"name": name}}})).into(),
            Self::Protobuf => {
                let metadata = Metadata { name: name.into(), ..Default::default() };
                framed_event(change, "ConfigMap", &Object { metadata })
            }
        }
    }
}
