//! Turns the samples of a measurement into the CPU time and memory of each container.

use std::collections::{BTreeSet, HashMap};

use super::containers::KnownContainer;
use super::sampler::{Sample, Samples};
use crate::cluster::{ContainerUsage, NodeUsage};
use crate::events::{ContainerResources, MissingFigure, Resources, to_millis};

/// The last sample can follow the one before it at once, and so short a period says nothing about a peak.
const MIN_SECONDS_FOR_A_RATE: f64 = 0.5;
const STOPPED: &str = "it stopped or restarted during the measurement";

/// The usage of a container's running instances by their IDs, in each sample. It is `None` if the sample failed.
type Instances<'a> = Vec<Option<HashMap<&'a str, ContainerUsage>>>;

/// Adds whatever could not be read to `missing`.
pub fn summarize(taken: &Samples, missing: &mut Vec<MissingFigure>) -> Option<Resources> {
    let samples = &taken.samples;
    let errors = Vec::from_iter(samples.iter().filter_map(|sample| sample.usage.as_ref().err()));
    // Without the first sample, a container's CPU time would include all that it used before the measurement.
    if let Err(cause) = &samples.first()?.usage {
        missing.push(MissingFigure::new("resources", cause));
        return None;
    }
    if let Some(cause) = errors.first() {
        missing.push(MissingFigure::new(format!("{} of {} samples of resources", errors.len(), samples.len()), cause));
    }
    missing.extend(taken.index_error.iter().map(|cause| MissingFigure::new("restarts and OOM kills", cause)));
    let mut containers = components(samples);
    if !containers.is_empty() {
        missing.push(MissingFigure::new("restarts and OOM kills", "an API-only cluster has no kubelet to report them"));
    }
    for (name, known) in taken.index.containers.iter().filter(|(_, known)| !known.ids.is_empty()) {
        containers.push(container(name, known, taken));
    }
    if !containers.iter().any(|container| container.control_plane) {
        missing.push(MissingFigure::new("the control plane's resources", "no cgroup of its processes could be read"));
    }
    for unread in containers.iter().filter(|container| container.peak_memory_bytes.is_none()) {
        missing.push(MissingFigure::new(format!("the resources of {}", unread.name), "it ran only between samples"));
    }
    let etcd_bytes = Vec::from_iter(samples.iter().map(|sample| sample.usage.as_ref().ok()?.etcd_bytes));
    if etcd_bytes.iter().all(Option::is_none) {
        missing.push(MissingFigure::new("etcd's size", "the control plane's node has no etcd database"));
    }
    Some(Resources {
        seconds: samples.iter().map(|sample| to_millis(sample.seconds)).collect(),
        subjects: samples.iter().map(|sample| sample.subjects).collect(),
        etcd_bytes,
        containers,
    })
}

fn container(name: &str, known: &KnownContainer, taken: &Samples) -> ContainerResources {
    let running = |usage: &NodeUsage| {
        known.ids.iter().filter_map(|id| Some((id.as_str(), *usage.containers.get(id)?))).collect::<HashMap<_, _>>()
    };
    let instances: Instances = taken.samples.iter().map(|sample| sample.usage.as_ref().ok().map(running)).collect();
    let mut container = series(name, &instances, &taken.samples);
    container.control_plane = known.is_control_plane;
    if taken.index_error.is_some() {
        container.incomplete.get_or_insert("the pods could not be listed".into());
        return container;
    }
    (container.restarts, container.oom_kills) = (Some(known.restarts()), Some(known.oom_kills()));
    let running_at_the_end = instances.last().into_iter().flatten().map(HashMap::len).sum::<usize>();
    if running_at_the_end < known.ids.len() {
        container.incomplete.get_or_insert(STOPPED.into());
    }
    container
}

/// The processes of an API-only cluster, which are systemd units.
fn components(samples: &[Sample]) -> Vec<ContainerResources> {
    let usages = || samples.iter().map(|sample| sample.usage.as_ref().ok());
    let names: BTreeSet<&str> =
        usages().flatten().flat_map(|usage| usage.components.keys()).map(String::as_str).collect();
    let component = |name| {
        let running = |usage: &NodeUsage| HashMap::from_iter(usage.components.get(name).map(|usage| (name, *usage)));
        let instances: Instances = usages().map(|usage| usage.map(running)).collect();
        ContainerResources { control_plane: true, ..series(name, &instances, samples) }
    };
    names.into_iter().map(component).collect()
}

fn series(name: &str, instances: &Instances, samples: &[Sample]) -> ContainerResources {
    let mut container = ContainerResources { name: name.into(), ..Default::default() };
    let (mut counters, mut total_cpu) = (HashMap::new(), 0.0);
    for (index, running) in instances.iter().enumerate() {
        if running.is_none() {
            container.incomplete.get_or_insert("a sample could not be read".into());
        }
        for (id, usage) in running.iter().flatten() {
            total_cpu += match counters.insert(*id, usage.cpu_seconds) {
                Some(before) if before <= usage.cpu_seconds => usage.cpu_seconds - before,
                // A systemd unit keeps its name when it restarts, and its counter starts again.
                Some(_) => {
                    container.incomplete.get_or_insert(STOPPED.into());
                    usage.cpu_seconds
                }
                None if index == 0 => 0.0,
                None => usage.cpu_seconds,
            };
        }
        let running = running.as_ref().filter(|running| !running.is_empty());
        container.cpu_seconds.push(running.map(|_| to_millis(total_cpu)));
        container.memory_bytes.push(running.map(|running| running.values().map(|one| one.memory_bytes as u64).sum()));
    }
    container.peak_memory_bytes = container.memory_bytes.iter().copied().flatten().max();
    container.total_cpu_seconds = container.cpu_seconds.iter().copied().flatten().next_back();
    let rate = |(cpu, samples): (&[Option<f64>], &[Sample])| {
        let seconds = samples[1].seconds - samples[0].seconds;
        Some(to_millis((cpu[1]? - cpu[0]?) / seconds)).filter(|_| seconds >= MIN_SECONDS_FOR_A_RATE)
    };
    container.peak_cpu_cores =
        container.cpu_seconds.windows(2).zip(samples.windows(2)).filter_map(rate).reduce(f64::max);
    container
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::containers::ContainerIndex;
    use super::*;
    use crate::error::Error;

    /// Each instance is an ID, its memory and its CPU time.
    fn sample(seconds: f64, instances: &[(&str, i64, f64)]) -> Sample {
        let usage = |&(id, memory_bytes, cpu_seconds): &(&str, i64, f64)| {
            (id.to_owned(), ContainerUsage { memory_bytes, cpu_seconds, read_at: seconds })
        };
        let usage =
            NodeUsage { containers: instances.iter().map(usage).collect(), etcd_bytes: Some(1), ..Default::default() };
        Sample { seconds, subjects: 0, usage: Ok(usage) }
    }

    fn failed(seconds: f64) -> Sample {
        Sample { seconds, subjects: 0, usage: Err(Error::environment("no Docker")) }
    }

    fn pod(uid: &str, id: &str, restarts: u64, oom_killed_id: Option<&str>) -> Value {
        let last = oom_killed_id
            .map(|id| json!({"terminated": {"reason": "OOMKilled", "containerID": format!("containerd://{id}")}}));
        let status = json!({
            "name": "app", "containerID": format!("containerd://{id}"), "restartCount": restarts,
            "state": {"running": {}}, "lastState": last,
        });
        let owner = json!({"controller": true, "kind": "StatefulSet", "name": "web"});
        json!({"metadata": {"uid": uid, "namespace": "shop", "ownerReferences": [owner]}, "status": {"containerStatuses": [status]}})
    }

    fn summary(samples: Vec<Sample>, lists: &[&[Value]]) -> (Option<ContainerResources>, Vec<MissingFigure>) {
        let (mut index, mut missing) = (ContainerIndex::default(), Vec::new());
        lists.iter().for_each(|pods| index.add(pods));
        let resources = summarize(&Samples { samples, index, index_error: None }, &mut missing);
        missing.retain(|missing| missing.figure != "the control plane's resources");
        (resources.and_then(|mut resources| resources.containers.pop()), missing)
    }

    #[test]
    fn replicas_are_added_up_and_earlier_cpu_time_and_restarts_are_left_out() {
        let samples = vec![
            sample(0.0, &[("a", 10, 100.0)]),
            sample(2.0, &[("a", 30, 101.0), ("b", 5, 0.5), ("sandbox", 1, 9.0)]),
        ];
        let first = pod("1", "a", 3, Some("old"));
        let (web, missing) =
            summary(samples, &[std::slice::from_ref(&first), &[first.clone(), pod("2", "b", 0, None)]]);
        let web = web.unwrap();
        assert_eq!(
            (web.name.as_str(), &web.memory_bytes[..]),
            ("StatefulSet shop/web: app", &[Some(10), Some(35)][..])
        );
        assert_eq!((web.total_cpu_seconds, web.peak_cpu_cores), (Some(1.5), Some(0.75)));
        assert_eq!((web.restarts, web.oom_kills, web.incomplete, missing), (Some(0), Some(0), None, vec![]));
    }

    #[test]
    fn a_restart_keeps_the_cpu_time_so_far() {
        let samples = vec![
            sample(0.0, &[("a", 10, 5.0)]),
            sample(1.0, &[("a", 90, 6.0)]),
            sample(2.0, &[]),
            sample(3.0, &[("b", 8, 0.5)]),
        ];
        let after = [pod("1", "b", 1, Some("a"))];
        let web = summary(samples, &[&[pod("1", "a", 0, None)], &after, &after]).0.unwrap();
        assert_eq!(web.cpu_seconds, [Some(0.0), Some(1.0), None, Some(1.5)]);
        assert_eq!((web.peak_memory_bytes, web.restarts, web.oom_kills), (Some(90), Some(1), Some(1)));
        assert_eq!(web.incomplete.as_deref(), Some(STOPPED));
    }

    #[test]
    fn what_was_not_read_is_missing_and_not_zero() {
        let pods: &[&[Value]] = &[&[pod("1", "a", 0, None)]];
        let (web, missing) =
            summary(vec![sample(0.0, &[("a", 1, 1.0)]), failed(1.0), sample(2.0, &[("a", 1, 2.0)])], pods);
        assert_eq!(web.as_ref().unwrap().memory_bytes, [Some(1), None, Some(1)]);
        assert!(web.unwrap().incomplete.is_some());
        assert_eq!(missing, [MissingFigure::new("1 of 3 samples of resources", "no Docker")]);

        let (web, missing) = summary(vec![failed(0.0), sample(1.0, &[("a", 1, 2.0)])], pods);
        assert!(web.is_none() && missing == [MissingFigure::new("resources", "no Docker")]);

        let (web, missing) = summary(vec![sample(0.0, &[]), sample(1.0, &[])], pods);
        assert_eq!(web.map(|web| (web.peak_memory_bytes, web.total_cpu_seconds)), Some((None, None)));
        assert_eq!(missing[0].cause, "it ran only between samples");
    }
}
