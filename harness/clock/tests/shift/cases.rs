//! What a shifted process sees, and what the commands report.

use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};

use crate::support::{Server, Subject, assert_fails, run, signal, status, wait_until};

const DAY: i64 = 86_400;
/// These call `time`, `gettimeofday` and, in a new program, `clock_gettime`.
const TIME: &str = "printf '%(%s)T\\n' -1";
const TIME_OF_DAY: &str = "echo ${EPOCHREALTIME%[.,]*}";
const DATE: &str = "date +%s";

macro_rules! cases {
    ($(fn $name:ident() $body:block)*) => {
        $(fn $name() $body)*
        pub const ALL: &[(&str, fn())] = &[$((stringify!($name), $name)),*];
    };
}

cases! {
    fn a_running_process_is_shifted_until_stop() {
        let (mut bash, mut other) = (Subject::bash(), Subject::bash());
        let mut server = Server::shifting(&bash, DAY);
        for clock in [TIME, TIME_OF_DAY, DATE] {
            bash.assert_offset(clock, DAY);
            other.assert_offset(clock, 0);
        }
        assert_eq!(server.run("check", &[bash.pid]).unwrap(), "1");
        server.stop();
        for clock in [TIME, TIME_OF_DAY, DATE] {
            bash.assert_offset(clock, 0);
        }
        assert_eq!(status(bash.pid, "TracerPid"), "0");
        assert!(!server.socket.exists());
    }

    fn children_and_new_programs_are_shifted() {
        let mut bash = Subject::bash();
        let mut server = Server::shifting(&bash, DAY);
        bash.assert_offset(&format!("({TIME})"), DAY);
        let child = bash.ask("coproc bash; echo $COPROC_PID").parse().unwrap();
        assert_eq!(server.run("check", &[bash.pid, child]).unwrap(), "2");
        let in_child = format!("echo \"{TIME}\" >&${{COPROC[1]}}; read -u ${{COPROC[0]}}; echo $REPLY");
        bash.assert_offset(&in_child, DAY);
        server.stop();
        bash.assert_offset(&in_child, 0);
    }

    fn threads_see_a_shifted_wall_clock_and_the_real_monotonic_clock() {
        let started = Instant::now();
        let mut subject = Subject::threads();
        let _server = Server::shifting(&subject, DAY);
        subject.assert_offset("wall", DAY);
        assert!(subject.ask("monotonic").parse::<u64>().unwrap() <= started.elapsed().as_secs());
        subject.assert_offset("exec", DAY);
        assert!(subject.child.wait().unwrap().success());
    }

    fn a_process_can_be_shifted_again_and_backwards() {
        let mut subject = Subject::threads();
        for seconds in [DAY, -400 * DAY, 5] {
            let mut server = Server::shifting(&subject, seconds);
            server.run("shift", &[subject.pid, subject.pid]).unwrap();
            subject.assert_offset("wall", seconds);
            server.stop();
            subject.assert_offset("wall", 0);
        }
    }

    fn signals_and_exit_codes_are_passed_on() {
        let mut bash = Subject::bash();
        let _server = Server::shifting(&bash, DAY);
        for name in ["USR1", "URG", "RTMIN+3"] {
            assert_eq!(bash.ask(&format!("trap 'echo {name}' {name}; kill -s {name} $$")), name);
        }
        assert_eq!(bash.ask("bash -c 'kill -TERM $$'; echo $?"), "143");
        assert_eq!(bash.ask("bash -c 'exit 3'; echo $?"), "3");
        bash.send("exit 7");
        assert_eq!(bash.child.wait().unwrap().code(), Some(7));
    }

    fn sigstop_holds_a_shifted_process_until_sigcont() {
        let mut bash = Subject::bash();
        let server = Server::shifting(&bash, DAY);
        // With job control, `wait` returns when the child stops.
        let child = bash.ask("set -m; (kill -STOP $BASHPID; echo continued) & wait $!; echo $!").parse().unwrap();
        assert_eq!(server.run("check", &[child]).unwrap(), "1");
        assert_eq!(bash.ask("echo first"), "first");
        assert!(status(child, "State").starts_with('t'));
        signal(child, SIGCONT);
        assert_eq!(bash.receive(), "continued");
    }

    fn a_stopped_process_stays_stopped_through_shift_and_stop() {
        let mut subject = Subject::threads();
        let pid = subject.pid;
        signal(pid, SIGSTOP);
        wait_until(|| status(pid, "State").starts_with('T'));
        Server::shifting(&subject, DAY).stop();
        wait_until(|| status(pid, "State").starts_with('T'));
        let _server = Server::shifting(&subject, -DAY);
        wait_until(|| status(pid, "State").starts_with('t'));
        signal(pid, SIGCONT);
        subject.assert_offset("wall", -DAY);
    }

    fn a_process_that_has_exited_is_ignored() {
        let (zombie, mut reaped, server) = (Subject::bash(), Subject::bash(), Server::start(DAY));
        signal(zombie.pid, SIGKILL);
        wait_until(|| status(zombie.pid, "State").starts_with('Z'));
        reaped.send("exit");
        reaped.child.wait().unwrap();
        server.run("shift", &[zombie.pid, reaped.pid]).unwrap();
        assert_eq!(server.run("check", &[zombie.pid, reaped.pid]).unwrap(), "0");
    }

    fn check_names_a_process_that_is_not_shifted() {
        let (bash, missed) = (Subject::bash(), Subject::bash());
        let server = Server::shifting(&bash, DAY);
        let expected = format!("process {} (bash) is not shifted", missed.pid);
        assert_fails(server.run("check", &[bash.pid, missed.pid]), &expected);
    }

    fn check_remembers_a_failed_shift() {
        let bash = Subject::bash();
        let (first, second) = (Server::shifting(&bash, DAY), Server::start(DAY));
        let expected = format!("process {} (bash): process {} is already tracing it", bash.pid, first.child.id());
        assert_fails(second.run("shift", &[bash.pid]), &expected);
        drop(bash);
        assert_fails(second.run("check", &[]), &expected);
    }

    fn check_fails_for_a_32_bit_program() {
        let mut bash = Subject::bash();
        let server = Server::shifting(&bash, DAY);
        let program = server.socket.with_file_name("old");
        std::fs::write(&program, program_32_bit()).unwrap();
        std::fs::set_permissions(&program, PermissionsExt::from_mode(0o700)).unwrap();
        match bash.ask(&format!("'{}'; echo $?", program.display())).as_str() {
            "9" => assert_fails(server.run("check", &[bash.pid]), "(old): it is a 32-bit program"),
            // This kernel runs no 32-bit programs.
            code => assert_eq!((code, server.run("check", &[bash.pid])), ("126", Ok("1".into()))),
        }
    }

    fn check_fails_once_the_server_is_killed_and_a_new_server_can_undo_the_shift() {
        let mut bash = Subject::bash();
        let mut server = Server::shifting(&bash, DAY);
        server.kill();
        assert_fails(server.run("check", &[bash.pid]), "cannot reach the server");
        bash.assert_offset(TIME, DAY);
        server.child = Server::spawn(&server.socket, 0);
        server.run("shift", &[bash.pid]).unwrap();
        bash.assert_offset(TIME, 0);
    }

    fn sigterm_restores_the_clocks() {
        let mut bash = Subject::bash();
        let mut server = Server::shifting(&bash, DAY);
        signal(server.child.id(), SIGTERM);
        assert!(server.child.wait().unwrap().success());
        bash.assert_offset(TIME, 0);
    }

    fn bad_arguments_are_rejected() {
        let server = Server::start(DAY);
        let file = server.socket.with_file_name("file");
        std::fs::write(&file, "").unwrap();
        assert_fails(run("serve", &file, &[1]), "is not a socket");
        assert_fails(run("serve", &server.socket, &[1]), "another server");
        for seconds in [i64::MIN, i64::MAX] {
            assert_fails(run("serve", &file, &[seconds]), "outside the years");
        }
        assert_fails(server.run("shift", &[0]), "invalid value");
    }
}

/// An i386 executable that exits with 9.
fn program_32_bit() -> Vec<u8> {
    const BASE: u32 = 0x0804_8000;
    // A field of two bytes shares its word with the next one.
    let header = [0x464c_457f, 0x0001_0101, 0, 0, 0x0003_0002, 1, BASE + 84, 52, 0, 0, 0x0020_0034, 1, 0];
    let segment = [1, 0, BASE, BASE, 96, 96, 5, 0x1000];
    #[rustfmt::skip]
    let code = [
        0xb8, 1, 0, 0, 0, // mov eax, SYS_exit
        0xbb, 9, 0, 0, 0, // mov ebx, 9
        0xcd, 0x80,       // int 0x80
    ];
    header.into_iter().chain(segment).flat_map(u32::to_le_bytes).chain(code).collect()
}
