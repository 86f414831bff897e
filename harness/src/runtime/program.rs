//! A program on the host, in a process group of its own.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::Environment;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::spec::Span;

const OUTPUT_SHOWN: u64 = 8 << 10;
const MAX_OUTPUT: u64 = 256 << 20;
/// How a shell, `env` and `timeout` end if a program is not executable, or is not found.
const NOT_RUNNABLE: [i32; 2] = [126, 127];
const POLL: Duration = Duration::from_millis(50);
/// A child that only passes output on, or that has just been killed, ends within this long of its parent.
const LINGERING: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
#[error("{}", format!("{program} {problem}\n{printed}").trim_end())]
pub struct ProgramError {
    program: String,
    #[source]
    problem: Problem,
    /// The end of its output.
    pub printed: String,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("ended with {0}")]
    Ended(ExitStatus),
    #[error("did not end within {0}")]
    DeferredValue(Span),
    #[error("printed more than the limit of {} MiB", MAX_OUTPUT >> 20)]
    Flooded,
    #[error("cannot be waited for: {0}")]
    Lost(#[source] std::io::Error),
}

impl From<ProgramError> for Error {
    fn from(error: ProgramError) -> Self {
        let kind = match error.problem {
            Problem::Ended(status) if status.code().is_some_and(|code| NOT_RUNNABLE.contains(&code)) => {
                ErrorKind::Input
            }
            Problem::Ended(_) | Problem::DeferredValue(_) => ErrorKind::Failed,
            Problem::Flooded => ErrorKind::Inconclusive,
            Problem::Lost(_) => ErrorKind::Environment,
        };
        Self::caused_by(kind, error)
    }
}

/// Dropping it ends the program and all that it has started.
pub struct HostProgram {
    name: String,
    child: Child,
    group: Group,
    /// After `group`, whose end it waits for. `None` once it has been handed over.
    lease: Option<Lease>,
    /// A file and not a pipe, which a child left in the background would hold open.
    output: File,
    _discovery_cache: TempDir,
}

struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

/// Ends a program's process group when it is dropped, and also if this process is killed.
pub struct Lease(std::process::Child);

impl Lease {
    /// A shell that waits on a pipe from us, as the reaper does. It is in the group that it will end, which keeps the
    /// group's id from being given to another meanwhile.
    fn on(group: &Group) -> std::io::Result<Self> {
        let mut command = std::process::Command::new("/bin/sh");
        command.args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0", "hubspoke-lease"]);
        command.process_group(group.0.as_raw_nonzero().get());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.0.wait();
    }
}

impl HostProgram {
    /// In `dir`, with `KUBECONFIG` set for `cluster`.
    pub fn start(env: &Environment, mut command: Command, cluster: Option<&str>, dir: &Path) -> Result<Self> {
        let name = command.as_std().get_program().display().to_string();
        let kubeconfig = match cluster {
            Some(cluster) => &env.cluster(cluster)?.kubeconfig,
            // It must still not fall back on the user's own.
            None => Path::new("/dev/null"),
        };
        forget_other_clusters(&mut command);
        command.env("KUBECONFIG", kubeconfig).env("HUBSPOKE_RUN", env.id());
        for cluster in env.clusters() {
            command.env(format!("KUBECONFIG_{}", cluster.name.to_uppercase().replace('-', "_")), &cluster.kubeconfig);
        }
        // Discovery is cached by address, and a rebuilt cluster has its old one.
        let cache = tempfile::tempdir_in(&env.sandbox.dir).environment("cannot make a command's cache")?;
        command.env("KUBECACHEDIR", cache.path());

        let cannot = "cannot keep a command's output";
        let output = tempfile::tempfile_in(&env.sandbox.dir).environment(cannot)?;
        command.stdout(output.try_clone().environment(cannot)?).stderr(output.try_clone().environment(cannot)?);
        let child = command
            .stdin(Stdio::null())
            .current_dir(dir)
            .process_group(0)
            .spawn()
            .input(format!("cannot run {name}"))?;
        let Some(leader) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) else {
            return Err(Error::environment(format!("{name} was started, and has no process id")));
        };
        let group = Group(leader);
        let lease = Some(Lease::on(&group).environment(format!("cannot watch over {name}"))?);
        Ok(Self { name, child, group, lease, output, _discovery_cache: cache })
    }

    /// Waits for it to end. Returns the end of what it printed.
    pub async fn finish(&mut self, limit: Span) -> Result<String, ProgramError> {
        match timeout(limit.0, self.wait()).await.unwrap_or(Err(Problem::DeferredValue(limit))) {
            Ok(()) => Ok(self.printed()),
            Err(problem) => Err(self.error(problem)),
        }
    }

    /// Returns only with an error. After a good end, what it has started lives on.
    pub(super) async fn live(&mut self) -> Result<(), ProgramError> {
        self.wait().await.map_err(|problem| self.error(problem))?;
        flood(&self.output).await;
        Err(self.error(Problem::Flooded))
    }

    async fn wait(&mut self) -> Result<(), Problem> {
        let status = tokio::select! {
            status = self.child.wait() => status.map_err(Problem::Lost)?,
            () = flood(&self.output) => return Err(Problem::Flooded),
        };
        if status.success() { Ok(()) } else { Err(Problem::Ended(status)) }
    }

    pub(super) fn take_lease(&mut self) -> Option<Lease> {
        self.lease.take()
    }

    /// After it has ended: the names of the processes that still run in its group.
    pub async fn processes_left(&self) -> Vec<String> {
        let deadline = Instant::now() + LINGERING;
        while test_kill_process_group(self.group.0).is_ok() {
            let left = running_in(self.group.0, self.lease.as_ref().map(|lease| lease.0.id()));
            if left.is_empty() || Instant::now() >= deadline {
                return left;
            }
            sleep(POLL).await;
        }
        Vec::new()
    }

    fn error(&self, problem: Problem) -> ProgramError {
        ProgramError { program: self.name.clone(), problem, printed: self.printed() }
    }

    fn printed(&self) -> String {
        let skipped = size(&self.output).saturating_sub(OUTPUT_SHOWN);
        let mut tail = vec![0; OUTPUT_SHOWN as usize];
        // At a position, because the file's own is shared with whatever still writes to it.
        let length = self.output.read_at(&mut tail, skipped).unwrap_or(0);
        let text = String::from_utf8_lossy(&tail[..length]);
        // A line that was cut may hold the second half of a secret.
        let whole_lines: Vec<&str> = text.lines().skip(if skipped > 0 { 1 } else { 0 }).collect();
        whole_lines.join("\n")
    }
}

/// Helm lets `HELM_KUBECONTEXT`, `HELM_KUBEAPISERVER` and their kin overrule the kubeconfig. A step's own `env` stays.
fn forget_other_clusters(command: &mut Command) {
    for (name, _) in std::env::vars_os() {
        let is_own = command.as_std().get_envs().any(|(own, _)| own == name);
        if name.to_string_lossy().starts_with("HELM_KUBE") && !is_own {
            command.env_remove(name);
        }
    }
}

fn size(file: &File) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}

/// Returns once `output` has passed its limit.
async fn flood(output: &File) {
    while size(output) <= MAX_OUTPUT {
        sleep(POLL).await;
    }
}

/// Zombies do not count: in a container without an init process, they stay for ever.
fn running_in(group: Pid, except: Option<u32>) -> Vec<String> {
    let name_if_running = |stat: String| {
        // PID (NAME) STATE PARENT GROUP ...
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let [state, _, its_group, ..] = rest.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        (state != "Z" && its_group.parse() == Ok(group.as_raw_nonzero())).then(|| name.to_owned())
    };
    let mut names = Vec::new();
    for process in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        if process.file_name().to_string_lossy().parse().ok() != except {
            names.extend(std::fs::read_to_string(process.path().join("stat")).ok().and_then(name_if_running));
        }
    }
    names.sort();
    names.dedup();
    names
}
