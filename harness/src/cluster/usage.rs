//! Reads the memory and CPU time of a node's containers from their cgroups. The kubelet's own figures can be 15 s old.

use std::collections::HashMap;

use super::{Cluster, Node};
use crate::docker::RepeatedScript;
use crate::error::{Context, Result};

const SCRIPT: &str = include_str!("scripts/usage.sh");

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ContainerUsage {
    /// The working set, as `kubectl top` shows it: all memory except inactive file pages.
    pub memory_bytes: i64,
    /// Since the container started.
    pub cpu_seconds: f64,
    /// The node's time, in seconds.
    pub read_at: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerName {
    pub namespace: String,
    pub pod: String,
    pub container: String,
}

/// What runs in one node, or in all nodes of a cluster.
#[derive(Debug, Default, PartialEq)]
pub struct NodeUsage {
    /// By containerd ID.
    pub containers: HashMap<String, ContainerUsage>,
    /// By containerd ID. A pod's sandbox has no name.
    pub names: HashMap<String, ContainerName>,
    /// The systemd units of an API-only cluster, by the component's name.
    pub components: HashMap<String, ContainerUsage>,
    pub etcd_bytes: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Cgroup<'a> {
    Container(&'a str),
    Component(&'a str),
}

impl Node {
    pub async fn usage(&self) -> Result<NodeUsage> {
        parse(&self.container.shell(SCRIPT, &[]).await?)
    }
}

/// Samples a cluster's usage, and keeps one exec open in each node between the samples.
#[derive(Default)]
pub struct UsageReader {
    /// By the name of the node's container.
    scripts: HashMap<String, RepeatedScript>,
}

impl UsageReader {
    /// The usage in all running nodes.
    pub async fn read(&mut self, cluster: &Cluster) -> Result<NodeUsage> {
        let mut all = NodeUsage::default();
        for node in cluster.running_nodes() {
            let script = self.scripts.entry(node.container.name.clone());
            let printed = script.or_insert_with(|| RepeatedScript::new(node.container.clone(), SCRIPT)).run().await?;
            let NodeUsage { containers, names, components, etcd_bytes } = parse(&printed)?;
            all.containers.extend(containers);
            all.names.extend(names);
            all.components.extend(components);
            all.etcd_bytes = all.etcd_bytes.or(etcd_bytes);
        }
        Ok(all)
    }
}

fn parse(printed: &str) -> Result<NodeUsage> {
    let mut lines = printed.lines();
    let nanoseconds: f64 = lines.next().unwrap_or_default().parse().environment("cannot read the node's time")?;
    let etcd_bytes = lines.next().and_then(|line| line.split_whitespace().next()?.parse().ok());
    let names = lines.clone().filter_map(parse_log_link).collect();
    let mut figures: HashMap<Cgroup, HashMap<&str, i64>> = HashMap::new();
    for (cgroup, name, value) in lines.filter_map(parse_line) {
        figures.entry(cgroup).or_default().insert(name, value);
    }
    let mut node = NodeUsage { names, etcd_bytes, ..NodeUsage::default() };
    for (cgroup, figures) in figures {
        let Some(usage) = usage_of(&figures, nanoseconds / 1e9) else { continue };
        match cgroup {
            Cgroup::Container(id) => node.containers.insert(id.into(), usage),
            Cgroup::Component(name) => node.components.insert(name.into(), usage),
        };
    }
    Ok(node)
}

/// The link is named `POD_NAMESPACE_CONTAINER-ID.log`.
fn parse_log_link(line: &str) -> Option<(String, ContainerName)> {
    let (names, id) = line.strip_prefix("/var/log/containers/")?.strip_suffix(".log")?.rsplit_once('-')?;
    let [pod, namespace, container] = Vec::from_iter(names.split('_').map(String::from)).try_into().ok()?;
    Some((id.into(), ContainerName { namespace, pod, container }))
}

fn usage_of(figures: &HashMap<&str, i64>, read_at: f64) -> Option<ContainerUsage> {
    let either = |one: &str, other: &str| figures.get(one).or(figures.get(other)).copied();
    let memory = either("memory.current", "memory.usage_in_bytes")?;
    let inactive = either("total_inactive_file", "inactive_file")?;
    let cpu = figures.get("cpuacct.usage").copied().or(figures.get("usage_usec").map(|micros| micros * 1000))?;
    Some(ContainerUsage { memory_bytes: (memory - inactive).max(0), cpu_seconds: cpu as f64 / 1e9, read_at })
}

/// The cgroup, the figure's name and its value. A file with a single figure gives it its name.
fn parse_line(line: &str) -> Option<(Cgroup<'_>, &str, i64)> {
    let named = |prefix: &str, suffix: &str| line.rsplit_once(prefix)?.1.split_once(suffix);
    let (cgroup, rest) = match named("containerd-", ".scope/") {
        Some((id, rest)) => (Cgroup::Container(id), rest),
        None => named("hubspoke-component@", ".service/").map(|(name, rest)| (Cgroup::Component(name), rest))?,
    };
    let (file, content) = rest.split_once(':')?;
    let (name, value) = content.split_once(' ').unwrap_or((file, content));
    // A cgroup inside the container's is already part of its figures.
    (!file.contains('/')).then_some((cgroup, name, value.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_cgroup_versions_give_the_working_set() {
        let printed = "5000000000
4096\t/var/lib/etcd/member/snap/db
/var/log/containers/web-0_shop_side-car-new.log
./s/hubspoke-component@etcd.service/memory.current:700
./s/hubspoke-component@etcd.service/memory.stat:inactive_file 0
./s/hubspoke-component@etcd.service/cpu.stat:usage_usec 1500000
memory/p/cri-containerd-old.scope/memory.usage_in_bytes:900
memory/p/cri-containerd-old.scope/memory.stat:inactive_file 1
memory/p/cri-containerd-old.scope/memory.stat:total_inactive_file 200
cpuacct/p/cri-containerd-old.scope/cpuacct.usage:1500000000
./p/cri-containerd-new.scope/memory.current:900
./p/cri-containerd-new.scope/memory.stat:inactive_file 200
./p/cri-containerd-new.scope/inner/memory.stat:inactive_file 3
./p/cri-containerd-new.scope/cpu.stat:usage_usec 1500000
./p/cri-containerd-exited.scope/memory.current:900";
        let expected = ContainerUsage { memory_bytes: 700, cpu_seconds: 1.5, read_at: 5.0 };
        let containers = [("old".into(), expected), ("new".into(), expected)].into();
        let components = [("etcd".into(), expected)].into();
        let name = ContainerName { namespace: "shop".into(), pod: "web-0".into(), container: "side-car".into() };
        let names = [("new".into(), name)].into();
        assert_eq!(parse(printed).unwrap(), NodeUsage { containers, names, components, etcd_bytes: Some(4096) });
    }
}
