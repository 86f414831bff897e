//! Finds the pods, the container and the port that a poll reads from.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::ListParams;
use serde_json::Value;

use super::PollResult;
use crate::cluster::Api;
use crate::cluster::api::{ApiError, Resource};
use crate::error::{Error, UnknownName};
use crate::json::{as_text, has_finished, is_ready, items, take_items, text};
use crate::spec::{HttpProbe, Port};
use crate::verdict::PollError;

const PARALLEL_PODS: usize = 16;

pub fn request_failed(what: &str, error: &ApiError) -> PollError {
    let message = format!("cannot {what}: {error}");
    if error.is(403) { PollError::Mistake(Error::inconclusive(message)) } else { PollError::Unknown(message) }
}

/// The selected pods, without those that have finished. One that is being deleted counts while a container runs.
pub async fn selected_pods(api: &Api, namespace: &str, selector: &str) -> PollResult<Vec<Value>> {
    let pods = api.objects(&Resource::built_in::<Pod>(true), Some(namespace));
    let list = pods.list(&ListParams::default().labels(selector)).await;
    let mut pods = take_items(&mut list.map_err(|error| request_failed("list the pods", &error))?);
    pods.retain(|pod| !has_finished(pod) && (!is_terminating(pod) || !running_ids(pod, None).is_empty()));
    Ok(pods)
}

fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

/// The pods that get an HTTP request, and their port as a number or a name.
pub async fn http_targets(api: &Api, probe: &HttpProbe) -> PollResult<(Vec<Value>, String)> {
    let namespace = &probe.namespace;
    let Some(name) = &probe.service else {
        let selector = probe.selector.as_deref().unwrap_or_default();
        return Ok((selected_pods(api, namespace, selector).await?, probe.port.to_string()));
    };
    let service = api.objects(&Resource::built_in::<Service>(true), Some(namespace)).get(name).await;
    let spec = &service.map_err(|error| request_failed("read the Service", &error))?["spec"];
    let labels = spec["selector"].as_object().into_iter().flatten();
    let selector = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", text(value)))).join(",");
    let port = target_port(spec, &probe.port).map_err(|cause| PollError::Unknown(cause.to_string()))?;
    if selector.is_empty() {
        return Err(PollError::Unknown(format!("the Service {name} has no selector")));
    }
    let mut pods = selected_pods(api, namespace, &selector).await?;
    pods.retain(|pod| is_ready(pod) && !is_terminating(pod) || spec["publishNotReadyAddresses"] == true);
    if pods.is_empty() {
        return Err(PollError::Unknown(format!("the Service {name} has no ready pod")));
    }
    Ok((pods, port))
}

fn target_port(service: &Value, wanted: &Port) -> Result<String, UnknownName> {
    let (ports, wanted) = (items(&service["ports"]), wanted.to_string());
    let names =
        |port: &Value| ["port", "name"].into_iter().filter_map(|key| port.get(key)).map(as_text).collect::<Vec<_>>();
    let found = ports.iter().find(|port| names(port).contains(&wanted));
    let unknown = || UnknownName::new("port of the Service", &wanted, ports.iter().flat_map(names));
    found.map(|port| as_text(&port["targetPort"])).ok_or_else(unknown)
}

/// Resolves a port's name among the pod's containers.
pub fn port_number(pod: &Value, port: &str) -> Result<u16, String> {
    let declared = || containers(pod).flat_map(|container| items(&container["ports"]));
    let named = || u16::try_from(declared().find(|one| one["name"] == port)?["containerPort"].as_u64()?).ok();
    let unknown = || UnknownName::new("port", port, declared().filter_map(|one| one["name"].as_str())).to_string();
    port.parse().ok().or_else(named).ok_or_else(unknown)
}

/// Sidecars are init containers that keep running.
fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    let sidecars = items(&pod["spec"]["initContainers"]).iter().filter(|one| one["restartPolicy"] == "Always");
    items(&pod["spec"]["containers"]).iter().chain(sidecars)
}

/// The container named `wanted`, or else the only one, or the one that the pod names as kubectl's default.
pub fn container_name<'a>(pod: &'a Value, wanted: Option<&str>) -> PollResult<&'a str> {
    let names: Vec<&str> = containers(pod).map(|container| text(&container["name"])).collect();
    let default = pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"].as_str();
    let mistake = |cause: String| PollError::Mistake(Error::input(format!("pod {}: {cause}", name_of(pod))));
    match (wanted.or(default), &names[..]) {
        (Some(wanted), _) => {
            let found = names.iter().find(|name| **name == wanted).copied();
            found.ok_or_else(|| mistake(UnknownName::new("container", wanted, &names).to_string()))
        }
        (None, [only]) => Ok(only),
        (None, _) => Err(mistake(format!("add `container`, with one of: {}", names.join(", ")))),
    }
}

pub fn name_of(pod: &Value) -> &str {
    text(&pod["metadata"]["name"])
}

/// The statuses of the pod's running containers, or of the one named `container`.
fn running<'a>(pod: &'a Value, container: Option<&str>) -> impl Iterator<Item = &'a Value> {
    let is_chosen = move |status: &&Value| container.is_none_or(|name| status["name"] == name);
    crate::observe::pods::container_statuses(pod)
        .filter(|status| status["state"]["running"].is_object())
        .filter(is_chosen)
}

/// The IDs of those containers. They change with each restart.
pub fn running_ids<'a>(pod: &'a Value, container: Option<&str>) -> Vec<&'a str> {
    running(pod, container).map(|status| text(&status["containerID"]).trim_start_matches("containerd://")).collect()
}

/// When the first of those containers started.
pub fn running_since(pod: &Value, container: Option<&str>) -> Option<jiff::Timestamp> {
    running(pod, container).filter_map(|status| text(&status["state"]["running"]["startedAt"]).parse().ok()).min()
}

/// Awaits a bounded number of `polls` at a time, and returns their results in order.
pub async fn in_parallel<F: Future>(polls: Vec<F>) -> Vec<F::Output> {
    futures::stream::iter(polls).buffered(PARALLEL_PODS).collect().await
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU16;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_port_of_a_service_leads_to_the_port_of_its_pods() {
        let service = json!({"ports": [{"name": "web", "port": 80, "targetPort": "http"}]});
        let pod = json!({"spec": {"containers": [{"ports": [{"name": "http", "containerPort": 8080}]}]}});
        for port in [Port::Name("web".into()), Port::Number(NonZeroU16::new(80).unwrap())] {
            assert_eq!(port_number(&pod, &target_port(&service, &port).unwrap()), Ok(8080));
        }
        assert!(target_port(&service, &Port::Name("http".into())).is_err());
        assert!(port_number(&pod, "htp").unwrap_err().contains("did you mean `http`"));
    }

    #[test]
    fn one_of_several_containers_has_to_be_named() {
        let mut pod = json!({"spec": {"containers": [{"name": "proxy"}, {"name": "manager"}]}});
        assert!(container_name(&pod, None).unwrap_err().message().contains("proxy, manager"));
        assert!(container_name(&pod, Some("manger")).unwrap_err().message().contains("did you mean"));
        pod["metadata"] = json!({"annotations": {"kubectl.kubernetes.io/default-container": "manager"}});
        assert_eq!(container_name(&pod, None).unwrap(), "manager");
    }
}
