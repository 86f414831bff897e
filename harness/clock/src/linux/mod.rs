//! The commands on Linux. `serve` runs the server, and the others send it one request.

mod error;
mod probe;
mod process;
mod procfs;
mod protocol;
mod server;
mod socket;
mod thread;
mod tracer;
mod vdso;
mod x86_64;

use std::io::Write;

use nix::unistd::Pid;

use crate::Command;
use error::CommandError;
use protocol::Request;

pub fn run(command: Command) -> Result<(), CommandError> {
    let pids = |numbers: Vec<i32>| numbers.into_iter().map(Pid::from_raw).collect();
    match command {
        Command::Serve { socket, seconds } => server::serve(&socket, seconds),
        Command::Shift(targets) => protocol::send(&targets.socket, &Request::Shift(pids(targets.pids))).map(drop),
        Command::Check(targets) => {
            let count = protocol::send(&targets.socket, &Request::Check(pids(targets.pids)))?;
            writeln!(std::io::stdout(), "{count}").map_err(CommandError::Print)
        }
        Command::Stop { socket } => protocol::send(&socket, &Request::Stop).map(drop),
    }
}
