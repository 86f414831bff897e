//! `delete`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use kube::api::{DeleteParams, PropagationPolicy};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::writes::{Refusal, unless_typo, write_error};
use super::{Action, Changes, Effects, Output, PrepareContext, Role, Skip};
use crate::cluster::Api;
use crate::cluster::api::Resource;
use crate::error::{Error, Result};
use crate::json::{key, text};
use crate::observe::{ClusterObserver, FilteredWatch};
use crate::params::Validator;
use crate::runtime::{ReadTarget, StepContext};
use crate::spec::{PartialObject, Selection, Span, limit, yes};
use crate::verdict::{Change, UnknownReason};

const PARALLEL_DELETES: usize = 8;
const NO_NAMESPACE: &str =
    "`all` without a namespace would delete in every namespace; name one, or add `allNamespaces: true`";

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Delete {
    cluster: String,
    object: PartialObject,
    /// Wait until the objects are gone.
    #[serde(default = "yes")]
    wait: bool,
    #[serde(default = "limit::<120>")]
    #[schemars(!default)]
    within: Span,
    /// Needed when the object has no name.
    #[serde(default)]
    all: bool,
    /// Lets `all` reach every namespace. Without it, `all` needs a namespace if the kind has namespaces.
    #[serde(default)]
    all_namespaces: bool,
    /// It is no error if nothing matches.
    #[serde(default)]
    if_present: bool,
    propagation: Option<Propagation>,
    refused: Option<Refusal>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
enum Propagation {
    Orphan,
    Background,
    Foreground,
}

#[async_trait]
impl Action for Delete {
    fn subject(&self) -> String {
        format!("{} on {}", self.object, self.cluster)
    }

    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        validator.selection(&self.object, None)?;
        if self.object.name().is_some() == self.all {
            return Err(validator.error("`delete` needs either the object's `metadata.name` or `all: true`"));
        }
        if self.all_namespaces && (!self.all || self.object.namespace().is_some()) {
            return Err(validator.error("`allNamespaces` goes with `all: true`, and an object that names no namespace"));
        }

        if self.refused.is_some() && self.if_present {
            return Err(validator.error("with `refused` the object has to exist; remove `ifPresent`"));
        }
        Ok(())
    }

    fn prepare(&mut self, context: &mut PrepareContext) -> Result<()> {
        self.within = context.time_limit("within", self.within);
        // Only the step itself is refused, so that a stored file with such a step still opens.
        if self.object.is_namespaced() && self.lacks_a_namespace() {
            context.warn(&context.body.clone(), format!("this step will be refused: {NO_NAMESPACE}"));
        }
        Ok(())
    }

    fn effects(&self) -> Effects {
        let write = Effects::new(Role::of_write(self.refused.is_some()), Changes::Clusters, Skip::Allowed);
        Effects { targets: vec![ReadTarget::Objects(Selection::of(&self.object))], ..write.on([&self.cluster]) }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let cluster_observer = step.cluster_observer(&self.cluster)?;
        if let Some(refusal) = &self.refused {
            return Ok(self.be_refused(&cluster_observer, refusal).await?.into());
        }
        let deleted = self.delete(&cluster_observer).await?;
        if deleted.is_empty() && !self.if_present && step.is_in_scenario() {
            return Err(self.failure(Error::inconclusive, "it matched nothing (`ifPresent: true` allows that)"));
        }
        let note = step.observer().seen_object_recorder(&self.cluster);
        for object in &deleted {
            note(object);
        }
        Ok(Output::default())
    }
}

/// The objects that a step selects, and the feed that goes on from their listing.
struct Found {
    resource: Resource,
    objects: Vec<Arc<Value>>,
    filtered_watch: FilteredWatch,
}

impl Delete {
    fn lacks_a_namespace(&self) -> bool {
        self.all && !self.all_namespaces && self.object.namespace().is_none()
    }

    /// Returns the objects that it deleted.
    async fn delete(&self, cluster_observer: &Arc<ClusterObserver>) -> Result<Vec<Arc<Value>>> {
        let Some(Found { resource, objects, mut filtered_watch }) = self.find(cluster_observer).await? else {
            return Ok(Vec::new());
        };
        if objects.is_empty() && !self.all && !self.if_present {
            let missing = self.failure(Error::failed, "there is no such object (`ifPresent: true` allows that)");
            return Err(unless_typo(
                missing,
                cluster_observer,
                &self.selection(Some(&resource), &cluster_observer.api),
            )
            .await);
        }
        self.request_all(&cluster_observer.api, &resource, &objects).await?;
        if self.wait {
            self.wait_until_gone(&mut filtered_watch, &objects).await?;
        }
        Ok(objects)
    }

    /// The deletion of each selected object has to be refused.
    async fn be_refused(&self, cluster_observer: &Arc<ClusterObserver>, refusal: &Refusal) -> Result<String> {
        let Some(found) = self.find(cluster_observer).await?.filter(|found| !found.objects.is_empty()) else {
            return Err(self.failure(Error::inconclusive, "there is no such object, so there is nothing to refuse"));
        };
        let mut notes = Vec::new();
        for object in &found.objects {
            let objects = cluster_observer.api.without_retries().objects_beside(&found.resource, object);
            let answer = objects.delete(text(&object["metadata"]["name"]), &self.params()).await;
            notes.push(refusal.expect(&PartialObject(identity(object)), answer)?);
        }
        Ok(notes.join("\n"))
    }

    /// `None` if the kind is not served, and `ifPresent` allows that.
    async fn find(&self, cluster_observer: &Arc<ClusterObserver>) -> Result<Option<Found>> {
        let cannot = |error: Error| error.within(self.cannot());
        let resource = cluster_observer.api.resource(self.object.api_version(), self.object.kind()).await;
        let resource = resource.map_err(|error| cannot(write_error(&error)))?;
        if resource.as_ref().is_some_and(|resource| resource.namespaced) && self.lacks_a_namespace() {
            return Err(self.failure(Error::input, NO_NAMESPACE));
        }
        let mut filtered_watch =
            FilteredWatch::new(cluster_observer, &self.selection(resource.as_ref(), &cluster_observer.api), None, None);
        let (resource, listed) = match (resource, filtered_watch.next().await.map_err(cannot)?) {
            (Some(resource), Change::Listed(objects)) => (resource, objects),
            (_, Change::Unknown(UnknownReason::Gap(cause))) => return Err(self.failure(Error::inconclusive, &cause)),
            _ if self.if_present => return Ok(None),
            _ => return Err(self.failure(Error::inconclusive, "the cluster does not serve this kind")),
        };
        let mut objects = Vec::new();
        for object in listed {
            if filtered_watch.matches(&object).map_err(cannot)? {
                objects.push(object);
            } else if let Some(typo) = filtered_watch.typo(&object).filter(|_| !self.all && !self.if_present) {
                return Err(self.failure(Error::inconclusive, &typo));
            }
        }
        Ok(Some(Found { resource, objects, filtered_watch }))
    }

    /// One object with no namespace is in that of the kubeconfig's context, as for kubectl.
    fn selection(&self, resource: Option<&Resource>, api: &Api) -> PartialObject {
        let mut selection = self.object.clone();
        if resource.is_some_and(|resource| resource.namespaced) && selection.namespace().is_none() && !self.all {
            selection.0["metadata"]["namespace"] = api.default_namespace().into();
        }
        selection
    }

    fn params(&self) -> DeleteParams {
        let policy = match self.propagation {
            Some(Propagation::Orphan) => PropagationPolicy::Orphan,
            Some(Propagation::Foreground) => PropagationPolicy::Foreground,
            Some(Propagation::Background) | None => PropagationPolicy::Background,
        };
        DeleteParams { propagation_policy: Some(policy), ..Default::default() }
    }

    async fn request_all(&self, api: &Api, resource: &Resource, doomed: &[Arc<Value>]) -> Result<()> {
        let params = &self.params();
        let mut requests = Vec::new();
        for object in doomed {
            let name = text(&object["metadata"]["name"]);
            requests.push(async move { api.objects_beside(resource, object).delete(name, params).await });
        }
        let mut answers = futures::stream::iter(requests).buffer_unordered(PARALLEL_DELETES);
        while let Some(answer) = answers.next().await {
            match answer {
                Err(error) if error.is(404) => {}
                other => other.map_err(|error| write_error(&error).within(self.cannot()))?,
            }
        }
        Ok(())
    }

    async fn wait_until_gone(&self, filtered_watch: &mut FilteredWatch, doomed: &[Arc<Value>]) -> Result<()> {
        let mut left: HashMap<String, Arc<Value>> = doomed.iter().map(|object| (uid(object), object.clone())).collect();
        let mut gap = None;
        if let Ok(followed) = timeout(self.within.0, follow_until_gone(filtered_watch, &mut left, &mut gap)).await {
            followed?;
        }
        if let Some(cause) = gap {
            return Err(Error::inconclusive(format!("cannot tell whether it is gone after {}: {cause}", self.within)));
        }
        let Some(stuck) = left.values().next() else { return Ok(()) };
        let (count, name, finalizers) = (left.len(), key(stuck), &stuck["metadata"]["finalizers"]);
        Err(Error::failed(format!("{count} still there after {}; {name} has the finalizers {finalizers}", self.within)))
    }

    fn cannot(&self) -> String {
        format!("cannot delete {}", self.object)
    }

    fn failure(&self, kind: fn(String) -> Error, cause: &str) -> Error {
        kind(format!("{}: {cause}", self.cannot()))
    }
}

/// `left` is by UID: a controller may make another object of the same name at once. `gap` is set while the watch is broken.
async fn follow_until_gone(
    filtered_watch: &mut FilteredWatch,
    left: &mut HashMap<String, Arc<Value>>,
    gap: &mut Option<String>,
) -> Result<()> {
    while !left.is_empty() {
        match filtered_watch.next().await? {
            Change::Deleted(object) => {
                left.remove(&uid(&object));
            }
            Change::Changed(object) => {
                if let Some(known) = left.get_mut(&uid(&object)) {
                    *known = object;
                }
            }
            Change::Listed(objects) => {
                let present: HashSet<String> = objects.iter().map(|object| uid(object)).collect();
                left.retain(|uid, _| present.contains(uid));
                *gap = None;
            }
            Change::Unknown(doubt) => *gap = Some(doubt.cause().into()),
            _ => {}
        }
    }
    Ok(())
}

fn identity(object: &Value) -> Value {
    let metadata = &object["metadata"];
    json!({"kind": object["kind"], "metadata": {"name": metadata["name"], "namespace": metadata["namespace"]}})
}

fn uid(object: &Value) -> String {
    text(&object["metadata"]["uid"]).into()
}
