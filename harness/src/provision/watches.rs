//! Starts the watches that run during every scenario. They track CRDs and pods for the checks, Secrets for redaction,
//! which images have run, and the problems that are reported at once.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use indexmap::IndexSet;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::images::WorkloadImages;
use crate::cluster::Api;
use crate::cluster::api::Resource;
use crate::error::Result;
use crate::host::lock;
use crate::json::{items, text};
use crate::observe::ClusterObserver;
use crate::runtime::{PodProblems, PodSecrets, ReadScope, ReadTarget, Services, report_denials, report_refused_pods};
use crate::spec::{Capability, Selection};
use crate::verdict::Change;

pub struct BackgroundWatches<'a> {
    pub services: &'a Services,
    pub images: &'a WorkloadImages,
}

impl BackgroundWatches<'_> {
    /// `has_overrides` says whether a flag, a variant or a config has chosen an image.
    pub fn start(&self, observer: &Arc<ClusterObserver>, has_overrides: bool) {
        // A CRD can be created and deleted between two checks, and `absent` has to know that its kind existed.
        let api = observer.api.clone();
        let crds = Selection::all("apiextensions.k8s.io/v1", "CustomResourceDefinition");
        self.services.background.spawn(for_each_change(observer, crds, move |change| {
            for crd in change.objects() {
                remember_kind(&api, crd);
            }
        }));

        if observer.cluster.has(Capability::Exclusive) {
            self.watch_secrets(observer, None);
            self.watch_pods(observer);
        } else if has_overrides {
            self.watch_images(observer);
        }

        // The clock is synchronized early, so that the first log check need not wait for it. That check retries if this
        // fails.
        let observer = observer.clone();
        self.services.background.spawn(async move {
            let _ = observer.clock.set(&observer.api).await;
            Ok(())
        });
    }

    /// Starts to record a cluster of the run for the timeline, and to report the requests and pods that it denies.
    pub fn start_diagnostics(&self, observer: &Arc<ClusterObserver>) {
        let Services { evidence, background, events, .. } = self.services;
        if observer.cluster.has(Capability::Exclusive) {
            evidence.history.follow_all_kinds(observer, background);
            background.spawn(report_refused_pods(observer.clone(), events.clone()));
            background.spawn(report_denials(observer.cluster.clone(), events.clone()));
        }
    }

    /// On an existing cluster, starts to watch the `targets` that are not watched yet.
    pub async fn extend(&self, cluster: &str, targets: &IndexSet<ReadTarget>) -> Result<()> {
        let Some(read_scope) = self.services.evidence.read_scopes.get(cluster) else { return Ok(()) };
        let observer = self.services.observer.cluster_observer(cluster)?;
        let watched: BTreeSet<String> = read_scope.namespaces();
        let mut has_grown = false;
        for target in targets.iter().filter(|target| read_scope.add((*target).clone())) {
            has_grown = true;
            if let ReadTarget::Namespace(namespace) = target {
                self.watch_secrets(&observer, Some(namespace));
            }
        }
        for namespace in read_scope.namespaces().difference(&watched) {
            self.watch_pods_in_scope(&observer, namespace, read_scope.clone());
        }
        if has_grown {
            // Existing pods may log secrets, so the redactor has to learn them before any step shows a log line.
            PodSecrets::new(&observer.api, &self.services.events.redactor).learn_all(read_scope).await;
        }
        Ok(())
    }

    fn watch_secrets(&self, observer: &Arc<ClusterObserver>, namespace: Option<&String>) {
        let redactor = self.services.events.redactor.clone();
        let secrets = Selection { namespace: namespace.cloned(), ..Selection::all("v1", "Secret") };
        self.services.background.spawn(for_each_change(observer, secrets, move |change| {
            // Helm's release Secrets are large and compressed, and no log shows their content.
            for secret in change.objects().iter().filter(|secret| secret["type"] != "helm.sh/release.v1") {
                redactor.learn(secret);
            }
        }));
    }

    /// Lists the pods once more, because a short run can end before the watch has reported a container that started.
    pub async fn catch_up_on_images(&self) {
        let env = &self.services.env;
        for cluster in
            env.clusters().filter(|cluster| cluster.has(Capability::Exclusive) && env.is_api_server_up(cluster))
        {
            let pods = cluster.api.objects(&Resource::built_in::<Pod>(true), None);
            // If the list fails, an image still counts as never having run, which cannot make a run pass.
            let _ = pods.each(&ListParams::default(), |pod| self.images.record_pod(&cluster.name, &pod)).await;
        }
    }

    fn watch_pods(&self, observer: &Arc<ClusterObserver>) {
        let (images, redactor, observer) =
            (self.images.clone(), self.services.events.redactor.clone(), observer.clone());
        let problems = self.problem_reporter(&observer);
        let watched = observer.clone();
        self.services.background.spawn(for_each_change(&observer, Selection::all("v1", "Pod"), move |change| {
            lock(&watched.pods).apply(None, change);
            for pod in change.objects() {
                redactor.learn(&pod["spec"]);
                images.record_pod(&watched.cluster.name, pod);
                let _ = problems.send(pod.clone());
            }
        }));
    }

    /// Reporting a crash reads the pod's log, so it has its own task, which does not hold up the watch.
    fn problem_reporter(&self, observer: &ClusterObserver) -> UnboundedSender<Arc<Value>> {
        let (sender, mut pods) = unbounded_channel::<Arc<Value>>();
        let mut problems = PodProblems::new(observer.cluster.clone(), self.services.events.clone());
        self.services.background.spawn(async move {
            while let Some(pod) = pods.recv().await {
                problems.inspect(&pod).await;
            }
            Ok(())
        });
        sender
    }

    /// Watches pods in all namespaces, because an `--image` has to run somewhere, and an operator may start it in any
    /// of them.
    fn watch_images(&self, observer: &Arc<ClusterObserver>) {
        let (images, cluster) = (self.images.clone(), observer.cluster.name.clone());
        let preexisting = PreexistingPods::default();
        self.services.background.spawn(for_each_change(observer, Selection::all("v1", "Pod"), move |change| {
            for pod in change.objects().iter().filter(|pod| !preexisting.contains(pod, change)) {
                images.record_pod(&cluster, pod);
            }
        }));
    }

    fn watch_pods_in_scope(&self, observer: &Arc<ClusterObserver>, namespace: &str, read_scope: ReadScope) {
        lock(&observer.pods).note_watched_namespace(namespace);
        let (images, observer, namespace) = (self.images.clone(), observer.clone(), namespace.to_owned());
        let mut secrets = PodSecrets::new(&observer.api, &self.services.events.redactor);
        let (history, problems) = (self.services.evidence.history.clone(), self.problem_reporter(&observer));
        let preexisting = PreexistingPods::default();
        let mut watcher = observer
            .watcher_without_schema(Selection { namespace: Some(namespace.clone()), ..Selection::all("v1", "Pod") });
        self.services.background.spawn(async move {
            loop {
                let change = watcher.next().await;
                if matches!(change, Change::Refused(_) | Change::Forbidden(_)) {
                    return Ok(());
                }
                lock(&observer.pods).apply(Some(&namespace), &change);
                for pod in change.objects() {
                    if !preexisting.contains(pod, &change) || read_scope.contains("Pod", pod) {
                        images.record_pod(&observer.cluster.name, pod);
                    }
                    if read_scope.contains("Pod", pod) {
                        secrets.learn(pod).await;
                        history.record_pod_in_scope(&observer.cluster.name, &change, pod);
                        let _ = problems.send(pod.clone());
                    }
                }
            }
        });
    }
}

/// The pods that an existing cluster had before the run. Their images do not count as tested, unless a step names those
/// pods.
#[derive(Default)]
struct PreexistingPods(OnceLock<HashSet<String>>);

impl PreexistingPods {
    /// The first call records the UIDs. Its `change` is the initial list, unless that list was empty.
    fn contains(&self, pod: &Value, change: &Change) -> bool {
        let uid = |pod: &Value| text(&pod["metadata"]["uid"]).to_owned();
        let listed = if matches!(change, Change::Listed(_)) { change.objects() } else { &[] };
        self.0.get_or_init(|| listed.iter().map(|pod| uid(pod)).collect()).contains(&uid(pod))
    }
}

/// Calls `each` with every change to the selected objects. It ends without an error if the cluster forbids the watch.
fn for_each_change<F: Fn(&Change) + Send + 'static>(
    observer: &Arc<ClusterObserver>,
    selection: Selection,
    each: F,
) -> impl Future<Output = Result<()>> + use<F> {
    let mut watcher = observer.watcher_without_schema(selection);
    async move {
        loop {
            match watcher.next().await {
                Change::Refused(_) | Change::Forbidden(_) => return Ok(()),
                change => each(&change),
            }
        }
    }
}

fn remember_kind(api: &Api, crd: &Value) {
    let spec = &crd["spec"];
    let established = |condition: &Value| condition["type"] == "Established" && condition["status"] == "True";
    if !items(&crd["status"]["conditions"]).iter().any(established) {
        return;
    }
    let (kind, plural) = (text(&spec["names"]["kind"]), text(&spec["names"]["plural"]));
    for version in items(&spec["versions"]).iter().filter(|version| version["served"] == true) {
        let served = GroupVersionKind::gvk(text(&spec["group"]), text(&version["name"]), kind);
        let names = ApiResource::from_gvk_with_plural(&served, plural);
        api.remember(Resource { names, namespaced: spec["scope"] == "Namespaced", watchable: true });
    }
}
