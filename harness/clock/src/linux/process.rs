//! Takes one traced process from "all threads are to stop" through the patch and the probe to "shifted".

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::libc::SIGCONT;
use nix::unistd::Pid;

use super::error::ShiftError;
use super::probe::Probe;
use super::procfs::{self, Status};
use super::thread::{self, Event, Events};
use super::vdso::{Patch, Vdso};
use super::x86_64::Registers;

pub const STOP_LIMIT: Duration = Duration::from_secs(15);
/// How long a thread runs to get out of the bytes that the patch overwrites.
const NUDGE: Duration = Duration::from_micros(50);
/// How much of a stack is searched for the address to which a signal handler will return.
const STACK_WORDS: usize = 2048;
/// A match that lasts longer is taken for a leftover in an unused part of the stack.
const HANDLER_LIMIT: Duration = Duration::from_secs(2);

pub enum Phase {
    /// A child of a traced process, before its first stop.
    New,
    /// A child of `vfork` whose parent is not shifted yet. The parent cannot stop until this child calls `execve`.
    SharingMemory,
    /// Each thread is held as it stops.
    Gathering(Instant),
    Probing(Box<Probe>),
    Shifted,
    /// The faulting thread has been detached, so that the fault ends the process.
    Crashing,
    Failed(String),
}

pub struct Process {
    pub pid: Pid,
    pub phase: Phase,
    /// For each traced thread, whether it is held in [`Event::Paused`].
    pub threads: BTreeMap<Pid, bool>,
}

impl Process {
    pub fn new(pid: Pid, phase: Phase) -> Self {
        Self { pid, phase, threads: BTreeMap::new() }
    }

    /// Handles any event but an exit.
    pub fn handle(&mut self, id: Pid, event: Event, patch: &Patch) -> Result<(), ShiftError> {
        if let Event::Executed = event {
            // The new program has a new vDSO, and one thread, which has taken over the ID of the process.
            self.threads.clear();
            self.phase = Phase::Gathering(Instant::now());
        }
        self.threads.insert(id, false);
        if let Phase::New = self.phase {
            self.phase = phase_of_child(id, patch);
        }
        let signal = if let Event::Signal(signal) = event { signal } else { 0 };
        match (&mut self.phase, event) {
            (Phase::Probing(probe), _) if probe.thread == id => {
                if let Some(result) = probe.handle(event) {
                    self.threads.insert(id, true);
                    result?;
                    self.settle(Phase::Shifted);
                }
            }
            _ if thread::is_crash_of_init(id, signal) => {
                thread::detach(id);
                self.threads.remove(&id);
                self.settle(Phase::Crashing);
            }
            (Phase::Gathering(_) | Phase::Probing(_), Event::Paused { .. })
            | (_, Event::Paused { group_stop: true }) => {
                self.threads.insert(id, true);
            }
            (Phase::Gathering(_) | Phase::Probing(_), _) => thread::pause_again(id, signal),
            _ => thread::resume(id, signal),
        }
        Ok(())
    }

    /// Patches the process if all its threads have stopped.
    pub fn advance(&mut self, patch: &Patch, events: &mut Events) -> Result<(), ShiftError> {
        let Phase::Gathering(since) = self.phase else { return Ok(()) };
        if since.elapsed() > STOP_LIMIT {
            return Err(ShiftError::NotStopped);
        }
        // A thread that was being created while its creator was seized is not traced, so the list is read again.
        if self.all_held() {
            self.seize_threads(events)?;
        }
        if !self.all_held() {
            return Ok(());
        }
        let threads = self.threads.keys().map(|&id| Ok((id, Registers::read(id)?)));
        let threads = threads.collect::<Result<Vec<_>, ShiftError>>()?;
        // A thread in a system call is in no restartable sequence, which the probe would disturb.
        let Some(&(chosen, registers)) = threads.iter().max_by_key(|(_, registers)| registers.is_in_syscall()) else {
            return Ok(());
        };
        if !registers.is_64_bit() {
            return Err(ShiftError::Not64Bit);
        }
        let vdso = patch.open(chosen)?;
        let search_stack = since.elapsed() < HANDLER_LIMIT;
        if let Some(&(id, _)) = threads.iter().find(|(_, registers)| is_in_the_way(registers, &vdso, search_stack)) {
            self.threads.insert(id, false);
            thread::resume(id, 0);
            std::thread::sleep(NUDGE);
            thread::interrupt(id);
            return Ok(());
        }
        vdso.shift()?;
        self.phase = Phase::Probing(Box::new(Probe::start(chosen, registers, vdso, patch.seconds)?));
        self.threads.insert(chosen, false);
        Ok(())
    }

    /// Ends the wait of the held threads. Those in a group-stop report it again.
    pub fn settle(&mut self, phase: Phase) {
        self.phase = phase;
        self.release();
    }

    /// Stands in for `PTRACE_LISTEN`, which has no safe wrapper: threads in a group-stop are held until SIGCONT.
    pub fn notice_sigcont(&mut self) {
        if matches!(self.phase, Phase::Gathering(_) | Phase::Probing(_)) {
            return;
        }
        let is_pending = |id: &Pid| Status::read(*id).is_some_and(|status| status.pending.contains(SIGCONT));
        // A running thread may have taken the signal, and the kernel discards it if the first thread is not traced.
        if !self.all_held() || !self.threads.contains_key(&self.pid) || is_pending(&self.pid) {
            self.release();
        }
    }

    /// Forgets threads that will report nothing more. The exit of the first thread is not reported while others live.
    pub fn forget_dead_threads(&mut self) {
        self.threads.retain(|id, _| Status::of_live(*id).is_some_and(|status| status.is_ours()));
    }

    pub fn needs_tick(&self) -> bool {
        self.is_changing() || self.threads.values().any(|held| *held)
    }

    pub fn is_changing(&self) -> bool {
        matches!(self.phase, Phase::New | Phase::Gathering(_) | Phase::Crashing)
    }

    pub fn release(&mut self) {
        for (id, held) in &mut self.threads {
            if std::mem::take(held) {
                thread::pause_again(*id, 0);
            }
        }
    }

    fn all_held(&self) -> bool {
        self.threads.values().all(|held| *held)
    }

    fn seize_threads(&mut self, events: &mut Events) -> Result<(), ShiftError> {
        for id in procfs::threads(self.pid) {
            if self.threads.contains_key(&id) {
                continue;
            }
            if events.seize(id).is_err() {
                match Status::of_live(id) {
                    None => continue,
                    // A traced thread has created it.
                    Some(status) if status.is_ours() => {}
                    Some(status) if status.tracer.as_raw() != 0 => {
                        return Err(ShiftError::OtherTracer(status.tracer.as_raw()));
                    }
                    // An `execve` may just have given the ID of a zombie to another thread.
                    Some(_) => events.seize(id)?,
                }
            }
            self.threads.insert(id, false);
        }
        Ok(())
    }
}

/// A child has a copy of its parent's vDSO, which was checked unless the parent was still being gathered.
fn phase_of_child(id: Pid, patch: &Patch) -> Phase {
    match (patch.open(id), Registers::read(id)) {
        (Ok(vdso), _) if vdso.is_shifted() => Phase::Shifted,
        (Ok(vdso), Ok(registers)) if registers.child_shares_memory(&vdso.memory) => Phase::SharingMemory,
        _ => Phase::Gathering(Instant::now()),
    }
}

/// Whether the thread would continue inside one of the new jumps, either at once or after a signal handler.
fn is_in_the_way(registers: &Registers, vdso: &Vdso, search_stack: bool) -> bool {
    let stack =
        if search_stack { vdso.memory.read_words(registers.stack_pointer() & !7, STACK_WORDS) } else { Vec::new() };
    stack.into_iter().chain([registers.instruction_pointer()]).any(|address| vdso.would_overwrite(address))
}
