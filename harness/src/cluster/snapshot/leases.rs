//! Makes the Leases of a restored cluster say what they would if no time had passed and no process had ended.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};

use super::workloads::{list, patch};
use crate::cluster::Api;
use crate::error::Result;
use crate::json::text;

/// Until 2022, Go controllers named their leader in a ConfigMap beside the Lease as well.
const LEADER_ANNOTATION: &str = "control-plane.alpha.kubernetes.io/leader";

pub async fn bring_forward(api: &Api, saved_at: Timestamp) -> Result<()> {
    let passed = Timestamp::now().duration_since(saved_at);
    for lease in list::<Lease>(api).await? {
        if is_for_a_leader(&lease) {
            free(api, &lease).await?;
        } else if let Some(renewed) = renewed_later(&lease, passed) {
            // A hub would take a spoke with an old heartbeat for lost, and move its work.
            patch::<Lease>(api, &lease, None, json!({"spec": {"renewTime": MicroTime(renewed)}})).await?;
        }
    }
    Ok(())
}

/// For a pod whose process was killed. A leader calls itself by its pod's name, mostly with `_` and a UUID after it.
pub async fn free_those_of(api: &Api, pod: &str) -> Result<()> {
    for lease in list::<Lease>(api).await? {
        if is_for_a_leader(&lease) && text(&lease["spec"]["holderIdentity"]).split('_').next() == Some(pod) {
            free(api, &lease).await?;
        }
    }
    Ok(())
}

/// Or the leader's successor would wait out the whole lease, which is 137 s in OCM.
async fn free(api: &Api, lease: &Value) -> Result<()> {
    patch::<Lease>(api, lease, None, json!({"spec": {"holderIdentity": null}})).await?;
    patch::<ConfigMap>(api, lease, None, json!({"metadata": {"annotations": {LEADER_ANNOTATION: null}}})).await
}

/// A heartbeat is only ever renewed.
fn is_for_a_leader(lease: &Value) -> bool {
    lease["spec"]["acquireTime"].is_string()
}

fn renewed_later(lease: &Value, by: SignedDuration) -> Option<Timestamp> {
    text(&lease["spec"]["renewTime"]).parse::<Timestamp>().ok()?.checked_add(by).ok()
}
