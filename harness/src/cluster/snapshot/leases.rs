//! Updates the Leases of a restored cluster, so that neither the elapsed time nor the lost processes delay its
//! controllers.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};

use super::workloads::{list, patch};
use crate::cluster::Api;
use crate::error::Result;
use crate::json::text;

/// Until 2022, Go controllers also recorded their leader in a ConfigMap with the same name as the Lease.
const LEADER_ANNOTATION: &str = "control-plane.alpha.kubernetes.io/leader";

/// Releases the leader election Leases, and advances each heartbeat by the time since the snapshot.
pub async fn reset_after_restore(api: &Api, saved_at: Timestamp) -> Result<()> {
    let now = Timestamp::now();
    for lease in list::<Lease>(api).await? {
        if is_leader_election(&lease) {
            release(api, &lease).await?;
        } else if let Some(renewed) = renewed_later(&lease, saved_at, now) {
            // A hub would consider a spoke with an old heartbeat lost, and move its work.
            patch::<Lease>(api, &lease, None, json!({"spec": {"renewTime": MicroTime(renewed)}})).await?;
        }
    }
    Ok(())
}

/// Releases the Leases of a pod whose process was killed. A leader's identity is its pod's name, usually followed by
/// `_` and a UUID.
pub async fn release_held_by(api: &Api, pod: &str) -> Result<()> {
    for lease in list::<Lease>(api).await? {
        if is_leader_election(&lease) && text(&lease["spec"]["holderIdentity"]).split('_').next() == Some(pod) {
            release(api, &lease).await?;
        }
    }
    Ok(())
}

/// Clears the holder. Otherwise the next leader would wait for the Lease to expire, which takes 137 s in OCM.
async fn release(api: &Api, lease: &Value) -> Result<()> {
    patch::<Lease>(api, lease, None, json!({"spec": {"holderIdentity": null}})).await?;
    patch::<ConfigMap>(api, lease, None, json!({"metadata": {"annotations": {LEADER_ANNOTATION: null}}})).await
}

/// A heartbeat Lease is only renewed and never acquired, so it has no `acquireTime`.
fn is_leader_election(lease: &Value) -> bool {
    lease["spec"]["acquireTime"].is_string()
}

/// The result is never after `now`, although a kubelet may have renewed its Lease since `saved_at`. The node controller
/// ignores heartbeats that are older than one it has seen, and would mark the node as not ready.
fn renewed_later(lease: &Value, saved_at: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let renewed = text(&lease["spec"]["renewTime"]).parse::<Timestamp>().ok()?;
    Some(renewed.checked_add(now.duration_since(saved_at)).ok()?.min(now)).filter(|later| *later > renewed)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::restored(90, Some(190))]
    #[case::renewed_since(195, Some(200))]
    #[case::from_a_clock_that_is_ahead(300, None)]
    fn a_heartbeat_is_advanced_but_not_into_the_future(#[case] renewed: i64, #[case] expected: Option<i64>) {
        let at = |second| Timestamp::from_second(second).unwrap();
        let lease = json!({"spec": {"renewTime": at(renewed)}});
        assert_eq!(renewed_later(&lease, at(100), at(200)), expected.map(at));
    }
}
