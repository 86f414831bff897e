//! The ptrace requests for one thread, and the events that traced threads report.
//!
//! A request to resume fails only if the thread has been killed. Its exit then arrives as an event, so such failures
//! are ignored.

use std::collections::VecDeque;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, wait};
use safeptrace::Stopped;

use super::error::ShiftError;
use super::procfs::Status;

const OPTIONS: Options = Options::PTRACE_O_TRACEFORK
    .union(Options::PTRACE_O_TRACEVFORK)
    .union(Options::PTRACE_O_TRACECLONE)
    .union(Options::PTRACE_O_TRACEEXEC)
    .union(Options::PTRACE_O_TRACESYSGOOD);
const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
const SLOW_SEIZE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Event {
    Exited,
    /// The thread is about to receive this signal.
    Signal(i32),
    /// The thread is new, was interrupted, or has joined or left a group-stop such as SIGSTOP causes.
    Paused {
        group_stop: bool,
    },
    /// The thread has created a thread or a process.
    Spawned,
    Executed,
    /// The thread has reached a system call after [`resume_until_syscall`].
    Syscall,
}

#[derive(Default)]
pub struct Events {
    backlog: VecDeque<(Pid, Event)>,
}

impl Events {
    pub fn next(&mut self) -> Option<(Pid, Event)> {
        self.backlog.pop_front().or_else(next_event)
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Starts to trace a thread, and interrupts it.
    ///
    /// The request waits for an `execve` in the same process, which in turn waits until the threads that are already
    /// traced have been reaped. So a second thread collects the events if the request is slow.
    pub fn seize(&mut self, thread: Pid) -> nix::Result<()> {
        let (done, waiting) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let collect = move || {
                while waiting.recv_timeout(SLOW_SEIZE) == Err(RecvTimeoutError::Timeout) {
                    self.backlog.extend(std::iter::from_fn(next_event));
                }
            };
            std::thread::Builder::new().spawn_scoped(scope, collect).map_err(|_| nix::Error::EAGAIN)?;
            let seized = ptrace::seize(thread, OPTIONS);
            drop(done);
            seized.map(|()| interrupt(thread))
        })
    }
}

fn next_event() -> Option<(Pid, Event)> {
    let (thread, status) = wait(WaitOptions::NOHANG | WaitOptions::from_bits_retain(libc::__WALL as u32)).ok()??;
    let event = match (status.stopping_signal(), status.as_raw() >> 16) {
        (None, _) => Event::Exited,
        (Some(SYSCALL_STOP), _) => Event::Syscall,
        (Some(signal), 0) => Event::Signal(signal),
        (Some(signal), libc::PTRACE_EVENT_STOP) => Event::Paused { group_stop: signal != libc::SIGTRAP },
        (Some(_), libc::PTRACE_EVENT_EXEC) => Event::Executed,
        (Some(_), _) => Event::Spawned,
    };
    Some((Pid::from_raw(thread.as_raw_pid()), event))
}

/// Makes the thread report [`Event::Paused`] before its next instruction, unless it reports another event first.
pub fn interrupt(thread: Pid) {
    let _ = ptrace::interrupt(thread);
}

/// Delivers `signal` unless it is zero.
pub fn resume(thread: Pid, signal: i32) {
    let _ = stopped(thread).resume_raw(signal);
}

pub fn resume_until_syscall(thread: Pid, signal: i32) {
    let _ = stopped(thread).syscall_raw(signal);
}

/// Lets the thread leave its present stop, and report [`Event::Paused`] without running an instruction.
pub fn pause_again(thread: Pid, signal: i32) {
    interrupt(thread);
    resume(thread, signal);
}

/// A thread in a group-stop stays stopped.
pub fn detach(thread: Pid) {
    let _ = ptrace::detach(thread, None);
}

/// The ID of what the thread has [`Event::Spawned`].
pub fn spawned(thread: Pid) -> Option<Pid> {
    ptrace::getevent(thread).ok().map(|id| Pid::from_raw(id as i32))
}

/// Whether a thread that was stopped has been killed since.
pub fn was_killed(thread: Pid) -> bool {
    ptrace::getevent(thread) == Err(nix::Error::ESRCH)
}

/// Whether the signal comes from a fault that would kill a container's first process if it were not traced. The kernel
/// lets such a process survive under a tracer, and repeat the instruction for ever.
pub fn is_crash_of_init(thread: Pid, signal: i32) -> bool {
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE].contains(&signal)
        && ptrace::getsiginfo(thread).is_ok_and(|info| info.si_code > 0)
        && Status::read(thread).is_some_and(|status| status.is_init && !status.caught.contains(signal))
}

pub fn signal_mask(thread: Pid) -> Result<u64, ShiftError> {
    stopped(thread).getsigmask().map_err(ShiftError::SignalMask)
}

pub fn set_signal_mask(thread: Pid, mask: u64) -> Result<(), ShiftError> {
    stopped(thread).setsigmask(mask).map_err(ShiftError::SignalMask)
}

fn stopped(thread: Pid) -> Stopped {
    Stopped::new_unchecked(safeptrace::Pid::from_raw(thread.as_raw()))
}
