//! Accepts requests without ever blocking, because a client may be a traced process that waits for the server.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use super::error::CommandError;
use super::protocol::{Request, respond};

const MAX_REQUEST_BYTES: u64 = 1 << 20;

pub struct Socket {
    path: PathBuf,
    listener: UnixListener,
    /// Connections whose request is incomplete, with the bytes so far.
    reading: Vec<(UnixStream, Vec<u8>)>,
}

impl Socket {
    /// Replaces a socket that a killed server has left.
    pub fn listen(path: &Path) -> Result<Self, CommandError> {
        if fs::symlink_metadata(path).is_ok_and(|file| !file.file_type().is_socket()) {
            return Err(CommandError::NotASocket(path.into()));
        }
        if UnixStream::connect(path).is_ok() {
            return Err(CommandError::AlreadyServed(path.into()));
        }
        // The file exists before the socket listens, so it gets its name last.
        let temporary = path.with_added_extension(std::process::id().to_string());
        let failed = |error| CommandError::Listen(path.into(), error);
        let listener = UnixListener::bind(&temporary).map_err(failed)?;
        listener
            .set_nonblocking(true)
            .and_then(|()| fs::set_permissions(&temporary, Permissions::from_mode(0o600)))
            .and_then(|()| fs::rename(&temporary, path))
            .map_err(failed)?;
        Ok(Self { path: path.into(), listener, reading: Vec::new() })
    }

    /// One of these becomes readable when [`Self::requests`] has work.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.reading.iter().map(|(stream, _)| stream.as_fd()).chain([self.listener.as_fd()])
    }

    /// The requests that have arrived since the last call.
    pub fn requests(&mut self) -> Vec<(UnixStream, Request)> {
        while let Ok((stream, _)) = self.listener.accept() {
            if stream.set_nonblocking(true).is_ok() {
                self.reading.push((stream, Vec::new()));
            }
        }
        let mut requests = Vec::new();
        for (stream, mut bytes) in std::mem::take(&mut self.reading) {
            let read = (&stream).take(MAX_REQUEST_BYTES - bytes.len() as u64).read_to_end(&mut bytes);
            let line = bytes.strip_suffix(b"\n");
            if line.is_none() && read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                self.reading.push((stream, bytes));
            } else if let Some(request) = line.and_then(|line| Request::parse(&String::from_utf8_lossy(line))) {
                requests.push((stream, request));
            } else {
                respond(&stream, &Err("cannot parse the request".into()));
            }
        }
        requests
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
