//! Reads etcd's keys at any revision and writes them, through etcd's JSON gateway on the node's loopback.

use std::collections::{BTreeSet, HashMap};

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use serde_json::{Value, json};

use crate::cluster::Node;
use crate::error::{Context, Error, Result};
use crate::json::{items, text};

/// etcd's limits are 128 operations and 1.5 MiB for each transaction.
const MAX_OPERATIONS: usize = 128;
const MAX_BYTES: usize = 1 << 20;
/// The revision that stands for the current state.
const LATEST: u64 = 0;

/// A key whose value at an earlier revision is not its value now. `None` means that the key did not exist.
pub struct ChangedKey {
    pub key: String,
    pub then: Option<Vec<u8>>,
    pub now: Option<Vec<u8>>,
    /// The key was deleted at some point since then.
    pub was_deleted: bool,
}

pub struct Etcd<'a>(pub &'a Node);

impl Etcd<'_> {
    /// The keys that pass `include` and have changed since `revision`, and the current revision.
    pub async fn changed_since(&self, revision: u64, include: impl Fn(&str) -> bool) -> Result<(Vec<ChangedKey>, u64)> {
        let all_keys = |revision: u64| {
            let (key, end) = (BASE64.encode("/registry/"), BASE64.encode("/registry0"));
            json!({"request_range": {"key": key, "range_end": end, "keys_only": true, "revision": revision}})
        };
        let response = self.transaction(vec![all_keys(revision), all_keys(LATEST)]).await?;
        let current = text(&response["header"]["revision"]).parse().environment("etcd gave no revision")?;
        let [then, now] = [0, 1].map(|index| entries(&response["responses"][index]));
        let field =
            |all: &HashMap<String, &Value>, key: &str, name: &str| all.get(key).map(|entry| entry[name].clone());
        let differs = |key: &str, name: &str| field(&then, key, name) != field(&now, key, name);
        let keys: BTreeSet<&String> = then.keys().chain(now.keys()).collect();
        let keys: Vec<&str> =
            keys.into_iter().filter(|key| include(key) && differs(key, "mod_revision")).map(String::as_str).collect();

        let reads: Vec<(&str, u64)> = keys.iter().flat_map(|key| [(*key, revision), (*key, current)]).collect();
        let mut values = self.values_at(&reads).await?.into_iter();
        let mut changed = Vec::new();
        for key in keys {
            let (then, now) = (values.next().flatten(), values.next().flatten());
            let was_deleted = then.is_some() && differs(key, "create_revision");
            changed.extend((then != now).then(|| ChangedKey { key: key.into(), then, now, was_deleted }));
        }
        Ok((changed, current))
    }

    /// The value of each key at the revision beside it.
    pub async fn values_at(&self, reads: &[(&str, u64)]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut values = Vec::new();
        for reads in reads.chunks(MAX_OPERATIONS) {
            let read = |(key, revision): &(&str, u64)| json!({"request_range": {"key": BASE64.encode(key), "revision": revision}});
            let response = self.transaction(reads.iter().map(read).collect()).await?;
            for one in items(&response["responses"]) {
                let value = one["response_range"]["kvs"][0]["value"].as_str().map(|value| BASE64.decode(value));
                values.push(value.transpose().environment("etcd gave an invalid value")?);
            }
        }
        Ok(values)
    }

    /// Sets each key to its value, or deletes it. The API server's watches see ordinary changes.
    pub async fn write(&self, writes: Vec<(String, Option<Vec<u8>>)>) -> Result<()> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for (key, value) in writes {
            let size = value.as_ref().map_or(0, Vec::len);
            if !batch.is_empty() && (batch.len() == MAX_OPERATIONS || bytes + size > MAX_BYTES) {
                self.transaction(std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
            bytes += size;
            batch.push(match value {
                Some(value) => json!({"request_put": {"key": BASE64.encode(key), "value": BASE64.encode(value)}}),
                None => json!({"request_delete_range": {"key": BASE64.encode(key)}}),
            });
        }
        if batch.is_empty() { Ok(()) } else { self.transaction(batch).await.map(drop) }
    }

    async fn transaction(&self, operations: Vec<Value>) -> Result<Value> {
        let body = json!({"success": operations}).to_string();
        // An HTTP/1.0 response is not chunked, and ends with its connection.
        let request = format!("POST /v3/kv/txn HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let script = r#"bash -ec 'exec 3<>/dev/tcp/127.0.0.1/2379; head -c "$0" >&3; cat <&3' "$1""#;
        let length = request.len().to_string();
        let response = self.0.container.shell_with_input(script, &[&length], Some(request.as_bytes())).await?;
        let body = response.split_once("\r\n\r\n").unwrap_or_default().1;
        let response: Value = serde_json::from_str(body).environment("etcd's response is not JSON")?;
        match response["message"].as_str() {
            Some(refusal) => Err(Error::environment(refusal)),
            None => Ok(response),
        }
    }
}

fn entries(response: &Value) -> HashMap<String, &Value> {
    let key = |entry: &Value| String::from_utf8(BASE64.decode(text(&entry["key"])).ok()?).ok();
    items(&response["response_range"]["kvs"]).iter().filter_map(|entry| Some((key(entry)?, entry))).collect()
}
