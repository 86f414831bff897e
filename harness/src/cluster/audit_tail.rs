//! Follows the requests that an API server gets. It reads files on the node, so it also works during an outage.

use hubspoke_proxy::protocol::BLOCKED_REQUESTS_LOG;
use jiff::{SignedDuration, Timestamp};

use super::audit::AuditEvent;
use super::{AUDIT_LOG, Node};
use crate::error::{Context, Result};

const CHUNK_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct AuditTail {
    /// How much has been read of the audit log, and of the proxy's log.
    offsets: [usize; 2],
    began: Option<Timestamp>,
}

/// What was true when the logs were read.
#[derive(Clone, Copy)]
pub struct AuditPosition {
    /// The node's time.
    pub now: Timestamp,
    /// The first request in the log. An earlier one was lost with its cluster, or when the log was rotated.
    pub log_began: Timestamp,
    /// To within a second. `None` if no API server is running.
    pub api_server_started: Option<Timestamp>,
}

impl AuditTail {
    /// Calls `each` for every new line that contains `wanted`, including the requests that the proxy has blocked.
    pub async fn read(&mut self, node: &Node, wanted: &str, mut each: impl FnMut(AuditEvent)) -> Result<AuditPosition> {
        let position = self.read_file(node, 0, wanted, &mut each).await?;
        if node.proxy.is_some() {
            self.read_file(node, 1, wanted, &mut each).await?;
        }
        Ok(position)
    }

    async fn read_file(
        &mut self,
        node: &Node,
        index: usize,
        wanted: &str,
        each: &mut impl FnMut(AuditEvent),
    ) -> Result<AuditPosition> {
        loop {
            let (offset, limit) = (self.offsets[index].to_string(), CHUNK_BYTES.to_string());
            let arguments = [AUDIT_LOG, [AUDIT_LOG, BLOCKED_REQUESTS_LOG][index], &offset, &limit];
            let printed = node.container.shell(include_str!("scripts/audit-tail.sh"), &arguments).await?;
            let (position, chunk) = split_header(&printed)?;
            if self.began.replace(position.log_began).is_some_and(|began| began != position.log_began) {
                self.offsets = [0; 2];
                continue;
            }
            // The last line may be half written.
            let whole_lines = &chunk[..chunk.rfind('\n').map_or(0, |end| end + 1)];
            self.offsets[index] += whole_lines.len();
            let requests = whole_lines.lines().filter(|line| line.contains(wanted));
            // A power cut can leave a broken line.
            requests.filter_map(|line| serde_json::from_str(line).ok()).for_each(&mut *each);
            if chunk.len() < CHUNK_BYTES {
                return Ok(position);
            }
        }
    }
}

fn split_header(printed: &str) -> Result<(AuditPosition, &str)> {
    let cannot = "cannot read the audit log";
    let mut parts = printed.splitn(4, '\n');
    let [now, age, first, chunk] = [(); 4].map(|()| parts.next().unwrap_or_default());
    let now: Timestamp = now.parse().environment(cannot)?;
    let first: AuditEvent = serde_json::from_str(first).environment(cannot)?;
    let started = |age: i64| now.checked_sub(SignedDuration::from_secs(age + 1)).ok();
    let api_server_started = age.trim().parse().ok().and_then(started);
    Ok((AuditPosition { now, log_began: first.request_received_timestamp, api_server_started }, chunk))
}
