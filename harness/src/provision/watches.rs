//! Watches that run beside every scenario, for the rules of checks and for redaction.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use indexmap::IndexSet;
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;

use super::images::WorkloadImages;
use crate::cluster::Api;
use crate::cluster::api::Resource;
use crate::error::Result;
use crate::host::lock;
use crate::json::{items, text};
use crate::observe::ClusterObserver;
use crate::runtime::{PodSecrets, ReadScope, ReadTarget, Services};
use crate::spec::{Capability, Selection};
use crate::verdict::Change;

pub struct BackgroundWatches<'a> {
    pub services: &'a Services,
    pub images: &'a WorkloadImages,
}

impl BackgroundWatches<'_> {
    /// `has_overrides` says whether a flag, a variant or a config has chosen an image.
    pub fn start(&self, cluster_observer: &Arc<ClusterObserver>, has_overrides: bool) {
        // A kind can come and go between two checks, and `absent` has to know that it was there.
        let api = cluster_observer.api.clone();
        let definitions = Selection::all("apiextensions.k8s.io/v1", "CustomResourceDefinition");
        self.services.background.spawn(each_change(cluster_observer, definitions, move |change| {
            for definition in change.objects() {
                remember_kind(&api, definition);
            }
        }));

        if cluster_observer.cluster.has(Capability::Exclusive) {
            self.watch_secrets(cluster_observer, None);
            self.watch_pods(cluster_observer);
        } else if has_overrides {
            self.watch_images(cluster_observer);
        }

        // Set ahead, so that the first log check need not wait for it. That check tries again if this fails.
        let cluster_observer = cluster_observer.clone();
        self.services.background.spawn(async move {
            let _ = cluster_observer.clock.set(&cluster_observer.api).await;
            Ok(())
        });
    }

    /// On an existing cluster, begins to watch what steps have newly named.
    pub async fn extend(&self, cluster: &str, named: &IndexSet<ReadTarget>) -> Result<()> {
        let Some(read_scope) = self.services.evidence.read_scopes.get(cluster) else { return Ok(()) };
        let cluster_observer = self.services.observer.cluster_observer(cluster)?;
        let watched: BTreeSet<String> = read_scope.namespaces();
        let mut has_grown = false;
        for named in named.iter().filter(|named| read_scope.add((*named).clone())) {
            has_grown = true;
            if let ReadTarget::Namespace(namespace) = named {
                self.watch_secrets(&cluster_observer, Some(namespace));
            }
        }
        for namespace in read_scope.namespaces().difference(&watched) {
            self.watch_named_pods(&cluster_observer, namespace, read_scope.clone());
        }
        if has_grown {
            // Before any step can show a line of a pod that is there already.
            PodSecrets::new(&cluster_observer.api, &self.services.events.redactor).learn_all(read_scope).await;
        }
        Ok(())
    }

    fn watch_secrets(&self, cluster_observer: &Arc<ClusterObserver>, namespace: Option<&String>) {
        let redactor = self.services.events.redactor.clone();
        let secrets = Selection { namespace: namespace.cloned(), ..Selection::all("v1", "Secret") };
        self.services.background.spawn(each_change(cluster_observer, secrets, move |change| {
            // Helm's record of a release is large and compressed; no log shows it.
            for secret in change.objects().iter().filter(|secret| secret["type"] != "helm.sh/release.v1") {
                redactor.learn(secret);
            }
        }));
    }

    fn watch_pods(&self, cluster_observer: &Arc<ClusterObserver>) {
        let (images, redactor, watched) =
            (self.images.clone(), self.services.events.redactor.clone(), cluster_observer.clone());
        self.services.background.spawn(each_change(cluster_observer, Selection::all("v1", "Pod"), move |change| {
            lock(&watched.pods).take(None, change);
            for pod in change.objects() {
                redactor.learn(&pod["spec"]);
                images.note_pod(&watched.cluster.name, pod);
            }
        }));
    }

    /// An `--image` has to run somewhere, and an operator may start it in any namespace.
    fn watch_images(&self, cluster_observer: &Arc<ClusterObserver>) {
        let (images, cluster) = (self.images.clone(), cluster_observer.cluster.name.clone());
        let earlier = EarlierPods::default();
        self.services.background.spawn(each_change(cluster_observer, Selection::all("v1", "Pod"), move |change| {
            for pod in change.objects().iter().filter(|pod| !earlier.include(pod, change)) {
                images.note_pod(&cluster, pod);
            }
        }));
    }

    fn watch_named_pods(&self, cluster_observer: &Arc<ClusterObserver>, namespace: &str, read_scope: ReadScope) {
        lock(&cluster_observer.pods).cover(namespace);
        let (images, cluster_observer, namespace) =
            (self.images.clone(), cluster_observer.clone(), namespace.to_owned());
        let mut secrets = PodSecrets::new(&cluster_observer.api, &self.services.events.redactor);
        let earlier = EarlierPods::default();
        let mut feed = cluster_observer
            .plain_feed(Selection { namespace: Some(namespace.clone()), ..Selection::all("v1", "Pod") });
        self.services.background.spawn(async move {
            loop {
                let change = feed.next().await;
                if matches!(change, Change::Refused(_) | Change::Forbidden(_)) {
                    return Ok(());
                }
                lock(&cluster_observer.pods).take(Some(&namespace), &change);
                for pod in change.objects() {
                    if !earlier.include(pod, &change) || read_scope.holds("Pod", pod) {
                        images.note_pod(&cluster_observer.cluster.name, pod);
                    }
                    if read_scope.holds("Pod", pod) {
                        secrets.learn(pod).await;
                    }
                }
            }
        });
    }
}

/// The pods that an existing cluster had before the run. What they run says nothing about it, unless a step names them.
#[derive(Default)]
struct EarlierPods(OnceLock<HashSet<String>>);

impl EarlierPods {
    /// The first `change` that has pods is the feed's first list, unless that was empty.
    fn include(&self, pod: &Value, change: &Change) -> bool {
        let uid = |pod: &Value| text(&pod["metadata"]["uid"]).to_owned();
        let listed = if matches!(change, Change::Listed(_)) { change.objects() } else { &[] };
        self.0.get_or_init(|| listed.iter().map(|pod| uid(pod)).collect()).contains(&uid(pod))
    }
}

/// Calls `each` with every change to the objects of a kind. A cluster that forbids the watch is left alone.
fn each_change<F: Fn(&Change) + Send + 'static>(
    cluster_observer: &Arc<ClusterObserver>,
    selection: Selection,
    each: F,
) -> impl Future<Output = Result<()>> + use<F> {
    let mut feed = cluster_observer.plain_feed(selection);
    async move {
        loop {
            match feed.next().await {
                Change::Refused(_) | Change::Forbidden(_) => return Ok(()),
                change => each(&change),
            }
        }
    }
}

fn remember_kind(api: &Api, definition: &Value) {
    let spec = &definition["spec"];
    let established = |condition: &Value| condition["type"] == "Established" && condition["status"] == "True";
    if !items(&definition["status"]["conditions"]).iter().any(established) {
        return;
    }
    let (kind, plural) = (text(&spec["names"]["kind"]), text(&spec["names"]["plural"]));
    for version in items(&spec["versions"]).iter().filter(|version| version["served"] == true) {
        let served = GroupVersionKind::gvk(text(&spec["group"]), text(&version["name"]), kind);
        let names = ApiResource::from_gvk_with_plural(&served, plural);
        api.remember(Resource { names, namespaced: spec["scope"] == "Namespaced", watchable: true });
    }
}
