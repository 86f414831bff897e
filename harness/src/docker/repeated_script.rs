//! Runs one script in a container many times through a single exec, because starting an exec costs more than a short script.

use bollard::container::LogOutput;
use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use super::container::RunningScript;
use super::{Container, EngineResult};

/// Runs the script `$1` for each line of input, and ends its output with a NUL. The shell exits if the script fails.
const LOOP: &str = r#"while read -r _; do sh -ec "$1" </dev/null; printf '\0'; done"#;

pub struct RepeatedScript {
    container: Container,
    script: &'static str,
    shell: Option<RunningScript>,
}

impl RepeatedScript {
    pub fn new(container: Container, script: &'static str) -> Self {
        Self { container, script, shell: None }
    }

    /// Returns the script's standard output. It is safe to cancel, and it works after the container has restarted.
    pub async fn run(&mut self) -> EngineResult<String> {
        let mut shell = match self.shell.take() {
            Some(shell) => shell,
            None => self.container.start_script(LOOP, &[self.script], true).await?,
        };
        let Some(printed) = run_once(&mut shell).await else {
            // The container has restarted or the script has failed. In the second case, a separate exec gives the error.
            return self.container.shell(self.script, &[]).await;
        };
        self.shell = Some(shell);
        Ok(printed)
    }
}

/// Returns `None` if the shell has exited.
async fn run_once(shell: &mut RunningScript) -> Option<String> {
    shell.stdin.write_all(b"\n").await.ok()?;
    shell.stdin.flush().await.ok()?;
    let mut printed = Vec::new();
    while printed.pop_if(|last| *last == 0).is_none() {
        if let LogOutput::StdOut { message } = shell.output.next().await?.ok()? {
            printed.extend(message);
        }
    }
    Some(String::from_utf8_lossy(&printed).into_owned())
}
