//! A connection carries one line with a request, and then the response: `ok COUNT` or `error MESSAGE`.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use nix::unistd::Pid;

use super::error::CommandError;

/// Longer than any of the server's own limits, so that it only ends the wait for a server that hangs.
const RESPONSE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq)]
pub enum Request {
    Shift(Vec<Pid>),
    Check(Vec<Pid>),
    Stop,
}

/// The number of shifted processes, or the text of a failure.
pub type Response = Result<usize, String>;

impl Request {
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let verb = words.next()?;
        let pids = words.map(|word| word.parse().ok().filter(|pid| *pid > 0).map(Pid::from_raw));
        match (verb, pids.collect::<Option<Vec<_>>>()?) {
            ("shift", pids) => Some(Self::Shift(pids)),
            ("check", pids) => Some(Self::Check(pids)),
            ("stop", pids) if pids.is_empty() => Some(Self::Stop),
            _ => None,
        }
    }

    fn to_line(&self) -> String {
        let (verb, pids) = match self {
            Self::Shift(pids) => ("shift", pids.as_slice()),
            Self::Check(pids) => ("check", pids.as_slice()),
            Self::Stop => ("stop", [].as_slice()),
        };
        pids.iter().fold(verb.to_owned(), |line, pid| format!("{line} {pid}")) + "\n"
    }
}

pub fn send(socket: &Path, request: &Request) -> Result<usize, CommandError> {
    let exchange = || {
        let mut stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(RESPONSE_LIMIT))?;
        stream.write_all(request.to_line().as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response).map(|_| response)
    };
    let response = exchange().map_err(|error| CommandError::Connect(socket.into(), error))?;
    if let Some(message) = response.strip_prefix("error ") {
        return Err(CommandError::Reported(message.into()));
    }
    let count = response.strip_prefix("ok ").and_then(|count| count.parse().ok());
    count.ok_or_else(|| CommandError::NoResponse(socket.into()))
}

pub fn respond(mut stream: &UnixStream, response: &Response) {
    let text = match response {
        Ok(count) => format!("ok {count}"),
        Err(message) => format!("error {message}"),
    };
    // A client that has gone needs no response.
    let _ = stream.write_all(text.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_request_is_rejected() {
        for line in ["", "advance 1", "shift one", "shift -1", "check 0", "check 99999999999", "stop 1"] {
            assert_eq!(Request::parse(line), None, "{line}");
        }
    }
}
