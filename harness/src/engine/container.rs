use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::{ContainerCreateBody, ExecConfig};
use bollard::query_parameters::{
    CreateContainerOptions, DownloadFromContainerOptions, LogsOptions, RemoveContainerOptions, UploadToContainerOptions,
};
use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWriteExt};

use super::{ByteStream, Engine, status};
use crate::error::{Context, Error, Result};

/// Files to put into a container: absolute path and content.
pub type Files = Vec<(String, String)>;

#[derive(Clone)]
pub struct Container {
    pub engine: Engine,
    pub name: String,
}

impl Container {
    pub async fn create(&self, body: ContainerCreateBody) -> Result<()> {
        let options = CreateContainerOptions { name: Some(self.name.clone()), ..Default::default() };
        let request = self.engine.create(|api| async move { api.create_container(Some(options), body).await });
        request.await.map(drop).environment(self.cannot("create"))
    }

    pub async fn start(&self) -> Result<()> {
        self.engine.api.start_container(&self.name, None).await.environment(self.cannot("start"))
    }

    /// Ends it at once, as a power cut would, and returns when it has gone down.
    pub async fn kill(&self) -> Result<()> {
        self.engine.api.kill_container(&self.name, None).await.environment(self.cannot("stop"))?;
        // The wait reports the exit status of a killed container as an error.
        self.engine.api.wait_container(&self.name, None).next().await;
        Ok(())
    }

    /// Removes it with its volumes. One that is already gone is no error.
    pub async fn remove(&self) -> Result<()> {
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        match self.engine.api.remove_container(&self.name, Some(options)).await {
            Err(error) if status(&error) != Some(404) => Err(error).environment(self.cannot("remove")),
            _ => Ok(()),
        }
    }

    /// Why it is not running, if it is not.
    pub async fn trouble(&self) -> Result<Option<String>> {
        let state = match self.engine.api.inspect_container(&self.name, None).await {
            Err(error) if status(&error) == Some(404) => return Ok(Some("was removed".into())),
            other => other.environment(self.cannot("inspect"))?.state.unwrap_or_default(),
        };
        Ok(match (state.running, state.paused, state.oom_killed) {
            (_, Some(true), _) => Some("was paused".into()),
            (Some(true), ..) => None,
            (.., Some(true)) => Some("ran out of memory".into()),
            _ => Some(format!("exited with status {}", state.exit_code.unwrap_or_default())),
        })
    }

    /// The last lines that its first process printed.
    pub async fn console(&self) -> String {
        let options = LogsOptions { stdout: true, stderr: true, tail: "15".into(), ..Default::default() };
        let output = self.engine.api.logs(&self.name, Some(options));
        output.map(|chunk| chunk.map(|chunk| chunk.to_string()).unwrap_or_default()).collect().await
    }

    pub async fn upload(&self, files: &Files) -> Result<()> {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, content) in files {
            super::archive::append(&mut archive, path.trim_start_matches('/'), 0o600, content.as_bytes())
                .environment(self.cannot("pack files for"))?;
        }
        let archive = archive.into_inner().environment(self.cannot("pack files for"))?;
        self.upload_archive(futures::stream::iter([Ok(archive.into())])).await
    }

    pub async fn upload_archive(&self, archive: impl ByteStream) -> Result<()> {
        let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        let upload = self.engine.api.upload_to_container(&self.name, Some(options), bollard::body_try_stream(archive));
        upload.await.environment(self.cannot("copy files into"))
    }

    /// A tar of `path`. Works on a stopped container too.
    pub fn download(&self, path: &str) -> impl ByteStream + use<> {
        let options = DownloadFromContainerOptions { path: path.into() };
        self.engine.api.download_from_container(&self.name, Some(options)).map_err(std::io::Error::other)
    }

    /// A tar of its whole file system, without volumes.
    pub fn export(&self) -> impl ByteStream + use<> {
        self.engine.api.export_container(&self.name).map_err(std::io::Error::other)
    }

    /// Runs a shell script with `arguments` as `$1`..., and returns its standard output.
    pub async fn shell(&self, script: &str, arguments: &[&str]) -> Result<String> {
        self.shell_with_input(script, arguments, None::<tokio::io::Empty>).await
    }

    pub async fn shell_with_input(
        &self,
        script: &str,
        arguments: &[&str],
        input: Option<impl AsyncRead + Unpin>,
    ) -> Result<String> {
        let cannot = || self.cannot("run a command in");
        let config = ExecConfig {
            cmd: Some(["sh", "-ec", script, "sh"].iter().chain(arguments).map(ToString::to_string).collect()),
            attach_stdin: Some(input.is_some()),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let id = self.engine.api.create_exec(&self.name, config).await.environment(cannot())?.id;
        let StartExecResults::Attached { mut output, input: mut stdin } =
            self.engine.api.start_exec(&id, None).await.environment(cannot())?
        else {
            return Err(Error::Environment(format!("{}: Docker did not attach", cannot())));
        };
        let feed = async {
            if let Some(input) = input {
                // A command that stops reading explains itself through its exit status.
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
            code => Err(Error::Environment(format!(
                "`{}` exited with {code} in {}: {}",
                script.trim().lines().next().unwrap_or_default(),
                self.name,
                format!("{}\n{stdout}", String::from_utf8_lossy(&stderr)).trim()
            ))),
        }
    }

    /// The engine can close the output a moment before it records the exit.
    async fn exit_code(&self, exec: &str) -> Result<i64> {
        loop {
            let state = self.engine.api.inspect_exec(exec).await.environment(self.cannot("run a command in"))?;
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
