//! Operates on one container, which is identified by its name: its lifecycle, its files, and commands inside it.

use std::pin::Pin;

use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::{ContainerCreateBody, ContainerInspectResponse, ExecConfig};
use bollard::query_parameters::{
    CreateContainerOptions, DownloadFromContainerOptions, LogsOptions, RemoveContainerOptions, UploadToContainerOptions,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::error::{RequestContext, accept_podman_states, status};
use super::{ByteStream, Engine, EngineError, EngineResult};

pub(super) struct RunningScript {
    id: String,
    pub output: BoxStream<'static, Result<LogOutput, bollard::errors::Error>>,
    pub stdin: Pin<Box<dyn AsyncWrite + Send>>,
}

/// A file to put into a container.
pub struct ContainerFile {
    /// An absolute path.
    pub path: String,
    pub content: String,
}

impl ContainerFile {
    pub fn new(path: impl Into<String>, content: impl Into<String>) -> Self {
        Self { path: path.into(), content: content.into() }
    }
}

/// Why a container is not running.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum DownReason {
    #[error("was removed")]
    Removed,
    #[error("was paused")]
    Paused,
    #[error("ran out of memory")]
    OutOfMemory,
    #[error("exited with status {0}")]
    Exited(i64),
}

#[derive(Clone)]
pub struct Container {
    pub engine: Engine,
    pub name: String,
}

impl Container {
    pub(super) async fn create(&self, body: ContainerCreateBody) -> EngineResult<()> {
        let options = CreateContainerOptions { name: Some(self.name.clone()), ..Default::default() };
        let request = self.engine.create(|api| async move { api.create_container(Some(options), body).await });
        request.await.during(self.cannot("create"))?;
        Ok(())
    }

    pub async fn start(&self) -> EngineResult<()> {
        self.engine.api.start_container(&self.name, None).await.during(self.cannot("start"))
    }

    /// Kills the container, as a power cut would, and returns when it has stopped.
    pub async fn kill(&self) -> EngineResult<()> {
        self.engine.api.kill_container(&self.name, None).await.during(self.cannot("stop"))?;
        // The wait reports the exit status of a killed container as an error.
        self.engine.api.wait_container(&self.name, None).next().await;
        Ok(())
    }

    /// Removes the container and its volumes. It is not an error if the container is already gone.
    pub async fn remove(&self) -> EngineResult<()> {
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        match self.engine.api.remove_container(&self.name, Some(options)).await {
            Err(error) if status(&error) != Some(404) => Err(error).during(self.cannot("remove")),
            _ => Ok(()),
        }
    }

    async fn inspect(&self) -> Result<ContainerInspectResponse, bollard::errors::Error> {
        accept_podman_states(self.engine.api.inspect_container(&self.name, None).await)
    }

    /// Why the container is not running, or `None` if it is running.
    pub async fn down_reason(&self) -> EngineResult<Option<DownReason>> {
        let state = match self.inspect().await {
            Err(error) if status(&error) == Some(404) => return Ok(Some(DownReason::Removed)),
            other => other.during(self.cannot("inspect"))?.state.unwrap_or_default(),
        };
        Ok(if state.paused == Some(true) {
            Some(DownReason::Paused)
        } else if state.running == Some(true) {
            None
        } else if state.oom_killed == Some(true) {
            Some(DownReason::OutOfMemory)
        } else {
            Some(DownReason::Exited(state.exit_code.unwrap_or_default()))
        })
    }

    /// The last lines that the container's init process printed.
    pub async fn console(&self) -> String {
        let options = LogsOptions { stdout: true, stderr: true, tail: "15".into(), ..Default::default() };
        let output = self.engine.api.logs(&self.name, Some(options));
        output.map(|chunk| chunk.map(|chunk| chunk.to_string()).unwrap_or_default()).collect().await
    }

    /// Waits until the init process has printed a line that matches `is_wanted` since the container last started, or
    /// until the process has exited.
    pub async fn wait_for_line(&self, is_wanted: impl Fn(&str) -> bool) -> EngineResult<()> {
        let cannot = || self.cannot("read the console of");
        let state = self.inspect().await.during(cannot())?.state;
        let started = state.and_then(|state| state.started_at?.parse::<jiff::Timestamp>().ok()).unwrap_or_default();
        let since = i32::try_from(started.as_second()).unwrap_or_default();
        let options = LogsOptions { stdout: true, stderr: true, follow: true, since, ..Default::default() };
        let mut output = self.engine.api.logs(&self.name, Some(options));
        let mut printed = String::new();
        while let Some(chunk) = output.next().await {
            printed += &chunk.during(cannot())?.to_string();
            if printed.lines().any(&is_wanted) {
                break;
            }
        }
        Ok(())
    }

    pub async fn upload(&self, files: &[ContainerFile]) -> EngineResult<()> {
        let mut archive = tar::Builder::new(Vec::new());
        for ContainerFile { path, content } in files {
            super::archive::append(&mut archive, path.trim_start_matches('/'), 0o600, content.as_bytes())
                .during(self.cannot("pack files for"))?;
        }
        let archive = archive.into_inner().during(self.cannot("pack files for"))?;
        self.upload_archive(futures::stream::iter([Ok(archive.into())])).await
    }

    pub async fn upload_archive(&self, archive: impl ByteStream) -> EngineResult<()> {
        let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        let upload = self.engine.api.upload_to_container(&self.name, Some(options), bollard::body_try_stream(archive));
        upload.await.during(self.cannot("copy files into"))
    }

    /// Streams `path` as a tar archive. This works on a stopped container too.
    pub fn download(&self, path: &str) -> impl ByteStream + use<> {
        let options = DownloadFromContainerOptions { path: path.into() };
        self.engine.api.download_from_container(&self.name, Some(options)).map_err(std::io::Error::other)
    }

    /// Streams the container's whole file system, without its volumes, as a tar archive.
    pub fn export(&self) -> impl ByteStream + use<> {
        self.engine.api.export_container(&self.name).map_err(std::io::Error::other)
    }

    /// Runs a shell script with `arguments` as `$1`..., and returns its standard output.
    pub async fn shell(&self, script: &str, arguments: &[&str]) -> EngineResult<String> {
        self.shell_with_input(script, arguments, None::<tokio::io::Empty>).await
    }

    pub async fn shell_with_input(
        &self,
        script: &str,
        arguments: &[&str],
        input: Option<impl AsyncRead + Unpin>,
    ) -> EngineResult<String> {
        let RunningScript { id, mut output, mut stdin } = self.start_script(script, arguments, input.is_some()).await?;
        let feed = async {
            if let Some(input) = input {
                // A write error is ignored: if the command stops reading, its exit status says why.
                let _ = tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(1 << 20, input), &mut stdin).await;
                let _ = stdin.shutdown().await;
            }
        };
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let drain = async {
            while let Some(Ok(chunk)) = output.next().await {
                match chunk {
                    LogOutput::StdErr { message } => stderr.extend(message),
                    other => stdout.extend(other.into_bytes()),
                }
            }
        };
        tokio::join!(feed, drain);
        let stdout = String::from_utf8_lossy(&stdout).into_owned();
        match self.exit_code(&id).await? {
            0 => Ok(stdout),
            code => Err(EngineError::Script {
                container: self.name.clone(),
                script: first_command(script).into(),
                code,
                output: format!("{}\n{stdout}", String::from_utf8_lossy(&stderr)).trim().into(),
            }),
        }
    }

    pub(super) async fn start_script(
        &self,
        script: &str,
        arguments: &[&str],
        has_input: bool,
    ) -> EngineResult<RunningScript> {
        let cannot = || self.cannot("run a command in");
        let config = ExecConfig {
            cmd: Some(["sh", "-ec", script, "sh"].iter().chain(arguments).map(ToString::to_string).collect()),
            attach_stdin: Some(has_input),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let id = self.engine.api.create_exec(&self.name, config).await.during(cannot())?.id;
        let StartExecResults::Attached { output, input: stdin } =
            self.engine.api.start_exec(&id, None).await.during(cannot())?
        else {
            return Err(EngineError::NotAttached(self.name.clone()));
        };
        Ok(RunningScript { id, output, stdin })
    }

    /// Polls for the exit code, because the engine can close the output a moment before it records the exit.
    async fn exit_code(&self, exec: &str) -> EngineResult<i64> {
        loop {
            let state = self.engine.api.inspect_exec(exec).await.during(self.cannot("run a command in"))?;
            if state.running != Some(true) {
                return Ok(state.exit_code.unwrap_or(-1));
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} container {}", self.name)
    }
}

/// The first line of code in `script`, which identifies the script in an error message.
fn first_command(script: &str) -> &str {
    script.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default()
}
