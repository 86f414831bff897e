//! A server and the processes that it shifts, each of which is killed when its test ends.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::subject::{self, now};
use crate::{PROGRAM, this_executable_as};

const LIMIT: Duration = Duration::from_secs(30);

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < LIMIT, "the condition did not become true");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Returns the program's output, or its error message.
pub fn run(verb: &str, socket: &Path, arguments: &[impl ToString]) -> Result<String, String> {
    let arguments = arguments.iter().map(ToString::to_string);
    let output = this_executable_as(PROGRAM).arg(verb).arg(socket).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap().trim().to_owned();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[track_caller]
pub fn assert_fails(result: Result<String, String>, expected: &str) {
    let message = result.unwrap_err();
    assert!(message.contains(expected), "{message}");
}

/// A field of the process's status in /proc.
pub fn status(pid: u32, name: &str) -> String {
    let text = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap().trim().to_owned()
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

pub struct Server {
    pub child: Child,
    pub socket: PathBuf,
    _directory: TempDir,
}

impl Server {
    pub fn start(seconds: i64) -> Self {
        let directory = TempDir::new().unwrap();
        let socket = directory.path().join("socket");
        let child = Self::spawn(&socket, seconds);
        Self { child, socket, _directory: directory }
    }

    pub fn shifting(subject: &Subject, seconds: i64) -> Self {
        let server = Self::start(seconds);
        server.run("shift", &[subject.pid]).unwrap();
        server
    }

    pub fn spawn(socket: &Path, seconds: i64) -> Child {
        let mut command = this_executable_as(PROGRAM);
        let child = command.arg("serve").arg(socket).arg(seconds.to_string()).stderr(Stdio::null()).spawn().unwrap();
        wait_until(|| UnixStream::connect(socket).is_ok());
        child
    }

    pub fn run(&self, verb: &str, pids: &[u32]) -> Result<String, String> {
        run(verb, &self.socket, pids)
    }

    pub fn stop(&mut self) {
        self.run("stop", &[]).unwrap();
        assert!(self.child.wait().unwrap().success());
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Subject {
    pub pid: u32,
    pub child: Child,
    lines: Receiver<String>,
}

impl Subject {
    pub fn bash() -> Self {
        Self::start("bash", "echo ready")
    }

    pub fn threads() -> Self {
        Self::start("threads", "ready")
    }

    fn start(role: &str, greeting: &str) -> Self {
        let mut command = this_executable_as(subject::NAME);
        command.arg(role).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let (stdout, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut subject = Self { pid: child.id(), child, lines };
        assert_eq!(subject.ask(greeting), "ready");
        subject
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    #[track_caller]
    pub fn receive(&self) -> String {
        self.lines.recv_timeout(LIMIT).unwrap()
    }

    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        self.send(line);
        self.receive()
    }

    /// `line` has to make the subject print the seconds since 1970.
    #[track_caller]
    pub fn assert_offset(&mut self, line: &str, seconds: i64) {
        // `time` reads a coarse clock, which may still be in the previous second.
        let before = now() - 1;
        let reading: i64 = self.ask(line).parse().unwrap();
        assert!((before..=now()).contains(&(reading - seconds)), "`{line}` is off by {} s", reading - now());
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
