//! The verbs that select API objects, and the one that asks for a token.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use futures::StreamExt;
use http::Method;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::check::{Change, Wanted, feed};
use crate::cluster::api::{escape, items, key, text};
use crate::cluster::{self, Api, Cluster};
use crate::error::{Context, Error, Result};
use crate::host::lock;
use crate::scenario::{Approve, Delete, Kubeconfig, Save};

const RETRY: Duration = Duration::from_millis(200);
const PARALLEL_DELETES: usize = 8;
const TOKEN_SECONDS: u64 = 7 * 24 * 3600;

pub async fn delete(api: &Api, delete: &Delete) -> Result<()> {
    let cannot = || format!("cannot delete {}", delete.object);
    let resource = api.resource(delete.object.api_version(), delete.object.kind()).await.failed(cannot())?;
    let mut selection = delete.object.clone();
    if resource.as_ref().is_some_and(|resource| resource.namespaced) && selection.namespace().is_none() && !delete.all {
        selection.0["metadata"]["namespace"] = "default".into();
    }
    let mut changes = feed(api, &selection);
    let (resource, mut doomed) = match (resource, changes.next().await) {
        (Some(resource), Some(Change::Listed(objects))) => (resource, objects),
        (_, Some(Change::Gap(cause) | Change::Refused(cause))) => return Err(Error::Failed(cause).within(cannot())),
        _ if delete.if_present => return Ok(()),
        _ => return Err(Error::Failed("the cluster does not serve this kind".into()).within(cannot())),
    };
    let matching: Vec<bool> = doomed
        .iter()
        .map(|object| Wanted(&selection, None).matches(object))
        .collect::<Result<_, _>>()
        .map_err(Error::Failed)?;
    let mut matching = matching.into_iter();
    doomed.retain(|_| matching.next() == Some(true));
    if doomed.is_empty() && !delete.all && !delete.if_present {
        return Err(Error::Failed("there is no such object (`ifPresent: true` allows that)".into()).within(cannot()));
    }

    let options = json!({"propagationPolicy": delete.propagation.unwrap_or(crate::scenario::Propagation::Background)});
    let paths: Vec<String> = doomed
        .iter()
        .map(|object| resource.object(object["metadata"]["namespace"].as_str(), text(&object["metadata"]["name"])))
        .collect();
    let options = &options;
    let mut answers = futures::stream::iter(paths)
        .map(|path| async move { api.send(Method::DELETE, &path, options).await })
        .buffer_unordered(PARALLEL_DELETES);
    while let Some(answer) = answers.next().await {
        answer.map(drop).or_else(|error| if error.is(404) { Ok(()) } else { Err(error) }).failed(cannot())?;
    }
    if !delete.wait {
        return Ok(());
    }
    // By UID: a controller may make another object of the same name at once.
    let uid = |object: &Value| text(&object["metadata"]["uid"]).to_owned();
    let mut left: HashMap<String, Value> = doomed.into_iter().map(|object| (uid(&object), object)).collect();
    let gone = async {
        while !left.is_empty() {
            match changes.next().await {
                Some(Change::Deleted(object)) => drop(left.remove(&uid(&object))),
                Some(Change::Changed(object)) => drop(left.entry(uid(&object)).and_modify(|known| *known = object)),
                Some(Change::Listed(objects)) => {
                    let present: HashSet<String> = objects.iter().map(uid).collect();
                    left.retain(|uid, _| present.contains(uid));
                }
                _ => {}
            }
        }
    };
    let _ = timeout(delete.within.0, gone).await;
    left.values().next().map_or(Ok(()), |stuck| {
        let (name, finalizers) = (key(stuck), &stuck["metadata"]["finalizers"]);
        Err(Error::Failed(format!(
            "{} still there after {}; {name} has the finalizers {finalizers}",
            left.len(),
            delete.within
        )))
    })
}

/// Waits for one matching object that has the value.
pub async fn save(api: &Api, save: &Save) -> Result<Value> {
    let mut changes = feed(api, &save.object);
    let mut obstacle = "no object is selected".to_owned();
    let search = async {
        loop {
            let objects = match changes.next().await {
                Some(Change::Listed(objects)) => objects,
                Some(Change::Changed(object)) => vec![object],
                Some(Change::Refused(cause)) => return Err(cause),
                Some(Change::Gap(cause)) => {
                    obstacle = cause;
                    continue;
                }
                _ => Vec::new(),
            };
            let mut values = Vec::new();
            for object in objects {
                let objections = Wanted(&save.object, None).objections(&object)?;
                if objections.is_empty() {
                    values.extend(save.value.value("object", &object)?);
                }
                let missing = || format!("`{}` reads a field that is not there", save.value.text);
                obstacle = format!("{}: {}", key(&object), objections.into_iter().next().unwrap_or_else(missing));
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
    let path = format!(
        "/api/v1/namespaces/{}/serviceaccounts/{}",
        escape(&request.namespace),
        escape(&request.service_account)
    );
    let cannot = || format!("cannot get a token for {}/{}", request.namespace, request.service_account);
    let uid = text(&cluster.api.get(&path).await.failed(cannot())?["metadata"]["uid"]).to_owned();
    let lifetime = json!({"spec": {"expirationSeconds": TOKEN_SECONDS}});
    let answer = cluster.api.send(Method::POST, &format!("{path}/token"), &lifetime).await.failed(cannot())?;
    let token = lock(tokens).entry(uid).or_insert_with(|| answer["status"]["token"].clone()).clone();
    let mut endpoint = cluster.endpoint();
    if request.in_cluster {
        let root = cluster.api.get("/api/v1/namespaces/default/configmaps/kube-root-ca.crt").await;
        endpoint.authority = text(&root.failed("cannot read the cluster's authority")?["data"]["ca.crt"]).into();
        endpoint.server = "https://kubernetes.default.svc".into();
    }
    Ok(cluster::kubeconfig(&cluster.name, &endpoint, Some(json!({"token": token}))))
}

/// Goes on until it is dropped.
pub async fn approve(api: Api, rule: Approve) -> Result<()> {
    let mut changes = feed(&api, &rule.object);
    loop {
        let requests = match changes.next().await {
            Some(Change::Listed(requests)) => requests,
            Some(Change::Changed(request)) => vec![request],
            Some(Change::Refused(cause)) => return Err(Error::Failed(cause)),
            _ => continue,
        };
        for mut request in requests {
            let wanted = Wanted(&rule.object, rule.filter.as_ref()).matches(&request).map_err(Error::Failed)?;
            if !wanted || !items(&request["status"]["conditions"]).is_empty() {
                continue;
            }
            request["status"] =
                json!({"conditions": [{"type": "Approved", "status": "True", "reason": "ApprovedByHubspoke"}]});
            let path =
                format!("/apis/certificates.k8s.io/v1/certificatesigningrequests/{}/approval", escape(&key(&request)));
            match api.send(Method::PUT, &path, &request).await {
                // Listing again brings this request back.
                Err(error) if error.is_transient() => {
                    tokio::time::sleep(RETRY).await;
                    changes = feed(&api, &rule.object);
                }
                Err(error) if !error.is(404) && !error.is(409) => return Err(error).failed("cannot approve a request"),
                _ => {}
            }
        }
    }
}
