//! The verbs that select API objects, and the one that asks for a token.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use kube::api::{DeleteParams, PostParams, PropagationPolicy};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::sieve::Sieve;
use crate::env::api::Resource;
use crate::env::{self, Cluster};
use crate::error::{Context, Error, Result};
use crate::host::lock;
use crate::json::{items, key, text};
use crate::observe::Vantage;
use crate::spec::{Approve, Delete, Kubeconfig, Propagation, Save, Span};
use crate::verdict::{Change, Doubt};

const RETRY: Duration = Duration::from_millis(200);
const PARALLEL_DELETES: usize = 8;
const TOKEN_SECONDS: u64 = 7 * 24 * 3600;

/// Returns the objects that it deleted.
pub async fn delete(vantage: &Arc<Vantage>, delete: &Delete) -> Result<Vec<Arc<Value>>> {
    let api = &vantage.api;
    let cannot = || format!("cannot delete {}", delete.object);
    let failed = |cause: String| Error::Failed(cause).within(cannot());
    let resource = api.resource(delete.object.api_version(), delete.object.kind()).await.failed(cannot())?;
    let mut selection = delete.object.clone();
    if resource.as_ref().is_some_and(|resource| resource.namespaced) && selection.namespace().is_none() && !delete.all {
        selection.0["metadata"]["namespace"] = "default".into();
    }
    let mut sieve = Sieve::new(vantage, &selection, None, None);
    let (resource, listed) = match (resource, sieve.next().await.map_err(failed)?) {
        (Some(resource), Change::Listed(objects)) => (resource, objects),
        (_, Change::Doubt(Doubt::Gap(cause))) => return Err(failed(cause)),
        _ if delete.if_present => return Ok(Vec::new()),
        _ => return Err(failed("the cluster does not serve this kind".into())),
    };
    let mut doomed = Vec::new();
    for object in listed {
        if sieve.matches(&object).map_err(failed)? {
            doomed.push(object);
        }
    }
    if doomed.is_empty() && !delete.all && !delete.if_present {
        return Err(failed("there is no such object (`ifPresent: true` allows that)".into()));
    }

    let policy = match delete.propagation {
        Some(Propagation::Orphan) => PropagationPolicy::Orphan,
        Some(Propagation::Foreground) => PropagationPolicy::Foreground,
        Some(Propagation::Background) | None => PropagationPolicy::Background,
    };
    let (params, resource) = (&DeleteParams { propagation_policy: Some(policy), ..Default::default() }, &resource);
    let delete_one = |object: Arc<Value>| async move {
        api.objects_beside(resource, &object).delete(text(&object["metadata"]["name"]), params).await
    };
    let mut answers = futures::stream::iter(doomed.clone()).map(delete_one).buffer_unordered(PARALLEL_DELETES);
    while let Some(answer) = answers.next().await {
        answer.map(drop).or_else(|error| if error.is(404) { Ok(()) } else { Err(error) }).failed(cannot())?;
    }
    if delete.wait {
        wait_until_gone(&mut sieve, &doomed, delete.within).await?;
    }
    Ok(doomed)
}

async fn wait_until_gone(sieve: &mut Sieve, doomed: &[Arc<Value>], within: Span) -> Result<()> {
    // By UID: a controller may make another object of the same name at once.
    let uid = |object: &Arc<Value>| text(&object["metadata"]["uid"]).to_owned();
    let mut left: HashMap<String, Arc<Value>> = doomed.iter().map(|object| (uid(object), object.clone())).collect();
    let gone = async {
        while !left.is_empty() {
            match sieve.next().await.map_err(Error::Failed)? {
                Change::Deleted(object) => drop(left.remove(&uid(&object))),
                Change::Changed(object) => drop(left.entry(uid(&object)).and_modify(|known| *known = object)),
                Change::Listed(objects) => {
                    let present: HashSet<String> = objects.iter().map(uid).collect();
                    left.retain(|uid, _| present.contains(uid));
                }
                _ => {}
            }
        }
        Ok(())
    };
    timeout(within.0, gone).await.unwrap_or(Ok::<(), Error>(()))?;
    let Some(stuck) = left.values().next() else { return Ok(()) };
    let (count, name, finalizers) = (left.len(), key(stuck), &stuck["metadata"]["finalizers"]);
    Err(Error::Failed(format!("{count} still there after {within}; {name} has the finalizers {finalizers}")))
}

/// Waits for one matching object that has the value.
pub async fn save(vantage: &Arc<Vantage>, save: &Save) -> Result<Value> {
    let mut sieve = Sieve::new(vantage, &save.object, None, Some(&save.value));
    let mut obstacle = "no object is selected".to_owned();
    let search = async {
        loop {
            let objects = match sieve.next().await? {
                Change::Listed(objects) => objects,
                Change::Changed(object) => vec![object],
                Change::Doubt(doubt) => {
                    obstacle = doubt.cause().into();
                    continue;
                }
                _ => continue,
            };
            let mut values = Vec::new();
            for object in objects {
                values.extend(sieve.value(&object)?);
                let missing = || format!("`{}` reads a field that is not there", save.value.text);
                obstacle = format!("{}: {}", key(&object), sieve.objection(&object).unwrap_or_else(missing));
            }
            values.dedup();
            match values.len() {
                0 => {}
                1 => return Ok(values.remove(0)),
                _ => return Err("several objects match and give different values; select one".into()),
            }
        }
    };
    let found = timeout(save.within.0, search).await;
    found.unwrap_or_else(|_| Err(format!("no value within {}: {obstacle}", save.within))).map_err(Error::Failed)
}

/// An account keeps its token, in `tokens` by UID: an import that is applied again must not restart an agent.
pub async fn kubeconfig(
    cluster: &Cluster,
    request: &Kubeconfig,
    tokens: &Mutex<HashMap<String, Value>>,
) -> Result<String> {
    let (namespace, name) = (&request.namespace, &request.service_account);
    let accounts = |client| kube::Api::<ServiceAccount>::namespaced(client, namespace);
    let cannot = || format!("cannot get a token for {namespace}/{name}");
    let account = cluster.api.call(|client| async move { accounts(client).get(name).await }).await.failed(cannot())?;
    let lifetime = &json!({"spec": {"expirationSeconds": TOKEN_SECONDS}});
    let ask = |client| async move {
        accounts(client).create_subresource::<_, TokenRequest>("token", name, &PostParams::default(), lifetime).await
    };
    let answer = json!(cluster.api.call(ask).await.failed(cannot())?);
    let uid = account.metadata.uid.unwrap_or_default();
    let token = lock(tokens).entry(uid).or_insert_with(|| answer["status"]["token"].clone()).clone();
    let mut endpoint = cluster.endpoint();
    if request.in_cluster {
        let root =
            cluster.api.objects(&Resource::built_in::<ConfigMap>(true), Some("default")).get("kube-root-ca.crt").await;
        endpoint.authority = text(&root.failed("cannot read the cluster's authority")?["data"]["ca.crt"]).into();
        endpoint.server = "https://kubernetes.default.svc".into();
    }
    Ok(env::kubeconfig(&cluster.name, &endpoint, Some(json!({"token": token}))))
}

/// Goes on until it is dropped.
pub async fn approve(vantage: Arc<Vantage>, rule: Approve) -> Result<()> {
    let api = &vantage.api;
    let start = || Sieve::new(&vantage, &rule.object, rule.filter.as_ref(), None);
    let mut sieve = start();
    loop {
        let requests = match sieve.next().await.map_err(Error::Failed)? {
            Change::Listed(requests) => requests,
            Change::Changed(request) => vec![request],
            _ => continue,
        };
        let mut must_relist = false;
        for request in requests {
            if !sieve.matches(&request).map_err(Error::Failed)? || !items(&request["status"]["conditions"]).is_empty() {
                continue;
            }
            let mut approved = Value::clone(&request);
            approved["status"] =
                json!({"conditions": [{"type": "Approved", "status": "True", "reason": "ApprovedByHubspoke"}]});
            let all = api.objects(&Resource::built_in::<CertificateSigningRequest>(false), None);
            match all.replace_subresource(&key(&request), "approval", &approved).await {
                Err(error) if error.is_transient() => must_relist = true,
                Err(error) if !error.is(404) && !error.is(409) => return Err(error).failed("cannot approve a request"),
                _ => {}
            }
        }
        // Listing again brings back the requests that could not be approved.
        if must_relist {
            tokio::time::sleep(RETRY).await;
            sieve = start();
        }
    }
}
