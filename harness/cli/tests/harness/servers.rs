//! What a test needs in place of the internet, all on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

pub const USER: &str = "tester";
pub const PASSWORD: &str = "s3cret-login";
const HTPASSWD: &str = "tester:$2y$04$PksEOVzUGaUcFNkcadcufefZiCLbE7pkylc8q7M5lq5LgRtwvfDlW\n";

/// A `docker-registry` that wants a login.
pub struct Registry {
    process: Child,
    pub port: u16,
}

impl Registry {
    /// It keeps its images in the workdir's `registry`.
    pub fn start(workdir: &Workdir) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut config = registry_config(workdir.path("registry"), &format!("127.0.0.1:{port}"));
        config["auth"] = json!({"htpasswd": {"realm": "test", "path": workdir.path("htpasswd")}});
        workdir.write("htpasswd", HTPASSWD);
        workdir.write("registry.yml", config.to_string());
        let mut serve = tool("docker-registry");
        serve.arg("serve").arg(workdir.path("registry.yml")).stdout(Stdio::null()).stderr(Stdio::null());
        let registry = Self { process: serve.spawn().expect("`ci/setup docker-registry` installs it"), port };
        wait_until("the registry", LONG, || TcpStream::connect(("127.0.0.1", port)).is_ok());
        registry
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn registry_config(images: PathBuf, address: &str) -> Value {
    json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": images}}, "http": {"addr": address}})
}

/// Handles each connection in a thread until the tests end, and returns the port.
fn serve(handle: impl Fn(TcpStream) -> std::io::Result<()> + Clone + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let handle = handle.clone();
            std::thread::spawn(move || handle(client));
        }
    });
    port
}

/// Reads a request's head, and returns its target.
fn target_of(client: &TcpStream) -> String {
    let head: Vec<String> =
        BufReader::new(client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default().into()
}

/// `pause` follows every 16 KiB of the answer, and the line breaks after `limit` bytes of it.
fn relay(mut client: TcpStream, port: u16, pause: Duration, limit: u64) -> std::io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", port))?;
    let (mut requests, mut to_server) = (client.try_clone()?, server.try_clone()?);
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut requests, &mut to_server);
        to_server.shutdown(Shutdown::Both)
    });
    let (mut answers, mut buffer) = (server.take(limit), [0; 16 << 10]);
    while let Ok(length @ 1..) = answers.read(&mut buffer) {
        client.write_all(&buffer[..length])?;
        std::thread::sleep(pause);
    }
    client.shutdown(Shutdown::Both)
}

pub fn slow_line_to(port: u16) -> u16 {
    serve(move |client| relay(client, port, Duration::from_millis(50), u64::MAX))
}

/// Every connection breaks in the middle of a layer.
pub fn broken_line_to(port: u16) -> u16 {
    serve(move |client| relay(client, port, Duration::ZERO, 20 << 10))
}

/// An HTTP proxy that takes every tunnel to `port`.
pub fn proxy_to(port: u16) -> u16 {
    serve(move |mut client| {
        target_of(&client);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        relay(client, port, Duration::ZERO, u64::MAX)
    })
}

pub fn files_of(dir: PathBuf) -> u16 {
    serve(move |mut client| {
        let file = std::fs::read(dir.join(target_of(&client).trim_start_matches('/')));
        let (status, body) = file.map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
        write!(client, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len())?;
        client.write_all(&body)
    })
}

/// A server that closes every connection without an answer.
pub fn hanging_up() -> u16 {
    serve(|client| client.shutdown(Shutdown::Both))
}
