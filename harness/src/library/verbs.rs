//! One method for each verb. Each only spells a step, so files and Rust share their validation and their meaning.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::check::list;
use super::{Check, Clusters};
use crate::error::Result;
use crate::spec::{Span, Verdict};

fn span(duration: Duration) -> String {
    Span(duration).to_string()
}

impl Clusters {
    /// Creates or updates an object, by server-side apply. `${images.NAME}` and saved values are replaced in it.
    pub async fn apply(&mut self, cluster: &str, object: Value) -> Result<()> {
        self.step(json!({"apply": {"cluster": cluster, "manifest": object}})).await
    }

    /// Applies a file of objects, or a directory of such files.
    pub async fn apply_file(&mut self, cluster: &str, path: impl AsRef<Path>) -> Result<()> {
        self.step(json!({"apply": {"cluster": cluster, "file": path.as_ref().to_string_lossy()}})).await
    }

    /// Merge-patches the object that `partial` names.
    pub async fn patch(&mut self, cluster: &str, partial: Value) -> Result<()> {
        self.step(json!({"patch": {"cluster": cluster, "object": partial}})).await
    }

    /// Deletes the object that `partial` names, and waits until it is gone.
    pub async fn delete(&mut self, cluster: &str, partial: Value) -> Result<()> {
        self.step(json!({"delete": {"cluster": cluster, "object": partial}})).await
    }

    /// Runs a program on the host with `KUBECONFIG` set.
    pub async fn run(&mut self, cluster: &str, command: &[&str]) -> Result<()> {
        self.step(json!({"run": {"cluster": cluster, "command": command}})).await
    }

    /// Installs a component of the stack.
    pub async fn install(&mut self, cluster: &str, component: &str, with: Value) -> Result<()> {
        self.step(json!({"install": {"cluster": cluster, "component": component, "with": with}})).await
    }

    /// Joins `cluster` to `hub` under its own name, and waits for the join.
    pub async fn import(&mut self, hub: &str, cluster: &str, with: Value) -> Result<()> {
        self.step(json!({"import": {"hub": hub, "cluster": cluster, "with": with}})).await
    }

    /// Undoes an import.
    pub async fn detach(&mut self, hub: &str, cluster: &str) -> Result<()> {
        self.step(json!({"detach": {"hub": hub, "cluster": cluster}})).await
    }

    /// Joins virtual spokes.
    pub async fn fleet(&mut self, hub: &str, count: u32) -> Result<()> {
        self.step(json!({"fleet": {"hub": hub, "count": count}})).await
    }

    /// Removes a cluster with its data.
    pub async fn destroy(&mut self, cluster: &str) -> Result<()> {
        self.step(json!({"destroy": cluster})).await
    }

    /// Boots a destroyed cluster: same address, empty storage, new certificate authorities.
    pub async fn create(&mut self, cluster: &str) -> Result<()> {
        self.step(json!({"create": cluster})).await
    }

    /// Cuts a cluster's power.
    pub async fn stop(&mut self, cluster: &str) -> Result<()> {
        self.step(json!({"stop": cluster})).await
    }

    /// Starts a stopped cluster: same address, same data.
    pub async fn start(&mut self, cluster: &str) -> Result<()> {
        self.step(json!({"start": cluster})).await
    }

    /// Cuts all traffic between two clusters, open connections included. The test still reaches both.
    pub async fn partition(&mut self, one: &str, other: &str) -> Result<()> {
        self.step(json!({"partition": [one, other]})).await
    }

    /// Ends a partition.
    pub async fn heal(&mut self, one: &str, other: &str) -> Result<()> {
        self.step(json!({"heal": [one, other]})).await
    }

    /// Makes the API server unreachable while pods live on.
    pub async fn outage(&mut self, cluster: &str) -> Result<()> {
        self.step(json!({"outage": cluster})).await
    }

    /// Ends an outage.
    pub async fn restore(&mut self, cluster: &str) -> Result<()> {
        self.step(json!({"restore": cluster})).await
    }

    /// Replaces the `"serving"` or the `"client"` certificate authority.
    pub async fn rotate(&mut self, cluster: &str, authority: &str) -> Result<()> {
        self.step(json!({"rotate": {"cluster": cluster, "ca": authority}})).await
    }

    /// Kills the processes of the selected pods. The Pod objects stay.
    pub async fn kill(&mut self, cluster: &str, namespace: &str, selector: &str) -> Result<()> {
        self.step(json!({"kill": {"cluster": cluster, "namespace": namespace, "selector": selector}})).await
    }

    /// Waits for a matching object, and returns the value of a CEL expression over `object`.
    pub async fn save(&mut self, cluster: &str, partial: Value, expression: &str) -> Result<Value> {
        self.step(json!({"save": {"as": "saved", "cluster": cluster, "object": partial, "value": expression}})).await?;
        Ok(self.saved("saved"))
    }

    /// Waits until `check` is true.
    pub async fn eventually(&mut self, within: Duration, check: Check) -> Result<()> {
        self.step(json!({"eventually": check.with("within", span(within)).0})).await
    }

    /// `check` is true the whole time.
    pub async fn holds(&mut self, time: Duration, check: Check) -> Result<()> {
        self.step(json!({"holds": check.with("for", span(time)).0})).await
    }

    /// `check` is false the whole time, even for an instant.
    pub async fn never(&mut self, time: Duration, check: Check) -> Result<()> {
        self.step(json!({"never": check.with("for", span(time)).0})).await
    }

    /// Records in the background each time `check` turns true; [`Check::seen`] reads the record.
    pub async fn watch(&mut self, name: &str, check: Check) -> Result<()> {
        self.step(json!({"watch": check.with("as", name).0})).await
    }

    /// Healthy as soon as that side has held for `hold`; reproduced if the symptom holds through the last `hold` of
    /// `within`. Anything else is inconclusive, which is an error.
    pub async fn judge(
        &mut self,
        within: Duration,
        hold: Duration,
        symptom: impl IntoIterator<Item = Check>,
        healthy: impl IntoIterator<Item = Check>,
    ) -> Result<Verdict> {
        let judge =
            json!({"within": span(within), "for": span(hold), "symptom": list(symptom), "healthy": list(healthy)});
        self.take_verdict();
        self.step(json!({"judge": judge})).await.map(|()| self.take_verdict())
    }
}
