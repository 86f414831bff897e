//! Watches that run beside every scenario, for the rules of checks and for redaction.

use std::sync::Arc;

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;

use super::Images;
use super::background::Background;
use crate::env::Api;
use crate::env::api::Resource;
use crate::error::Result;
use crate::events::Redactor;
use crate::host::lock;
use crate::json::{items, text};
use crate::observe::Vantage;
use crate::spec::Selection;
use crate::verdict::Change;

pub fn post(vantage: &Arc<Vantage>, background: &Background, redactor: &Redactor, images: &Images) {
    // A kind can come and go between two checks, and `absent` has to know that it was there.
    let api = vantage.api.clone();
    let definitions = Selection::all("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    background.spawn(each_change(vantage, definitions, move |change| {
        for definition in change.objects() {
            remember_kind(&api, definition);
        }
    }));

    let pods_redactor = redactor.clone();
    let redactor = redactor.clone();
    background.spawn(each_change(vantage, Selection::all("v1", "Secret"), move |change| {
        // Helm's record of a release is large and compressed; no log shows it.
        for secret in change.objects().iter().filter(|secret| secret["type"] != "helm.sh/release.v1") {
            redactor.learn(secret);
        }
    }));

    let (images, watched) = (images.clone(), vantage.clone());
    background.spawn(each_change(vantage, Selection::all("v1", "Pod"), move |change| {
        lock(&watched.pods).take(change);
        for pod in change.objects() {
            pods_redactor.learn(&pod["spec"]);
            images.note_pod(&watched.cluster.name, pod);
        }
    }));

    // Set ahead, so that the first log check need not wait for it. That check tries again if this fails.
    let vantage = vantage.clone();
    background.spawn(async move {
        let _ = vantage.clock.set(&vantage.api).await;
        Ok(())
    });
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
