//! `delete` deletes one object, or all that match, and by default waits until they are gone.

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
    /// Whether to wait until the objects are gone. By default true.
    #[serde(default = "yes")]
    wait: bool,
    /// How long to wait until the objects are gone. By default 120s.
    #[serde(default = "limit::<120>")]
    #[schemars(!default)]
    within: Span,
    /// Deletes every matching object. It is required if `object` has no name.
    #[serde(default)]
    all: bool,
    /// Lets `all` delete in every namespace. Without it, `all` needs a namespace for a namespaced kind.
    #[serde(default)]
    all_namespaces: bool,
    /// Lets the step pass if no object matches.
    #[serde(default)]
    if_present: bool,
    /// How dependent objects are deleted. By default `Background`.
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
        // This is a warning here and an error only when the step runs, so that older files with such a step still load.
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
        let observer = step.cluster_observer(&self.cluster)?;
        if let Some(refusal) = &self.refused {
            return Ok(self.delete_refused(&observer, refusal).await?.into());
        }
        let deleted = self.delete(&observer).await?;
        if deleted.is_empty() && !self.if_present && step.is_in_scenario() {
            return Err(self.failure(Error::inconclusive, "it matched nothing (`ifPresent: true` allows that)"));
        }
        let record_seen = step.observer().seen_object_recorder(&self.cluster);
        for object in &deleted {
            record_seen(object);
        }
        Ok(Output::default())
    }
}

/// The objects that a step selects, and the watch that continues from their list.
struct SelectedObjects {
    resource: Resource,
    objects: Vec<Arc<Value>>,
    watch: FilteredWatch,
}

impl Delete {
    fn lacks_a_namespace(&self) -> bool {
        self.all && !self.all_namespaces && self.object.namespace().is_none()
    }

    /// Returns the objects that it deleted.
    async fn delete(&self, observer: &Arc<ClusterObserver>) -> Result<Vec<Arc<Value>>> {
        let Some(SelectedObjects { resource, objects, mut watch }) = self.find(observer).await? else {
            return Ok(Vec::new());
        };
        if objects.is_empty() && !self.all && !self.if_present {
            let missing = self.failure(Error::failed, "there is no such object (`ifPresent: true` allows that)");
            return Err(unless_typo(missing, observer, &self.selection(Some(&resource), &observer.api)).await);
        }
        self.send_deletes(&observer.api, &resource, &objects).await?;
        if self.wait {
            self.wait_until_gone(&mut watch, &objects).await?;
        }
        Ok(objects)
    }

    /// Fails unless the server rejects the deletion of each selected object as `refusal` says.
    async fn delete_refused(&self, observer: &Arc<ClusterObserver>, refusal: &Refusal) -> Result<String> {
        let Some(found) = self.find(observer).await?.filter(|found| !found.objects.is_empty()) else {
            return Err(self.failure(Error::inconclusive, "there is no such object, so there is nothing to refuse"));
        };
        let mut notes = Vec::new();
        for object in &found.objects {
            let objects = observer.api.without_retries().objects_in_namespace_of(&found.resource, object);
            let response = objects.delete(text(&object["metadata"]["name"]), &self.params()).await;
            notes.push(refusal.expect(&PartialObject(identity(object)), response)?);
        }
        Ok(notes.join("\n"))
    }

    /// `None` if the kind is not served, and `ifPresent` allows that.
    async fn find(&self, observer: &Arc<ClusterObserver>) -> Result<Option<SelectedObjects>> {
        let add_context = |error: Error| error.within(self.error_context());
        let resource = observer.api.resource(self.object.api_version(), self.object.kind()).await;
        let resource = resource.map_err(|error| add_context(write_error(&error)))?;
        if resource.as_ref().is_some_and(|resource| resource.namespaced) && self.lacks_a_namespace() {
            return Err(self.failure(Error::input, NO_NAMESPACE));
        }
        let mut watch = FilteredWatch::new(observer, &self.selection(resource.as_ref(), &observer.api), None, None);
        let (resource, listed) = match (resource, watch.next().await.map_err(add_context)?) {
            (Some(resource), Change::Listed(objects)) => (resource, objects),
            (_, Change::Unknown(UnknownReason::Gap(cause))) => return Err(self.failure(Error::inconclusive, &cause)),
            _ if self.if_present => return Ok(None),
            _ => return Err(self.failure(Error::inconclusive, "the cluster does not serve this kind")),
        };
        let mut objects = Vec::new();
        for object in listed {
            if watch.filter.matches(&object).map_err(add_context)? {
                objects.push(object);
            } else if let Some(typo) = watch.filter.typo(&object).filter(|_| !self.all && !self.if_present) {
                return Err(self.failure(Error::inconclusive, &typo));
            }
        }
        Ok(Some(SelectedObjects { resource, objects, watch }))
    }

    /// A named object without a namespace is in the namespace of the kubeconfig's context, as with kubectl.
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

    async fn send_deletes(&self, api: &Api, resource: &Resource, selected: &[Arc<Value>]) -> Result<()> {
        let params = &self.params();
        let mut requests = Vec::new();
        for object in selected {
            let name = text(&object["metadata"]["name"]);
            requests.push(async move { api.objects_in_namespace_of(resource, object).delete(name, params).await });
        }
        let mut responses = futures::stream::iter(requests).buffer_unordered(PARALLEL_DELETES);
        while let Some(response) = responses.next().await {
            match response {
                Err(error) if error.is(404) => {}
                other => other.map_err(|error| write_error(&error).within(self.error_context()))?,
            }
        }
        Ok(())
    }

    async fn wait_until_gone(&self, watch: &mut FilteredWatch, selected: &[Arc<Value>]) -> Result<()> {
        let mut remaining: HashMap<String, Arc<Value>> =
            selected.iter().map(|object| (uid(object), object.clone())).collect();
        let mut gap = None;
        if let Ok(followed) = timeout(self.within.0, follow_until_gone(watch, &mut remaining, &mut gap)).await {
            followed?;
        }
        if let Some(cause) = gap {
            return Err(Error::inconclusive(format!("cannot tell whether it is gone after {}: {cause}", self.within)));
        }
        let Some(stuck) = remaining.values().next() else { return Ok(()) };
        let (count, name, finalizers) = (remaining.len(), key(stuck), &stuck["metadata"]["finalizers"]);
        Err(Error::failed(format!("{count} still there after {}; {name} has the finalizers {finalizers}", self.within)))
    }

    fn error_context(&self) -> String {
        format!("cannot delete {}", self.object)
    }

    fn failure(&self, kind: fn(String) -> Error, cause: &str) -> Error {
        kind(format!("{}: {cause}", self.error_context()))
    }
}

/// `remaining` is keyed by UID, because a controller may recreate an object at once. `gap` is set while the watch is
/// broken.
async fn follow_until_gone(
    watch: &mut FilteredWatch,
    remaining: &mut HashMap<String, Arc<Value>>,
    gap: &mut Option<String>,
) -> Result<()> {
    while !remaining.is_empty() {
        match watch.next().await? {
            Change::Deleted(object) => {
                remaining.remove(&uid(&object));
            }
            Change::Changed(object) => {
                if let Some(known) = remaining.get_mut(&uid(&object)) {
                    *known = object;
                }
            }
            Change::Listed(objects) => {
                let present: HashSet<String> = objects.iter().map(|object| uid(object)).collect();
                remaining.retain(|uid, _| present.contains(uid));
                *gap = None;
            }
            Change::Unknown(reason) => *gap = Some(reason.cause().into()),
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
