//! Reads the API server's audit log, and other log files, from a node.

use std::io::{BufRead, BufReader, Read};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{AUDIT_LOG, Node};
use crate::error::{Context, Result};
use crate::host::blocking;

/// One line of the audit log.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditEvent {
    pub request_received_timestamp: Timestamp,
    #[serde(skip_serializing)]
    stage: String,
    #[serde(default)]
    user: AuditUser,
    #[serde(default)]
    user_agent: String,
    pub verb: String,
    #[serde(rename = "requestURI")]
    uri: String,
    #[serde(skip_serializing)]
    object_ref: Option<AuditObjectRef>,
    #[serde(default)]
    pub response_status: AuditResponseStatus,
}

#[derive(Default, Deserialize, Serialize)]
struct AuditUser {
    #[serde(default)]
    username: String,
}

#[derive(Deserialize)]
struct AuditObjectRef {
    #[serde(default)]
    resource: String,
    subresource: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct AuditResponseStatus {
    #[serde(default)]
    pub code: u16,
    message: Option<String>,
}

impl AuditEvent {
    /// The client's name: the ServiceAccount's name, or else the program in the user agent, so that thousands of agents
    /// are counted as one client.
    pub fn client(&self) -> &str {
        match self.user.username.strip_prefix("system:serviceaccount:") {
            Some(account) => account.rsplit(':').next().unwrap_or(account),
            None => {
                self.user_agent.split('/').next().filter(|program| !program.is_empty()).unwrap_or(&self.user.username)
            }
        }
    }

    pub fn resource(&self) -> String {
        match &self.object_ref {
            Some(AuditObjectRef { resource, subresource: Some(subresource) }) => format!("{resource}/{subresource}"),
            Some(target) => target.resource.clone(),
            None => "(discovery)".into(),
        }
    }
}

/// Folds every file under `path` on the node into `state`, without holding any in memory.
pub async fn fold_files<S: Send + 'static>(
    node: &Node,
    path: &str,
    mut state: S,
    each: impl Fn(&mut S, &str, &mut dyn Read) -> std::io::Result<()> + Send + 'static,
) -> Result<S> {
    let mut archive = tar::Archive::new(SyncIoBridge::new(StreamReader::new(Box::pin(node.container.download(path)))));
    let cannot = format!("cannot read {path} on {}", node.container.name);
    blocking(move || {
        for file in archive.entries().environment(&cannot)? {
            let mut file = file.environment(&cannot)?;
            if file.header().entry_type().is_file() {
                let name = String::from_utf8_lossy(&file.path_bytes()).into_owned();
                each(&mut state, &name, &mut file).environment(&cannot)?;
            }
        }
        Ok(state)
    })
    .await
}

/// Folds each logged request into `state` once. Only lines that match the regex `wanted` are parsed.
pub async fn fold<S: Send + 'static>(
    node: &Node,
    wanted: &str,
    state: S,
    each: impl Fn(&mut S, AuditEvent) + Send + 'static,
) -> Result<S> {
    let wanted = regex::Regex::new(wanted).environment("audit filter")?;
    fold_files(node, AUDIT_LOG, state, move |state, _, log| {
        for line in BufReader::with_capacity(1 << 20, log).lines() {
            let line = line?;
            if !wanted.is_match(&line) {
                continue;
            }
            // The last line may be half written.
            let Ok(request) = serde_json::from_str::<AuditEvent>(&line) else { continue };
            // An accepted watch is logged twice: when it starts, and when it ends.
            let is_open_watch = request.verb == "watch" && request.response_status.code == 200;
            let counted_stage = if is_open_watch { "ResponseStarted" } else { "ResponseComplete" };
            if request.stage == counted_stage {
                each(state, request);
            }
        }
        Ok(())
    })
    .await
}
