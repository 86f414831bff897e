//! A cluster's pods and events, and the objects that wait for a finalizer.

use std::sync::Mutex;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;
use serde_json::{Value, json};

use super::Exhibit;
use crate::cluster::Api;
use crate::cluster::api::Resource;
use crate::error::{Context, Result, with_causes};
use crate::host::lock;
use crate::json::{key, text};
use crate::runtime::ReadScope;
use crate::runtime::ReadTarget;

/// In one file: a fleet's hub has tens of thousands.
const MAX_OBJECTS: usize = 2000;
const PARALLEL_LISTS: usize = 4;

/// Reads all of a kind cluster, and the read_scope on an existing one.
pub struct Survey<'a> {
    pub api: &'a Api,
    pub read_scope: Option<&'a ReadScope>,
}

/// The first objects of some, and the number of all.
#[derive(Default)]
pub struct Sample {
    pub objects: Vec<Value>,
    count: usize,
}

impl Sample {
    fn add(&mut self, object: Value) {
        self.count += 1;
        if self.objects.len() < MAX_OBJECTS {
            self.objects.push(object);
        }
    }

    pub fn exhibits(self, file: &str) -> Vec<Exhibit> {
        let mut exhibits = vec![Exhibit::objects(file, self.objects)];
        if self.count > MAX_OBJECTS {
            exhibits.push(Exhibit::gap(format!("{file}: only the first {MAX_OBJECTS} of {}", self.count)));
        }
        exhibits
    }
}

/// One list to make.
struct Area {
    resource: Resource,
    namespace: Option<String>,
    params: ListParams,
}

impl Survey<'_> {
    fn holds(&self, kind: &str, object: &Value) -> bool {
        self.read_scope.is_none_or(|read_scope| read_scope.holds(kind, object))
    }

    async fn each(&self, resource: &Resource, mut each: impl FnMut(Value)) -> Result<()> {
        let namespaces = match self.read_scope {
            Some(read_scope) => read_scope.namespaces().into_iter().map(Some).collect(),
            None => vec![None],
        };
        for namespace in namespaces {
            let objects = self.api.objects(resource, namespace.as_deref());
            let listed = objects.each(&ListParams::default(), &mut each).await;
            listed.environment(format!("cannot list {}", resource.names.plural))?;
        }
        Ok(())
    }

    pub async fn pods(&self) -> Result<Sample> {
        let mut pods = Sample::default();
        let keep = |pod: Value| {
            if self.holds("Pod", &pod) {
                pods.add(pod);
            }
        };
        self.each(&Resource::built_in::<Pod>(true), keep).await?;
        Ok(pods)
    }

    /// An event does not have its pod's labels, so `pods` are those that count.
    pub async fn events(&self, pods: &[Value]) -> Result<Vec<Exhibit>> {
        let mut lines = Vec::new();
        let keep = |event: Value| {
            let about = &event["involvedObject"];
            let is_about_a_pod = || pods.iter().any(|pod| pod["metadata"]["uid"] == about["uid"]);
            if self.holds(text(&about["kind"]), &json!({"metadata": about})) || is_about_a_pod() {
                lines.push(event_line(&event));
            }
        };
        self.each(&Resource::built_in::<Event>(true), keep).await?;
        lines.sort();
        let mut exhibits = vec![Exhibit::text("events.txt", lines[lines.len().saturating_sub(MAX_OBJECTS)..].concat())];
        if lines.len() > MAX_OBJECTS {
            exhibits.push(Exhibit::gap(format!("events.txt: only the last {MAX_OBJECTS} of {}", lines.len())));
        }
        Ok(exhibits)
    }

    /// `stuck` keeps what was found if this is cut short.
    pub async fn find_stuck(&self, stuck: &Mutex<Sample>) -> Result<Vec<Exhibit>> {
        let mut searches = Vec::new();
        for area in self.areas().await? {
            searches.push(self.search(area, stuck));
        }
        let gaps: Vec<Option<Exhibit>> =
            futures::stream::iter(searches).buffer_unordered(PARALLEL_LISTS).collect().await;
        Ok(gaps.into_iter().flatten().collect())
    }

    /// Returns a gap if it could not be listed.
    async fn search(&self, Area { resource, namespace, params }: Area, stuck: &Mutex<Sample>) -> Option<Exhibit> {
        let kind = &resource.names.kind;
        let keep = |mut object: Value| {
            let is_held = kind == "Namespace" || object["metadata"]["finalizers"].is_array();
            if is_held && object["metadata"]["deletionTimestamp"].is_string() {
                object["kind"] = kind.as_str().into();
                let mut stuck = lock(stuck);
                // Areas overlap.
                if !stuck.objects.contains(&object) {
                    stuck.add(object);
                }
            }
        };
        let error = self.api.objects(&resource, namespace.as_deref()).each(&params, keep).await.err()?;
        (!error.is(404)).then(|| Exhibit::gap(format!("stuck.jsonl: cannot list {kind}: {}", with_causes(&error))))
    }

    async fn areas(&self) -> Result<Vec<Area>> {
        let kinds = self.api.stored_kinds().await.environment("cannot list API groups")?;
        let whole = |resource: &Resource, namespace: Option<String>| Area {
            resource: resource.clone(),
            namespace,
            params: ListParams::default(),
        };
        let Some(read_scope) = self.read_scope else { return Ok(kinds.iter().map(|kind| whole(kind, None)).collect()) };
        let mut areas = Vec::new();
        for named in read_scope.all() {
            match named {
                ReadTarget::Namespace(name) => {
                    areas.extend(
                        kinds.iter().filter(|kind| kind.namespaced).map(|kind| whole(kind, Some(name.clone()))),
                    );
                }
                ReadTarget::Objects(selection) => {
                    let Ok(Some(resource)) = self.api.resource(&selection.api_version, &selection.kind).await else {
                        continue;
                    };
                    let params = ListParams {
                        label_selector: Some(selection.label_selector()),
                        field_selector: selection.field_selector(),
                        ..Default::default()
                    };
                    let namespace = selection.namespace.or(selection.name.map(|_| self.api.default_namespace()));
                    areas.push(Area { resource, namespace, params });
                }
                ReadTarget::Pods { .. } => {}
            }
        }
        Ok(areas)
    }
}

fn event_line(event: &Value) -> String {
    let about = &event["involvedObject"];
    let time = event["lastTimestamp"].as_str().unwrap_or(text(&event["eventTime"]));
    let subject = format!("{} {}", text(&about["kind"]), key(&json!({"metadata": about})));
    format!("{time} {} {} {subject}: {}\n", text(&event["type"]), text(&event["reason"]), text(&event["message"]))
}
