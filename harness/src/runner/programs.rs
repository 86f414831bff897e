//! The verbs that run a program on the host.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;

use super::World;
use super::writes::SETTLE;
use crate::error::{Context, Error, Result};
use crate::host;
use crate::spec::{Helm, RunCommand, Span};

const OUTPUT_SHOWN: u64 = 8 << 10;
const MAX_OUTPUT: u64 = 256 << 20;
const HELM_TIMEOUT: Span = Span(Duration::from_secs(300));

pub async fn run(world: &World, run: &RunCommand, dir: &Path) -> Result<String> {
    let mut words = run.command.iter().map(|word| word.0.as_str());
    let program = words.next().unwrap_or_default();
    let beside = std::path::absolute(dir.join(program)).ok().filter(|_| program.contains('/'));
    let mut command = Command::new(beside.unwrap_or_else(|| program.into()));
    command.args(words).envs(run.env.iter().map(|(name, value)| (name, &value.0)));
    execute(world, command, run.cluster.as_deref(), dir, run.timeout).await
}

pub async fn helm(world: &World, helm: &Helm, dir: &Path) -> Result<()> {
    let values = world.sandbox.dir.join("helm-values.json");
    host::write_private(&values, serde_json::Value::from(helm.values.clone()).to_string().as_bytes())?;
    let deadline = Instant::now() + SETTLE;
    loop {
        match upgrade(world, helm, &values, dir).await {
            // Helm has made the chart's definitions and nothing else, and discovery does not list them yet.
            Err(error)
                if error.to_string().contains("ensure CRDs are installed first") && Instant::now() < deadline => {}
            other => return other,
        }
    }
}

async fn upgrade(world: &World, helm: &Helm, values: &Path, dir: &Path) -> Result<()> {
    let mut command = Command::new("helm");
    command
        .args(["upgrade", "--install", "--create-namespace", "--namespace", &helm.namespace, "--values"])
        .arg(values);
    command.args(helm.repo.iter().flat_map(|repo| ["--repo", repo]));
    command.args(helm.version.iter().flat_map(|version| ["--version", &version.0]));
    // Helm 4 applies on the server and stops at a field that a scenario has patched since.
    if helm_major().await >= 4 {
        command.arg("--server-side=false");
    }
    command.args(["--", &helm.release, &helm.chart]);
    execute(world, command, Some(&helm.cluster), dir, HELM_TIMEOUT).await.map(drop)
}

async fn helm_major() -> u32 {
    let printed = Command::new("helm")
        .args(["version", "--short"])
        .output()
        .await
        .map(|output| output.stdout)
        .unwrap_or_default();
    String::from_utf8_lossy(&printed)
        .trim_start_matches('v')
        .split('.')
        .next()
        .and_then(|major| major.parse().ok())
        .unwrap_or(3)
}

/// Ends a command's whole process group when the step is cut short.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// Returns the end of what it printed.
async fn execute(
    world: &World,
    mut command: Command,
    cluster: Option<&str>,
    dir: &Path,
    limit: Span,
) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    // Without a cluster, the command must still not fall back on the user's own.
    let kubeconfig = cluster.map(|name| world.cluster(name).map(|cluster| cluster.kubeconfig.clone())).transpose()?;
    command.env("KUBECONFIG", kubeconfig.unwrap_or_else(|| "/dev/null".into())).env("HUBSPOKE_RUN", &world.sandbox.id);
    // Discovery is cached by address, and a rebuilt cluster has its old one.
    let cache = tempfile::tempdir_in(&world.sandbox.dir).environment("cannot make a command's cache")?;
    command.env("KUBECACHEDIR", cache.path());
    for cluster in world.clusters() {
        command.env(format!("KUBECONFIG_{}", cluster.name.to_uppercase().replace('-', "_")), &cluster.kubeconfig);
    }
    // A file and not a pipe, which a child left in the background would hold open.
    let cannot = "cannot keep a command's output";
    let mut output = tempfile::tempfile_in(&world.sandbox.dir).environment(cannot)?;
    command.stdout(output.try_clone().environment(cannot)?).stderr(output.try_clone().environment(cannot)?);
    let mut child = command
        .stdin(Stdio::null())
        .current_dir(dir)
        .process_group(0)
        .spawn()
        .failed(format!("cannot run {program}"))?;
    let _group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let size = |file: &std::fs::File| file.metadata().map_or(0, |metadata| metadata.len());
    let flooded = async {
        while size(&output) <= MAX_OUTPUT {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let problem = tokio::select! {
        status = child.wait() => Some(status.failed(&program)?).filter(|status| !status.success()).map(|status| format!("ended with {status}")),
        () = tokio::time::sleep(limit.0) => Some(format!("did not end within {limit}")),
        () = flooded => Some(format!("printed more than the limit of {} MiB", MAX_OUTPUT >> 20)),
    };
    let (skipped, mut tail) = (size(&output).saturating_sub(OUTPUT_SHOWN), Vec::new());
    output
        .seek(SeekFrom::Start(skipped))
        .and_then(|_| output.take(OUTPUT_SHOWN).read_to_end(&mut tail))
        .environment(cannot)?;
    // A line that was cut may hold the second half of a secret.
    let tail = String::from_utf8_lossy(&tail).lines().skip(usize::from(skipped > 0)).collect::<Vec<_>>().join("\n");
    problem.map_or(Ok(tail.clone()), |problem| {
        Err(Error::Failed(format!("{program} {problem}\n{tail}").trim_end().into()))
    })
}
