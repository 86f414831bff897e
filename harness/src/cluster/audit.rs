//! Reads the API server's audit log, and other log files, from a node.

use std::io::{BufRead, BufReader, Read};

use hubspoke_proxy::protocol::BLOCKED_REQUESTS_LOG;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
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
    /// When the line was written, which for most requests is the end of the response.
    #[serde(default, skip_serializing)]
    pub stage_timestamp: Timestamp,
    #[serde(default, rename = "auditID", skip_serializing)]
    pub id: String,
    #[serde(skip_serializing)]
    stage: String,
    #[serde(default)]
    pub user: AuditUser,
    #[serde(default)]
    user_agent: String,
    pub verb: String,
    #[serde(rename = "requestURI")]
    uri: String,
    #[serde(default, skip_serializing)]
    pub object_ref: AuditObjectRef,
    #[serde(default)]
    pub response_status: AuditResponseStatus,
}

#[derive(Default, Deserialize, Serialize)]
pub struct AuditUser {
    #[serde(default)]
    pub username: String,
    #[serde(default, skip_serializing)]
    groups: Vec<String>,
}

/// A field that does not apply is empty.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AuditObjectRef {
    pub resource: String,
    subresource: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Default, Deserialize, Serialize)]
pub struct AuditResponseStatus {
    #[serde(default)]
    pub code: u16,
    pub message: Option<String>,
}

impl AuditEvent {
    /// The client's name: the ServiceAccount's name, or else the program in the user agent, so that thousands of agents
    /// are counted as one client.
    pub fn client(&self) -> &str {
        match self.user.username.strip_prefix("system:serviceaccount:") {
            Some(account) => account.rsplit(':').next().unwrap_or(account),
            None => Some(self.program()).filter(|program| !program.is_empty()).unwrap_or(&self.user.username),
        }
    }

    pub fn program(&self) -> &str {
        hubspoke_proxy::protocol::program_of(&self.user_agent)
    }

    /// The name that a write leaves in `managedFields`.
    pub fn field_manager(&self) -> String {
        let named = self.uri.split(['?', '&']).find_map(|parameter| parameter.strip_prefix("fieldManager="));
        named.map_or(self.program().into(), |name| percent_decode_str(name).decode_utf8_lossy().into_owned())
    }

    /// Whether hubspoke, the control plane or a kubelet sent it. The log has only their writes.
    pub fn is_from_the_cluster_itself(&self) -> bool {
        self.user.groups.iter().any(|group| group == "system:masters" || group == "system:nodes")
    }

    /// Whether a watch begins with this line. An accepted watch is logged twice: when it starts, and when it ends.
    pub fn opens_watch(&self) -> bool {
        self.verb == "watch" && self.response_status.code == 200 && self.stage == "ResponseStarted"
    }

    /// True for exactly one of the lines of each request.
    pub fn is_counted(&self) -> bool {
        let is_accepted_watch = self.verb == "watch" && self.response_status.code == 200;
        if is_accepted_watch { self.opens_watch() } else { self.stage != "ResponseStarted" }
    }

    /// Whether the proxy answered it in place of the API server. The proxy logs no end time.
    pub fn is_blocked(&self) -> bool {
        self.stage_timestamp == Timestamp::default()
    }

    /// `None` for a request that stays open as long as its client wants, or that the API server never got.
    pub fn latency_seconds(&self) -> Option<f64> {
        const STREAMS: [&str; 5] = ["attach", "exec", "log", "portforward", "proxy"];
        let is_stream = self.verb == "watch"
            || STREAMS.contains(&self.object_ref.subresource.as_str())
            || self.uri.starts_with("/debug/pprof/");
        (!is_stream && !self.is_blocked())
            .then(|| self.stage_timestamp.duration_since(self.request_received_timestamp).as_secs_f64())
    }

    pub fn resource(&self) -> String {
        match (self.object_ref.resource.as_str(), self.object_ref.subresource.as_str()) {
            ("", _) => "(discovery)".into(),
            (resource, "") => resource.into(),
            (resource, subresource) => format!("{resource}/{subresource}"),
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
            if request.is_counted() {
                each(state, request);
            }
        }
        Ok(())
    })
    .await
}

/// The requests that an `inject` rule has kept from the API server, and so from its audit log.
pub async fn blocked_requests(node: &Node) -> Result<Vec<AuditEvent>> {
    if node.proxy.is_none() {
        return Ok(Vec::new());
    }
    let log = node.container.shell(r#"[ ! -e "$1" ] || cat "$1""#, &[BLOCKED_REQUESTS_LOG]).await?;
    // The last line may be half written.
    Ok(log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}
