//! Runs the program against children of the test. This executable also plays the program and those children.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod cases;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod subject;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod support;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};

const PROGRAM: &str = "hubspoke-clock";

fn main() -> ExitCode {
    match std::env::args().next().as_deref() {
        Some(PROGRAM) => hubspoke_clock::main(),
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        Some(subject::NAME) => subject::main(),
        _ => libtest_mimic::run(&Arguments::from_args(), trials()).exit_code(),
    }
}

/// Starts this executable in another role.
fn this_executable_as(name: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg0(name);
    command
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn trials() -> Vec<Trial> {
    let trial = |&(name, case): &(&str, fn())| {
        Trial::test(name, move || {
            case();
            Ok(())
        })
    };
    cases::ALL.iter().map(trial).collect()
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
fn trials() -> Vec<Trial> {
    vec![Trial::test("a_command_fails_on_an_unsupported_platform", || {
        let output = this_executable_as(PROGRAM).args(["stop", "socket"]).output()?;
        assert!(!output.status.success());
        assert!(String::from_utf8(output.stderr)?.contains("only for Linux on x86-64"));
        Ok(())
    })]
}
