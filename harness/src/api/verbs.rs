//! The methods of [`Clusters`] that run one verb each.
//!
//! Each method only builds the step as JSON and passes it to [`Clusters::step`], so a Rust test gets the same
//! validation and behaviour as a scenario file. A method takes the verb's common keys, and `step` takes all of them.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Check, Clusters, Judge};
use crate::error::Result;
use crate::json::as_text;
use crate::spec::{Span, Verdict};

/// Formats a duration the way a scenario file writes it.
pub(super) fn duration_text(duration: Duration) -> String {
    Span(duration).to_string()
}

impl Clusters {
    /// Creates or updates an object by server-side apply. `${images.NAME}` and saved values are substituted in it.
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

    /// Runs a program on the host, with `KUBECONFIG` set for the cluster.
    pub async fn run(&mut self, cluster: &str, command: &[&str]) -> Result<()> {
        self.step(json!({"run": {"cluster": cluster, "command": command}})).await
    }

    /// Like [`run`](Self::run), but returns the program's standard output, without its final line breaks.
    pub async fn output_of(&mut self, cluster: &str, command: &[&str]) -> Result<String> {
        self.step(json!({"run": {"as": "output", "cluster": cluster, "command": command}})).await?;
        Ok(as_text(&self.saved("output")))
    }

    /// Runs the steps in a file. `with` has values for the file's params.
    pub async fn include(&mut self, file: impl AsRef<Path>, with: Value) -> Result<()> {
        self.step(json!({"include": {"file": file.as_ref().to_string_lossy(), "with": with}})).await
    }

    /// Runs several lists of [steps](Self::step) concurrently.
    pub async fn parallel(&mut self, branches: impl IntoIterator<Item = Vec<Value>>) -> Result<()> {
        self.step(json!({"parallel": Value::from_iter(branches)})).await
    }

    /// Installs or upgrades a Helm release from a chart directory.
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

    /// Commits `files`, a map from a path to its content, to a repository in the cluster. Returns the commit's ID.
    pub async fn commit(&mut self, cluster: &str, repository: &str, files: Value) -> Result<String> {
        self.step(json!({"commit": {"as": "commit", "cluster": cluster, "repository": repository, "files": files}}))
            .await?;
        Ok(as_text(&self.saved("commit")))
    }

    /// Stores a serving certificate for a Service in a Secret, and gives its CA to the webhooks that call the Service.
    pub async fn certificate(&mut self, cluster: &str, namespace: &str, service: &str, secret: &str) -> Result<()> {
        let certificate = json!({"cluster": cluster, "namespace": namespace, "service": service, "secret": secret});
        self.step(json!({"certificate": certificate})).await
    }

    /// Loads the named images into a cluster. Use it when no step mentions an image that the cluster needs.
    pub async fn load(&mut self, cluster: &str, images: &[&str]) -> Result<()> {
        let images: Vec<String> = images.iter().map(|name| format!("${{images.{name}}}")).collect();
        self.step(json!({"load": {"cluster": cluster, "images": images}})).await
    }

    /// Approves every CertificateSigningRequest that matches `partial`, from now until the test ends.
    pub async fn approve(&mut self, cluster: &str, partial: Value) -> Result<()> {
        self.step(json!({"approve": {"cluster": cluster, "object": partial}})).await
    }

    /// Waits until no object in `clusters` has changed for 5 s. After 60 s it returns without an error.
    pub async fn settle(&mut self, clusters: &[&str]) -> Result<()> {
        self.step(json!({"settle": {"clusters": clusters}})).await
    }

    /// Starts measuring how long objects take to reach each of the `stages`, and counts API requests. Write each stage
    /// as in a scenario file. The results go into the reports.
    pub async fn measure(&mut self, name: &str, cluster: &str, stages: impl IntoIterator<Item = Value>) -> Result<()> {
        self.step(json!({"measure": {"as": name, "cluster": cluster, "stages": Value::from_iter(stages)}})).await
    }

    /// Runs the verb `kubeconfig`: returns a kubeconfig for a ServiceAccount, for use by a pod in another cluster.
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

    /// Joins `cluster` to `hub` under its own name, and waits until it has joined.
    pub async fn import(&mut self, hub: &str, cluster: &str, with: Value) -> Result<()> {
        self.step(json!({"import": {"hub": hub, "cluster": cluster, "with": with}})).await
    }

    /// Detaches `cluster` from `hub`, which undoes an import.
    pub async fn detach(&mut self, hub: &str, cluster: &str) -> Result<()> {
        self.step(json!({"detach": {"hub": hub, "cluster": cluster}})).await
    }

    /// Joins `count` virtual spokes to `hub`.
    pub async fn fleet(&mut self, hub: &str, count: u32) -> Result<()> {
        self.step(json!({"fleet": {"hub": hub, "count": count}})).await
    }

    /// Removes a cluster with its data.
    pub async fn destroy(&mut self, cluster: &str) -> Result<()> {
        self.step(json!({"destroy": cluster})).await
    }

    /// Recreates a destroyed cluster at the same address, with empty storage and new CAs.
    pub async fn create(&mut self, cluster: &str) -> Result<()> {
        self.step(json!({"create": cluster})).await
    }

    /// Saves a copy of a cluster's data and CAs under `name`. To restore it, pass `create` with `from` to
    /// [`step`](Self::step).
    pub async fn backup(&mut self, cluster: &str, name: &str) -> Result<()> {
        self.step(json!({"backup": {"cluster": cluster, "as": name}})).await
    }

    /// Stops a cluster abruptly, like a power failure.
    pub async fn stop(&mut self, cluster: &str) -> Result<()> {
        self.step(json!({"stop": cluster})).await
    }

    /// Starts a stopped cluster at the same address, with the same data.
    pub async fn start(&mut self, cluster: &str) -> Result<()> {
        self.step(json!({"start": cluster})).await
    }

    /// Stops one node abruptly. `node` is `control-plane`, or `worker1`, `worker2` and so on.
    pub async fn stop_node(&mut self, cluster: &str, node: &str) -> Result<()> {
        self.step(json!({"stop": {"cluster": cluster, "node": node}})).await
    }

    /// Starts a node that [`stop_node`](Self::stop_node) stopped, and waits until it is ready.
    pub async fn start_node(&mut self, cluster: &str, node: &str) -> Result<()> {
        self.step(json!({"start": {"cluster": cluster, "node": node}})).await
    }

    /// Cordons a node, evicts its pods, and waits until they are gone.
    pub async fn drain(&mut self, cluster: &str, node: &str) -> Result<()> {
        self.step(json!({"drain": {"cluster": cluster, "node": node}})).await
    }

    /// Lets a drained node take pods again.
    pub async fn uncordon(&mut self, cluster: &str, node: &str) -> Result<()> {
        self.step(json!({"uncordon": {"cluster": cluster, "node": node}})).await
    }

    /// Shifts the wall clock of the selected pods `by` an offset such as `"10m"` or `"-1h"`, across their restarts.
    pub async fn clock(&mut self, cluster: &str, namespace: &str, selector: &str, by: &str) -> Result<()> {
        self.step(json!({"clock": {"cluster": cluster, "namespace": namespace, "selector": selector, "by": by}})).await
    }

    /// Ends a shift that [`clock`](Self::clock) began.
    pub async fn reset_clock(&mut self, cluster: &str, namespace: &str, selector: &str) -> Result<()> {
        self.step(json!({"resetClock": {"cluster": cluster, "namespace": namespace, "selector": selector}})).await
    }

    /// Blocks all traffic between two clusters, including open connections. The test can still reach both.
    pub async fn partition(&mut self, one: &str, other: &str) -> Result<()> {
        self.step(json!({"partition": [one, other]})).await
    }

    /// Ends a partition.
    pub async fn heal(&mut self, one: &str, other: &str) -> Result<()> {
        self.step(json!({"heal": [one, other]})).await
    }

    /// Makes the API server unreachable. Pods keep running.
    pub async fn outage(&mut self, cluster: &str) -> Result<()> {
        self.step(json!({"outage": cluster})).await
    }

    /// Ends an outage.
    pub async fn restore(&mut self, cluster: &str) -> Result<()> {
        self.step(json!({"restore": cluster})).await
    }

    /// Upgrades a cluster in place to the next minor version. Set its initial version with [`Options::kubernetes`].
    ///
    /// [`Options::kubernetes`]: crate::Options::kubernetes
    pub async fn upgrade(&mut self, cluster: &str, kubernetes: &str) -> Result<()> {
        self.step(json!({"upgrade": {"cluster": cluster, "kubernetes": kubernetes}})).await
    }

    /// Replaces the `"serving"` CA or the `"client"` CA.
    pub async fn rotate(&mut self, cluster: &str, authority: &str) -> Result<()> {
        self.step(json!({"rotate": {"cluster": cluster, "ca": authority}})).await
    }

    /// Kills the processes of the selected pods, without deleting the Pod objects.
    pub async fn kill(&mut self, cluster: &str, namespace: &str, selector: &str) -> Result<()> {
        self.step(json!({"kill": {"cluster": cluster, "namespace": namespace, "selector": selector}})).await
    }

    /// Injects a fault into the requests of every user whose name matches the regex `client`. `rule` holds the verb's
    /// other keys. The cluster must have been booted with [`Options::proxy`](crate::Options::proxy).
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
            let arguments = [("as", name), ("cluster", cluster), ("client", client)];
            keys.extend(arguments.map(|(key, value)| (key.into(), value.into())));
        }
        self.step(json!({"inject": rule})).await
    }

    /// Removes a rule that [`inject`](Self::inject) added. Fails if the rule never fired.
    pub async fn lift(&mut self, name: &str) -> Result<()> {
        self.step(json!({"lift": name})).await
    }

    /// Waits for a matching object, and returns the value of a CEL expression over `object`.
    pub async fn save(&mut self, cluster: &str, partial: Value, expression: &str) -> Result<Value> {
        self.step(json!({"save": {"as": "saved", "cluster": cluster, "object": partial, "value": expression}})).await?;
        Ok(self.saved("saved"))
    }

    /// Waits until `check` is true, and returns the value of a CEL expression over what it matched, such as
    /// `response.body`.
    pub async fn save_from(&mut self, check: Check, expression: &str) -> Result<Value> {
        self.step(json!({"save": check.with("as", "saved").with("value", expression).0})).await?;
        Ok(self.saved("saved"))
    }

    /// Waits until `check` is true.
    pub async fn eventually(&mut self, within: Duration, check: Check) -> Result<()> {
        self.step(json!({"eventually": check.with("within", duration_text(within)).0})).await
    }

    /// Fails unless `check` stays true for the whole of `time`.
    pub async fn holds(&mut self, time: Duration, check: Check) -> Result<()> {
        self.step(json!({"holds": check.with("for", duration_text(time)).0})).await
    }

    /// Fails if `check` is true at any moment during `time`.
    pub async fn never(&mut self, time: Duration, check: Check) -> Result<()> {
        self.step(json!({"never": check.with("for", duration_text(time)).0})).await
    }

    /// Records in the background each time `check` becomes true. Read the record with [`Check::seen`].
    pub async fn watch(&mut self, name: &str, check: Check) -> Result<()> {
        self.step(json!({"watch": check.with("as", name).0})).await
    }

    /// Runs the verb `judge`, and returns whether the bug was reproduced or the system is healthy.
    ///
    /// The verdict is healthy as soon as the healthy checks have been true for [`Judge::hold`]. It is reproduced if the
    /// symptom checks are true for that long at the end of [`Judge::within`]. Otherwise this returns
    /// [`Error::Inconclusive`](crate::Error::Inconclusive).
    pub async fn decide(&mut self, judge: Judge) -> Result<Verdict> {
        // Discard an earlier judge's verdict, which would otherwise be combined with this one.
        self.take_verdict();
        self.step(json!({"judge": judge.into_body()})).await?;
        Ok(self.take_verdict())
    }
}
