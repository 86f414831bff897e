//! Runs a program on the host in its own process group, so that none of its child processes outlives the run.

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

const OUTPUT_TAIL_BYTES: u64 = 8 << 10;
const MAX_OUTPUT_BYTES: u64 = 256 << 20;
const MAX_SAVED_BYTES: u64 = 4 << 20;
/// The exit codes of a shell, `env` and `timeout` for a program that is not executable or not found.
const NOT_RUNNABLE: [i32; 2] = [126, 127];
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A child process that only forwards output, or that has just been killed, exits within this time of its parent.
const EXIT_GRACE_PERIOD: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
#[error("{}", format!("{program} {failure}\n{printed}").trim_end())]
pub struct ProgramError {
    program: String,
    #[source]
    failure: ProgramFailure,
    /// The last lines of the program's output.
    pub printed: String,
}

#[derive(Debug, thiserror::Error)]
enum ProgramFailure {
    #[error("ended with {0}")]
    Exited(ExitStatus),
    #[error("did not end within {0}")]
    TimedOut(Span),
    #[error("printed more than the limit of {} MiB", MAX_OUTPUT_BYTES >> 20)]
    TooMuchOutput,
    #[error("cannot be waited for: {0}")]
    WaitFailed(#[source] std::io::Error),
}

impl From<ProgramError> for Error {
    fn from(error: ProgramError) -> Self {
        let kind = match error.failure {
            ProgramFailure::Exited(status) if status.code().is_some_and(|code| NOT_RUNNABLE.contains(&code)) => {
                ErrorKind::Input
            }
            ProgramFailure::Exited(_) | ProgramFailure::TimedOut(_) => ErrorKind::Failed,
            ProgramFailure::TooMuchOutput => ErrorKind::Inconclusive,
            ProgramFailure::WaitFailed(_) => ErrorKind::Environment,
        };
        Self::caused_by(kind, error)
    }
}

/// A running program. Dropping it kills the program and all its child processes.
pub struct HostProgram {
    name: String,
    child: Child,
    group: ProcessGroup,
    /// Declared after `group`, because dropping it waits until the group is killed. `None` once it has been taken.
    watchdog: Option<Watchdog>,
    /// A file and not a pipe, because a child process in the background would hold a pipe open.
    output: File,
    /// Set if the standard output is kept apart. `output` then has only the standard error.
    saved_output: Option<File>,
    _discovery_cache: TempDir,
}

struct ProcessGroup(Pid);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

/// Kills a program's process group when it is dropped, and also if this process is killed.
pub struct Watchdog(std::process::Child);

impl Watchdog {
    /// Starts a shell that kills the group once our pipe to it closes, as the reaper does. The shell is a member of
    /// that group, so the group's ID cannot be reused meanwhile.
    fn spawn(group: &ProcessGroup) -> std::io::Result<Self> {
        let mut command = std::process::Command::new("/bin/sh");
        command.args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0", "hubspoke-lease"]);
        command.process_group(group.0.as_raw_nonzero().get());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // `wait` first closes the shell's stdin, which makes it kill the group.
        let _ = self.0.wait();
    }
}

impl HostProgram {
    /// Starts `command` in `dir`, with `KUBECONFIG` set for `cluster`.
    pub fn start(env: &Environment, command: Command, cluster: Option<&str>, dir: &Path) -> Result<Self> {
        Self::spawn(env, command, cluster, dir, None)
    }

    /// Like [`Self::start`], but keeps the [standard output](Self::standard_output) out of the messages.
    pub fn start_saving(env: &Environment, command: Command, cluster: Option<&str>, dir: &Path) -> Result<Self> {
        let file =
            tempfile::tempfile_in(&env.sandbox.dir).environment("cannot create a file for a command's output")?;
        Self::spawn(env, command, cluster, dir, Some(file))
    }

    fn spawn(
        env: &Environment,
        mut command: Command,
        cluster: Option<&str>,
        dir: &Path,
        saved_output: Option<File>,
    ) -> Result<Self> {
        let name = command.as_std().get_program().display().to_string();
        let kubeconfig = match cluster {
            Some(cluster) => &env.cluster(cluster)?.kubeconfig,
            // A command without a cluster must not fall back on the user's own kubeconfig.
            None => Path::new("/dev/null"),
        };
        remove_helm_cluster_overrides(&mut command);
        command.env("KUBECONFIG", kubeconfig).env("HUBSPOKE_RUN", env.id());
        for cluster in env.clusters() {
            command.env(crate::cluster::kubeconfig_variable(&cluster.name), &cluster.kubeconfig);
        }
        // kubectl caches discovery by server address, and a recreated cluster has the same address as before.
        let cache = tempfile::tempdir_in(&env.sandbox.dir).environment("cannot create a command's cache directory")?;
        command.env("KUBECACHEDIR", cache.path());

        let context = "cannot create a file for a command's output";
        let output = tempfile::tempfile_in(&env.sandbox.dir).environment(context)?;
        let stdout = saved_output.as_ref().unwrap_or(&output);
        command.stdout(stdout.try_clone().environment(context)?).stderr(output.try_clone().environment(context)?);
        let child = command
            .stdin(Stdio::null())
            .current_dir(dir)
            .process_group(0)
            .spawn()
            .input(format!("cannot run {name}"))?;
        let Some(leader) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) else {
            return Err(Error::environment(format!("{name} was started, but has no process ID")));
        };
        let group = ProcessGroup(leader);
        let watchdog = Some(Watchdog::spawn(&group).environment(format!("cannot start the watchdog of {name}"))?);
        Ok(Self { name, child, group, watchdog, output, saved_output, _discovery_cache: cache })
    }

    /// Waits for the program to exit, and returns the last lines of its output.
    pub async fn finish(&mut self, limit: Span) -> Result<String, ProgramError> {
        match timeout(limit.0, self.wait()).await.unwrap_or(Err(ProgramFailure::TimedOut(limit))) {
            Ok(()) => Ok(self.output_tail()),
            Err(failure) => Err(self.error(failure)),
        }
    }

    /// All that a program from [`Self::start_saving`] has printed, without the final line breaks.
    pub fn standard_output(&self) -> Result<String> {
        let Some(file) = &self.saved_output else { return Ok(String::new()) };
        if size(file) > MAX_SAVED_BYTES {
            let limit = MAX_SAVED_BYTES >> 20;
            return Err(Error::input(format!("{} printed more than the {limit} MiB that a param can hold", self.name)));
        }
        let mut bytes = vec![0; size(file) as usize];
        file.read_exact_at(&mut bytes, 0).environment("cannot read a command's output")?;
        let text = String::from_utf8(bytes).input(format!("cannot save the output of {}", self.name))?;
        Ok(text.trim_end_matches(['\r', '\n']).into())
    }

    /// Returns only if the program fails or prints too much. After a successful exit, its child processes keep running.
    pub(super) async fn run_in_background(&mut self) -> Result<(), ProgramError> {
        self.wait().await.map_err(|failure| self.error(failure))?;
        output_limit_exceeded(&self.output).await;
        Err(self.error(ProgramFailure::TooMuchOutput))
    }

    async fn wait(&mut self) -> Result<(), ProgramFailure> {
        let status = tokio::select! {
            status = self.child.wait() => status.map_err(ProgramFailure::WaitFailed)?,
            () = output_limit_exceeded(&self.output) => return Err(ProgramFailure::TooMuchOutput),
            () = output_limit_exceeded(self.saved_output.as_ref().unwrap_or(&self.output)) => {
                return Err(ProgramFailure::TooMuchOutput);
            }
        };
        if status.success() { Ok(()) } else { Err(ProgramFailure::Exited(status)) }
    }

    pub(super) fn take_watchdog(&mut self) -> Option<Watchdog> {
        self.watchdog.take()
    }

    /// The names of the processes that are still running in the program's group. Call it after the program has exited.
    pub async fn processes_left(&self) -> Vec<String> {
        let deadline = Instant::now() + EXIT_GRACE_PERIOD;
        while test_kill_process_group(self.group.0).is_ok() {
            let left = running_in(self.group.0, self.watchdog.as_ref().map(|watchdog| watchdog.0.id()));
            if left.is_empty() || Instant::now() >= deadline {
                return left;
            }
            sleep(POLL_INTERVAL).await;
        }
        Vec::new()
    }

    fn error(&self, failure: ProgramFailure) -> ProgramError {
        ProgramError { program: self.name.clone(), failure, printed: self.output_tail() }
    }

    fn output_tail(&self) -> String {
        let skipped = size(&self.output).saturating_sub(OUTPUT_TAIL_BYTES);
        let mut tail = vec![0; OUTPUT_TAIL_BYTES as usize];
        // `read_at` leaves the file offset alone, which is shared with every process that still writes to the file.
        let length = self.output.read_at(&mut tail, skipped).unwrap_or(0);
        let text = String::from_utf8_lossy(&tail[..length]);
        // The first line is dropped if it was cut, because the redactor would not recognize half of a secret.
        let whole_lines: Vec<&str> = text.lines().skip(if skipped > 0 { 1 } else { 0 }).collect();
        whole_lines.join("\n")
    }
}

/// Inherited variables such as `HELM_KUBECONTEXT` and `HELM_KUBEAPISERVER` would point Helm at another cluster.
/// Variables from the step's own `env` are kept.
fn remove_helm_cluster_overrides(command: &mut Command) {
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

/// Returns once `output` is larger than [`MAX_OUTPUT_BYTES`].
async fn output_limit_exceeded(output: &File) {
    while size(output) <= MAX_OUTPUT_BYTES {
        sleep(POLL_INTERVAL).await;
    }
}

/// The names of the processes in `group`. Zombies do not count, because a container without an init process never reaps
/// them.
fn running_in(group: Pid, except: Option<u32>) -> Vec<String> {
    let name_if_running = |stat: String| {
        // PID (NAME) STATE PARENT GROUP ...
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let [state, _, process_group_id, ..] = rest.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        (state != "Z" && process_group_id.parse() == Ok(group.as_raw_nonzero())).then(|| name.to_owned())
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
