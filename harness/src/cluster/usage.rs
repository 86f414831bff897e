//! Reads the memory and CPU time of a node's containers from their cgroups. The kubelet's own figures can be 15 s old.

use std::collections::HashMap;

use super::Node;
use crate::error::{Context, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ContainerUsage {
    /// The working set, as `kubectl top` shows it: all memory except inactive file pages.
    pub memory_bytes: i64,
    /// Since the container started.
    pub cpu_seconds: f64,
    /// The node's time, in seconds.
    pub read_at: f64,
}

impl Node {
    /// The usage of each running container, by its containerd ID.
    pub async fn container_usage(&self) -> Result<HashMap<String, ContainerUsage>> {
        parse(&self.container.shell(include_str!("scripts/usage.sh"), &[]).await?)
    }
}

fn parse(printed: &str) -> Result<HashMap<String, ContainerUsage>> {
    let mut lines = printed.lines();
    let nanoseconds: f64 = lines.next().unwrap_or_default().parse().environment("cannot read the node's time")?;
    let mut figures: HashMap<&str, HashMap<&str, i64>> = HashMap::new();
    for (container, name, value) in lines.filter_map(parse_line) {
        figures.entry(container).or_default().insert(name, value);
    }
    let usage_of = |(container, figures): (&str, HashMap<&str, i64>)| {
        let either = |one: &str, other: &str| figures.get(one).or(figures.get(other)).copied();
        let memory = either("memory.current", "memory.usage_in_bytes")?;
        let inactive = either("total_inactive_file", "inactive_file")?;
        let cpu = figures.get("cpuacct.usage").copied().or(figures.get("usage_usec").map(|micros| micros * 1000))?;
        let (memory_bytes, cpu_seconds) = ((memory - inactive).max(0), cpu as f64 / 1e9);
        Some((container.to_owned(), ContainerUsage { memory_bytes, cpu_seconds, read_at: nanoseconds / 1e9 }))
    };
    Ok(figures.into_iter().filter_map(usage_of).collect())
}

/// The container's ID, the figure's name and its value. A file with a single figure gives it its name.
fn parse_line(line: &str) -> Option<(&str, &str, i64)> {
    let (container, rest) = line.rsplit_once("containerd-")?.1.split_once(".scope/")?;
    let (file, content) = rest.split_once(':')?;
    let (name, value) = content.split_once(' ').unwrap_or((file, content));
    // A cgroup inside the container's is already part of its figures.
    (!file.contains('/')).then_some((container, name, value.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_cgroup_versions_give_the_working_set() {
        let printed = "5000000000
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
        assert_eq!(parse(printed).unwrap(), [("old".into(), expected), ("new".into(), expected)].into());
    }
}
