//! The ways in which a command, or the shift of one process, can fail.

use std::io;
use std::path::PathBuf;

use nix::errno::Errno;

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("an offset of {0} s would move the clock outside the years 1970 to 2262")]
    Offset(i64),
    #[error("cannot shift clocks on this kernel")]
    Kernel(#[source] ShiftError),
    #[error("cannot listen on {0}")]
    Listen(PathBuf, #[source] io::Error),
    #[error("another server is listening on {0}")]
    AlreadyServed(PathBuf),
    #[error("{0} exists and is not a socket")]
    NotASocket(PathBuf),
    #[error("cannot wait for signals and requests")]
    Wait(#[source] Errno),
    #[error("cannot reach the server on {0}")]
    Connect(PathBuf, #[source] io::Error),
    #[error("the server on {0} ended without a response")]
    NoResponse(PathBuf),
    /// The server's own description of a failure.
    #[error("{0}")]
    Reported(String),
    #[error("cannot print the result")]
    Print(#[source] io::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum ShiftError {
    #[error("cannot trace it")]
    Trace(#[from] Errno),
    #[error("process {0} is already tracing it; if that is another `clock` step, make the selectors differ")]
    OtherTracer(i32),
    #[error("cannot access its signal mask")]
    SignalMask(#[source] safeptrace::Error),
    #[error("cannot read its memory")]
    Read(#[source] io::Error),
    #[error("cannot write to its memory")]
    Write(#[source] io::Error),
    #[error("it is a 32-bit program")]
    Not64Bit,
    #[error("it has no vDSO")]
    NoVdso,
    #[error("its vDSO differs from the kernel's")]
    UnknownVdso,
    #[error("cannot parse the vDSO")]
    ParseVdso(#[from] elf::ParseError),
    #[error("the vDSO has no function {0} that can be redirected")]
    NoFunction(&'static str),
    #[error("the vDSO has no unused space")]
    NoSpace,
    #[error("its threads did not all stop at a safe point in time")]
    NotStopped,
    #[error("it got signal {0} while reading its clock")]
    Crashed(i32),
    #[error("it cannot read its clock")]
    NoReading(#[source] Errno),
    #[error("its clock is shifted by {actual} s instead of {expected} s")]
    WrongReading { actual: i128, expected: i64 },
}
