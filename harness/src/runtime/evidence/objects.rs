//! Lists a cluster's pods, its events, and the objects that are stuck on a finalizer, for the evidence.

use std::sync::Mutex;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;
use serde_json::{Value, json};

use super::EvidenceFile;
use crate::cluster::Api;
use crate::cluster::api::Resource;
use crate::error::{Context, Result, with_causes};
use crate::host::lock;
use crate::json::{key, text};
use crate::runtime::{ReadScope, ReadTarget};

/// The limit for each file. The hub of a fleet has tens of thousands of objects.
const MAX_OBJECTS: usize = 2000;
const PARALLEL_LISTS: usize = 4;

/// Lists objects in a whole kind cluster, or in the [`ReadScope`] of an existing cluster.
pub struct ObjectLister<'a> {
    pub api: &'a Api,
    pub read_scope: Option<&'a ReadScope>,
}

/// The first [`MAX_OBJECTS`] objects of a list, and the length of the whole list.
#[derive(Default)]
pub struct TruncatedList {
    pub objects: Vec<Value>,
    count: usize,
}

impl TruncatedList {
    fn add(&mut self, object: Value) {
        self.count += 1;
        if self.objects.len() < MAX_OBJECTS {
            self.objects.push(object);
        }
    }

    pub fn into_files(self, file: &str) -> Vec<EvidenceFile> {
        let mut evidence = vec![EvidenceFile::objects(file, self.objects)];
        if self.count > MAX_OBJECTS {
            evidence.push(EvidenceFile::missing(format!("{file}: only the first {MAX_OBJECTS} of {}", self.count)));
        }
        evidence
    }
}

struct ListRequest {
    resource: Resource,
    namespace: Option<String>,
    params: ListParams,
}

impl ObjectLister<'_> {
    fn is_in_scope(&self, kind: &str, object: &Value) -> bool {
        self.read_scope.is_none_or(|read_scope| read_scope.contains(kind, object))
    }

    async fn for_each_object(&self, resource: &Resource, mut each: impl FnMut(Value)) -> Result<()> {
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

    pub async fn pods(&self) -> Result<TruncatedList> {
        let mut pods = TruncatedList::default();
        let keep = |pod: Value| {
            if self.is_in_scope("Pod", &pod) {
                pods.add(pod);
            }
        };
        self.for_each_object(&Resource::built_in::<Pod>(true), keep).await?;
        Ok(pods)
    }

    /// An Event does not carry its pod's labels, so the caller passes the `pods` that are in scope.
    pub async fn events(&self, pods: &[Value]) -> Result<Vec<EvidenceFile>> {
        let mut lines = Vec::new();
        let keep = |event: Value| {
            let about = &event["involvedObject"];
            let is_about_a_pod = || pods.iter().any(|pod| pod["metadata"]["uid"] == about["uid"]);
            if self.is_in_scope(text(&about["kind"]), &json!({"metadata": about})) || is_about_a_pod() {
                lines.push(event_line(&event));
            }
        };
        self.for_each_object(&Resource::built_in::<Event>(true), keep).await?;
        lines.sort();
        let mut evidence =
            vec![EvidenceFile::text("events.txt", lines[lines.len().saturating_sub(MAX_OBJECTS)..].concat())];
        if lines.len() > MAX_OBJECTS {
            evidence.push(EvidenceFile::missing(format!("events.txt: only the last {MAX_OBJECTS} of {}", lines.len())));
        }
        Ok(evidence)
    }

    /// Adds the objects that are stuck in deletion to `stuck`, which keeps them even if this call times out.
    pub async fn find_stuck(&self, stuck: &Mutex<TruncatedList>) -> Result<Vec<EvidenceFile>> {
        let mut lists = Vec::new();
        for request in self.list_requests().await? {
            lists.push(self.list_stuck(request, stuck));
        }
        let failures: Vec<Option<EvidenceFile>> =
            futures::stream::iter(lists).buffer_unordered(PARALLEL_LISTS).collect().await;
        Ok(failures.into_iter().flatten().collect())
    }

    /// Returns a note for `incomplete.txt` if the list request fails.
    async fn list_stuck(
        &self,
        ListRequest { resource, namespace, params }: ListRequest,
        stuck: &Mutex<TruncatedList>,
    ) -> Option<EvidenceFile> {
        let kind = &resource.names.kind;
        let keep = |mut object: Value| {
            let can_be_stuck = kind == "Namespace" || object["metadata"]["finalizers"].is_array();
            if can_be_stuck && object["metadata"]["deletionTimestamp"].is_string() {
                object["kind"] = kind.as_str().into();
                let mut stuck = lock(stuck);
                // The lists can overlap.
                if !stuck.objects.contains(&object) {
                    stuck.add(object);
                }
            }
        };
        let error = self.api.objects(&resource, namespace.as_deref()).each(&params, keep).await.err()?;
        (!error.is(404))
            .then(|| EvidenceFile::missing(format!("stuck.jsonl: cannot list {kind}: {}", with_causes(&error))))
    }

    async fn list_requests(&self) -> Result<Vec<ListRequest>> {
        let kinds = self.api.watchable_kinds().await.environment("cannot list API groups")?;
        let list_all = |resource: &Resource, namespace: Option<String>| ListRequest {
            resource: resource.clone(),
            namespace,
            params: ListParams::default(),
        };
        let Some(read_scope) = self.read_scope else {
            return Ok(kinds.iter().map(|kind| list_all(kind, None)).collect());
        };
        let mut list_requests = Vec::new();
        for target in read_scope.all() {
            match target {
                ReadTarget::Namespace(name) => {
                    list_requests.extend(
                        kinds.iter().filter(|kind| kind.namespaced).map(|kind| list_all(kind, Some(name.clone()))),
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
                    list_requests.push(ListRequest { resource, namespace, params });
                }
                ReadTarget::Pods { .. } => {}
            }
        }
        Ok(list_requests)
    }
}

fn event_line(event: &Value) -> String {
    let about = &event["involvedObject"];
    let time = event["lastTimestamp"].as_str().unwrap_or(text(&event["eventTime"]));
    let subject = format!("{} {}", text(&about["kind"]), key(&json!({"metadata": about})));
    format!("{time} {} {} {subject}: {}\n", text(&event["type"]), text(&event["reason"]), text(&event["message"]))
}
