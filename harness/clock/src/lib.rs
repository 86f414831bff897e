//! The program behind hubspoke's fault `clock`. It shifts the wall clock of chosen processes, and sets no real clock.
//!
//! Programs read the time through the vDSO, a small library that the kernel maps into each process. The server traces
//! the chosen processes, and redirects their copies of it to code that adds an offset.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod linux;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, value_parser};

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
use linux::run;

/// Shifts the wall clock that chosen processes see
#[derive(Parser)]
#[command(name = "hubspoke-clock", version)]
enum Command {
    /// Traces the shifted processes until `stop` or SIGTERM
    Serve {
        /// The Unix socket to listen on. It appears when the server is ready
        socket: PathBuf,
        /// The offset to add to the wall clock, in whole seconds
        #[arg(allow_negative_numbers = true)]
        seconds: i64,
    },
    /// Shifts processes, and the threads, children and programs that they start from now on
    Shift(Targets),
    /// Prints how many of the processes are shifted. Fails if a live one is not, or if any shift has ever failed
    Check(Targets),
    /// Gives every shifted process the real time again, and ends the server
    Stop {
        /// The server's socket
        socket: PathBuf,
    },
}

#[derive(Args)]
struct Targets {
    /// The server's socket
    socket: PathBuf,
    /// The processes. Those that have exited are ignored
    #[arg(value_name = "PID", value_parser = value_parser!(i32).range(1..))]
    pids: Vec<i32>,
}

/// Runs the command in the program's arguments.
pub fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", with_causes(&error));
            ExitCode::FAILURE
        }
    }
}

fn with_causes(error: &dyn Error) -> String {
    match error.source() {
        Some(source) => format!("{error}: {}", with_causes(source)),
        None => error.to_string(),
    }
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
fn run(_: Command) -> Result<(), impl Error> {
    use std::env::consts::{ARCH, OS};

    #[derive(Debug, thiserror::Error)]
    #[error("shifting a clock is implemented only for Linux on x86-64, and this is {} on {}", OS, ARCH)]
    struct Unsupported;

    Err(Unsupported)
}
