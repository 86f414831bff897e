//! Where the engine is: the same one that `docker` talks to.

use std::net::{ToSocketAddrs, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::{EngineError, EngineResult};

const DOCKER_SOCKET: &str = "/var/run/docker.sock";
const PODMAN_SOCKET: &str = "podman/podman.sock";

/// In the form of `DOCKER_HOST`.
pub async fn find() -> EngineResult<String> {
    let var = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    if let Some(host) = var("DOCKER_HOST") {
        return Ok(host);
    }
    let default = format!("unix://{DOCKER_SOCKET}");
    if let Some(host) = of_docker_context().await?.filter(|host| *host != default) {
        return Ok(host);
    }
    if Path::new(DOCKER_SOCKET).exists() {
        return Ok(default);
    }
    let runtime_dirs = var("XDG_RUNTIME_DIR").into_iter().chain(["/run".into()]);
    let podman = runtime_dirs.map(|dir| PathBuf::from(dir).join(PODMAN_SOCKET)).find(|socket| socket.exists());
    Ok(var("CONTAINER_HOST").or(podman.map(|socket| format!("unix://{}", socket.display()))).unwrap_or(default))
}

/// `None` without Docker's CLI. Podman's stand-in for it prints no address.
async fn of_docker_context() -> EngineResult<Option<String>> {
    let mut ask = tokio::process::Command::new("docker");
    ask.args(["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]).stdin(Stdio::null());
    let Ok(output) = ask.output().await else { return Ok(None) };
    if !output.status.success() && std::env::var_os("DOCKER_CONTEXT").is_some() {
        return Err(EngineError::Context(String::from_utf8_lossy(&output.stderr).trim().into()));
    }
    let host = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    Ok(host.contains("://").then_some(host))
}

/// A socket can be bound only to an address of this machine.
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
    fn only_an_own_address_is_on_this_machine() {
        let hosts = ["unix:///run/docker.sock", "tcp://127.0.0.1:2375", "tcp://localhost:2375", "tcp://192.0.2.1:2375"];
        assert_eq!(hosts.map(is_on_this_machine), [true, true, true, false]);
    }
}
