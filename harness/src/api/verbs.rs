//! One method for each verb. Each only spells a step, so files and Rust share their validation and their meaning.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Check, Clusters, Judge};
use crate::error::Result;
use crate::json::as_text;
use crate::spec::{Span, Verdict};

pub(super) fn span(duration: Duration) -> String {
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

    /// The same, on its status subresource.
    pub async fn patch_status(&mut self, cluster: &str, partial: Value) -> Result<()> {
        self.step(json!({"patch": {"cluster": cluster, "object": partial, "subresource": "status"}})).await
    }

    /// Deletes all that `partial` matches, and waits until they are gone.
    pub async fn delete_all(&mut self, cluster: &str, partial: Value) -> Result<()> {
        self.step(json!({"delete": {"cluster": cluster, "object": partial, "all": true}})).await
    }

    /// Deletes the object that `partial` names, and waits until it is gone.
    pub async fn delete(&mut self, cluster: &str, partial: Value) -> Result<()> {
        self.step(json!({"delete": {"cluster": cluster, "object": partial}})).await
    }

    /// Runs a program on the host with `KUBECONFIG` set.
    pub async fn run(&mut self, cluster: &str, command: &[&str]) -> Result<()> {
        self.step(json!({"run": {"cluster": cluster, "command": command}})).await
    }

    /// Starts a program that lives as long as these clusters' test, such as a port-forward. If it fails, so does the test.
    pub async fn run_in_background(&mut self, cluster: &str, command: &[&str]) -> Result<()> {
        self.step(json!({"run": {"cluster": cluster, "command": command, "background": true}})).await
    }

    /// Plays lists of [steps](Self::step) side by side. For steps in a loop, write a loop.
    pub async fn parallel(&mut self, branches: impl IntoIterator<Item = Vec<Value>>) -> Result<()> {
        self.step(json!({"parallel": Value::from_iter(branches)})).await
    }

    /// Installs or upgrades a Helm release from a chart's directory.
    pub async fn helm(
        &mut self,
        cluster: &str,
        release: &str,
        namespace: &str,
        chart: impl AsRef<Path>,
        values: Value,
    ) -> Result<()> {
        let chart = chart.as_ref().to_string_lossy();
        let helm =
            json!({"cluster": cluster, "release": release, "namespace": namespace, "chart": chart, "values": values});
        self.step(json!({"helm": helm})).await
    }

    /// Stores directories in a ConfigMap, as `files.tar.gz`.
    pub async fn upload(
        &mut self,
        cluster: &str,
        namespace: &str,
        config_map: &str,
        dirs: &[impl AsRef<Path>],
    ) -> Result<()> {
        let dirs: Vec<_> = dirs.iter().map(|dir| dir.as_ref().to_string_lossy()).collect();
        self.step(
            json!({"upload": {"cluster": cluster, "namespace": namespace, "configMap": config_map, "dirs": dirs}}),
        )
        .await
    }

    /// Loads images, by their names, into a cluster that gets them in a way that no step shows.
    pub async fn load(&mut self, cluster: &str, images: &[&str]) -> Result<()> {
        let images: Vec<String> = images.iter().map(|name| format!("${{images.{name}}}")).collect();
        self.step(json!({"load": {"cluster": cluster, "images": images}})).await
    }

    /// Approves the certificate signing requests that match `partial`, from now on.
    pub async fn approve(&mut self, cluster: &str, partial: Value) -> Result<()> {
        self.step(json!({"approve": {"cluster": cluster, "object": partial}})).await
    }

    /// Waits until no object of `clusters` has changed for 5 s, and goes on after 60 s in any case.
    pub async fn settle(&mut self, clusters: &[&str]) -> Result<()> {
        self.step(json!({"settle": {"clusters": clusters}})).await
    }

    /// Times objects through `stages`, each as a scenario file has it, and counts requests. The reports have the result.
    pub async fn measure(&mut self, name: &str, cluster: &str, stages: impl IntoIterator<Item = Value>) -> Result<()> {
        self.step(json!({"measure": {"as": name, "cluster": cluster, "stages": Value::from_iter(stages)}})).await
    }

    /// The verb `kubeconfig`: the text of one for a ServiceAccount, for a pod in another cluster.
    pub async fn account_kubeconfig(&mut self, cluster: &str, namespace: &str, account: &str) -> Result<String> {
        let request =
            json!({"as": "kubeconfig", "cluster": cluster, "namespace": namespace, "serviceAccount": account});
        self.step(json!({"kubeconfig": request})).await?;
        Ok(as_text(&self.saved("kubeconfig")))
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

    /// Copies a cluster's data and certificate authorities, under a name.
    pub async fn backup(&mut self, cluster: &str, name: &str) -> Result<()> {
        self.step(json!({"backup": {"cluster": cluster, "as": name}})).await
    }

    /// Boots a destroyed cluster with the data and the certificate authorities of its [backup](Self::backup).
    pub async fn create_from(&mut self, cluster: &str, backup: &str) -> Result<()> {
        self.step(json!({"create": {"cluster": cluster, "from": backup}})).await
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

    /// Upgrades to the next minor version in place. The cluster has to name its own, by [`Options::kubernetes`].
    ///
    /// [`Options::kubernetes`]: crate::Options::kubernetes
    pub async fn upgrade(&mut self, cluster: &str, kubernetes: &str) -> Result<()> {
        self.step(json!({"upgrade": {"cluster": cluster, "kubernetes": kubernetes}})).await
    }

    /// Replaces the `"serving"` or the `"client"` certificate authority.
    pub async fn rotate(&mut self, cluster: &str, authority: &str) -> Result<()> {
        self.step(json!({"rotate": {"cluster": cluster, "ca": authority}})).await
    }

    /// Kills the processes of the selected pods. The Pod objects stay.
    pub async fn kill(&mut self, cluster: &str, namespace: &str, selector: &str) -> Result<()> {
        self.step(json!({"kill": {"cluster": cluster, "namespace": namespace, "selector": selector}})).await
    }

    /// Applies a rule to the requests of the users that the regex `client` finds. `rule` has the other keys of the verb.
    /// The cluster has to be booted with [`Options::proxy`](crate::Options::proxy).
    ///
    /// ```no_run
    /// # use serde_json::json;
    /// # async fn example(clusters: &mut hubspoke::Clusters) -> hubspoke::Result<()> {
    /// let rule = json!({"verb": "update", "resource": "leases", "times": 3, "effect": {"status": 500}});
    /// clusters.inject("flaky", "hub", "spoke", rule).await
    /// # }
    /// ```
    pub async fn inject(&mut self, name: &str, cluster: &str, client: &str, mut rule: Value) -> Result<()> {
        if let Some(keys) = rule.as_object_mut() {
            let own = [("as", name), ("cluster", cluster), ("client", client)];
            keys.extend(own.map(|(key, value)| (key.into(), value.into())));
        }
        self.step(json!({"inject": rule})).await
    }

    /// Ends a rule. It fails if the rule never fired.
    pub async fn lift(&mut self, name: &str) -> Result<()> {
        self.step(json!({"lift": name})).await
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
        let judge = symptom.into_iter().fold(Judge::within(within).hold(hold), Judge::symptom);
        self.decide(healthy.into_iter().fold(judge, Judge::healthy)).await
    }

    /// [`judge`](Self::judge), with named parts.
    pub async fn decide(&mut self, judge: Judge) -> Result<Verdict> {
        // That of an earlier judge is no part of this one's.
        self.take_verdict();
        self.step(json!({"judge": judge.into_body()})).await?;
        Ok(self.take_verdict())
    }
}
