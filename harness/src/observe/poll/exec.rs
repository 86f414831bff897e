//! Runs a command in each selected pod, as `kubectl exec` does.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::AttachParams;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use super::PollResult;
use super::targets::{container_name, in_parallel, name_of, running_ids, selected_pods};
use crate::cluster::Api;
use crate::spec::ExecProbe;
use crate::verdict::Reading;

const MAX_OUTPUT_BYTES: u64 = 16 << 20;

pub async fn poll(api: &Api, probe: &ExecProbe) -> PollResult<Vec<Reading>> {
    let pods = selected_pods(api, &probe.namespace, &probe.selector).await?;
    let mut commands = Vec::new();
    for pod in &pods {
        let container = container_name(pod, probe.container.as_deref())?;
        commands.push(async move {
            let result = timeout(probe.timeout.0, run(api, probe, pod, container)).await;
            let timed_out = |_| Err(format!("the command did not end within {}", probe.timeout));
            Reading::new(name_of(pod).into(), result.unwrap_or_else(timed_out))
        });
    }
    Ok(in_parallel(commands).await)
}

async fn run(api: &Api, probe: &ExecProbe, pod: &Value, container: &str) -> Result<Value, String> {
    if running_ids(pod, Some(container)).is_empty() {
        return Err(format!("its container {container} is not running"));
    }
    let params = &AttachParams::default().container(container);
    let command: &Vec<String> = &probe.command.iter().map(|word| word.0.clone()).collect();
    let start = |client| async move {
        kube::Api::<Pod>::namespaced(client, &probe.namespace).exec(name_of(pod), command.clone(), params).await
    };
    let mut process = api.call(start).await.map_err(|error| format!("cannot start the command: {error}"))?;
    let (stdout, stderr) = tokio::try_join!(read_all(process.stdout()), read_all(process.stderr()))?;
    let status = futures::future::OptionFuture::from(process.take_status()).await.flatten();
    let code = exit_code(status.ok_or("the connection ended before the command did")?)?;
    Ok(json!({"stdout": stdout, "stderr": stderr, "exitCode": code}))
}

async fn read_all(stream: Option<impl AsyncRead + Unpin>) -> Result<String, String> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        stream.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut bytes).await.map_err(|error| error.to_string())?;
    }
    if bytes.len() as u64 > MAX_OUTPUT_BYTES {
        return Err(format!("the command printed more than the limit of {} MiB", MAX_OUTPUT_BYTES >> 20));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A failure without an exit code means that the command did not run, for example because there is no such program.
fn exit_code(status: Status) -> Result<i64, String> {
    if status.status.as_deref() == Some("Success") {
        return Ok(0);
    }
    let mut causes = status.details.into_iter().flat_map(|details| details.causes).flatten();
    let code = causes.find(|cause| cause.reason.as_deref() == Some("ExitCode")).and_then(|cause| cause.message);
    // The runtime's message starts with IDs that change in each poll, and ends with the cause.
    let message = status.message.unwrap_or_default();
    let cause = message.rsplit("OCI runtime exec failed: ").next().unwrap_or_default();
    code.and_then(|code| code.parse().ok()).ok_or_else(|| format!("the command did not run: {cause}"))
}
