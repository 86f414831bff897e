//! Watches that run beside every scenario, for the rules of checks and for redaction.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use indexmap::IndexSet;
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;

use super::Runner;
use super::footprint::Footprint;
use super::pod_secrets::PodSecrets;
use crate::env::Api;
use crate::env::api::Resource;
use crate::error::Result;
use crate::host::lock;
use crate::json::{items, text};
use crate::observe::Vantage;
use crate::plan::Named;
use crate::spec::Selection;
use crate::verdict::Change;

impl Runner {
    pub(super) fn post_lookouts(&self, vantage: &Arc<Vantage>) {
        // A kind can come and go between two checks, and `absent` has to know that it was there.
        let api = vantage.api.clone();
        let definitions = Selection::all("apiextensions.k8s.io/v1", "CustomResourceDefinition");
        self.background.spawn(each_change(vantage, definitions, move |change| {
            for definition in change.objects() {
                remember_kind(&api, definition);
            }
        }));

        if vantage.cluster.kind_node().is_some() {
            self.watch_secrets(vantage, None);
            self.watch_pods(vantage);
        } else if self.images.any_is_chosen() || !self.basis.options.images.is_empty() {
            self.watch_images(vantage);
        }

        // Set ahead, so that the first log check need not wait for it. That check tries again if this fails.
        let vantage = vantage.clone();
        self.background.spawn(async move {
            let _ = vantage.clock.set(&vantage.api).await;
            Ok(())
        });
    }

    /// On an existing cluster, begins to watch what steps have newly named.
    pub(super) async fn extend_lookouts(&self, cluster: &str, named: &IndexSet<Named>) -> Result<()> {
        let Some(footprint) = self.evidence.footprints.get(cluster) else { return Ok(()) };
        let vantage = self.observer.vantage(cluster)?;
        let watched: BTreeSet<String> = footprint.namespaces();
        let mut has_grown = false;
        for named in named.iter().filter(|named| footprint.add((*named).clone())) {
            has_grown = true;
            if let Named::Namespace(namespace) = named {
                self.watch_secrets(&vantage, Some(namespace));
            }
        }
        for namespace in footprint.namespaces().difference(&watched) {
            self.watch_named_pods(&vantage, namespace, footprint.clone());
        }
        if has_grown {
            // Before any step can show a line of a pod that is there already.
            PodSecrets::new(&vantage.api, &self.events.redactor).learn_all(footprint).await;
        }
        Ok(())
    }

    fn watch_secrets(&self, vantage: &Arc<Vantage>, namespace: Option<&String>) {
        let redactor = self.events.redactor.clone();
        let secrets = Selection { namespace: namespace.cloned(), ..Selection::all("v1", "Secret") };
        self.background.spawn(each_change(vantage, secrets, move |change| {
            // Helm's record of a release is large and compressed; no log shows it.
            for secret in change.objects().iter().filter(|secret| secret["type"] != "helm.sh/release.v1") {
                redactor.learn(secret);
            }
        }));
    }

    fn watch_pods(&self, vantage: &Arc<Vantage>) {
        let (images, redactor, watched) = (self.images.clone(), self.events.redactor.clone(), vantage.clone());
        self.background.spawn(each_change(vantage, Selection::all("v1", "Pod"), move |change| {
            lock(&watched.pods).take(None, change);
            for pod in change.objects() {
                redactor.learn(&pod["spec"]);
                images.note_pod(&watched.cluster.name, pod);
            }
        }));
    }

    /// An `--image` has to run somewhere, and an operator may start it in any namespace.
    fn watch_images(&self, vantage: &Arc<Vantage>) {
        let (images, cluster) = (self.images.clone(), vantage.cluster.name.clone());
        let earlier = EarlierPods::default();
        self.background.spawn(each_change(vantage, Selection::all("v1", "Pod"), move |change| {
            for pod in change.objects().iter().filter(|pod| !earlier.include(pod, change)) {
                images.note_pod(&cluster, pod);
            }
        }));
    }

    fn watch_named_pods(&self, vantage: &Arc<Vantage>, namespace: &str, footprint: Footprint) {
        lock(&vantage.pods).cover(namespace);
        let (images, vantage, namespace) = (self.images.clone(), vantage.clone(), namespace.to_owned());
        let mut secrets = PodSecrets::new(&vantage.api, &self.events.redactor);
        let earlier = EarlierPods::default();
        let mut feed =
            vantage.plain_feed(Selection { namespace: Some(namespace.clone()), ..Selection::all("v1", "Pod") });
        self.background.spawn(async move {
            loop {
                let change = feed.next().await;
                if matches!(change, Change::Refused(_) | Change::Forbidden(_)) {
                    return Ok(());
                }
                lock(&vantage.pods).take(Some(&namespace), &change);
                for pod in change.objects() {
                    if !earlier.include(pod, &change) || footprint.holds("Pod", pod) {
                        images.note_pod(&vantage.cluster.name, pod);
                    }
                    if footprint.holds("Pod", pod) {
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
    vantage: &Arc<Vantage>,
    selection: Selection,
    each: F,
) -> impl Future<Output = Result<()>> + use<F> {
    let mut feed = vantage.plain_feed(selection);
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
