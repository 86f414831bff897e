//! Finds the address of the container engine, which is the one that the `docker` CLI would use.

use std::net::{ToSocketAddrs, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::{EngineError, EngineResult};

const DOCKER_SOCKET: &str = "/var/run/docker.sock";
const PODMAN_SOCKET: &str = "podman/podman.sock";

/// Returns the address in the format of `DOCKER_HOST`.
pub async fn find() -> EngineResult<String> {
    let var = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    if let Some(host) = var("DOCKER_HOST") {
        return Ok(host);
    }
    let default = format!("unix://{DOCKER_SOCKET}");
    if let Some(host) = docker_context_host().await?.filter(|host| *host != default) {
        return Ok(host);
    }
    if Path::new(DOCKER_SOCKET).exists() {
        return Ok(default);
    }
    let runtime_dirs = var("XDG_RUNTIME_DIR").into_iter().chain(["/run".into()]);
    let podman = runtime_dirs.map(|dir| PathBuf::from(dir).join(PODMAN_SOCKET)).find(|socket| socket.exists());
    Ok(var("CONTAINER_HOST").or(podman.map(|socket| format!("unix://{}", socket.display()))).unwrap_or(default))
}

/// The host of the current Docker context. It is `None` if the `docker` CLI is missing, or is Podman's emulation of it,
/// which prints no address.
async fn docker_context_host() -> EngineResult<Option<String>> {
    let mut command = tokio::process::Command::new("docker");
    command.args(["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]).stdin(Stdio::null());
    let Ok(output) = command.output().await else { return Ok(None) };
    if !output.status.success() && std::env::var_os("DOCKER_CONTEXT").is_some() {
        return Err(EngineError::Context(String::from_utf8_lossy(&output.stderr).trim().into()));
    }
    let host = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    Ok(host.contains("://").then_some(host))
}

/// Tests the address by binding a socket to it, which works only for an address of this machine.
pub fn is_on_this_machine(host: &str) -> bool {
    let Some(name) = host.parse::<http::Uri>().ok().and_then(|uri| Some(uri.host()?.to_owned())) else {
        return host.starts_with("unix://");
    };
    let addresses = (name.trim_matches(['[', ']']), 0).to_socket_addrs();
    host.starts_with("unix://") || addresses.into_iter().flatten().any(|address| UdpSocket::bind(address).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_address_is_on_this_machine() {
        let hosts = ["unix:///run/docker.sock", "tcp://127.0.0.1:2375", "tcp://localhost:2375", "tcp://192.0.2.1:2375"];
        assert_eq!(hosts.map(is_on_this_machine), [true, true, true, false]);
    }
}
