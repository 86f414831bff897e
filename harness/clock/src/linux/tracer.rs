//! Keeps the set of traced processes, routes their events, and records the first failure.

use std::collections::HashMap;
use std::io::Write;
use std::time::Instant;

use nix::unistd::Pid;

use super::error::ShiftError;
use super::process::{Phase, Process};
use super::procfs::{self, Status};
use super::thread::{self, Event, Events};
use super::vdso::Patch;
use crate::with_causes;

/// Requests get a turn after this many events, however busy the traced processes are.
const EVENTS_PER_TURN: usize = 256;

pub enum Progress<'a> {
    Shifted,
    Pending,
    Exited,
    Failed(&'a str),
    NotShifted,
}

pub struct Tracer {
    patch: Patch,
    events: Events,
    processes: HashMap<Pid, Process>,
    first_failure: Option<String>,
    has_more_events: bool,
    is_stopping: bool,
}

impl Tracer {
    pub fn new(patch: Patch) -> Self {
        let (events, processes) = Default::default();
        Self { patch, events, processes, first_failure: None, has_more_events: false, is_stopping: false }
    }

    /// Starts to shift a process, unless it is already traced.
    pub fn attach(&mut self, id: Pid) {
        let Some(status) = Status::read(id) else { return };
        let pid = status.process;
        if !status.is_ours() && self.processes.get(&pid).is_none_or(|process| process.threads.is_empty()) {
            self.processes.insert(pid, Process::new(pid, Phase::Gathering(Instant::now())));
            self.advance(pid, Ok(()));
        }
    }

    pub fn progress(&self, id: Pid) -> Progress<'_> {
        let Some(status) = procfs::live_thread(id) else { return Progress::Exited };
        match self.processes.get(&status.process).map(|process| &process.phase) {
            Some(Phase::Shifted) => Progress::Shifted,
            Some(Phase::Crashing) => Progress::Exited,
            Some(Phase::Failed(failure)) => Progress::Failed(failure),
            None if !status.is_ours() => Progress::NotShifted,
            _ => Progress::Pending,
        }
    }

    pub fn first_failure(&self) -> Option<&str> {
        self.first_failure.as_deref()
    }

    /// Whether [`Self::handle_events`] has work that no signal will announce.
    pub fn has_more_events(&self) -> bool {
        self.has_more_events || self.events.has_backlog()
    }

    pub fn handle_events(&mut self) {
        self.has_more_events = false;
        for _ in 0..EVENTS_PER_TURN {
            let Some((id, event)) = self.events.next() else { return };
            self.handle(id, event);
        }
        self.has_more_events = true;
    }

    pub fn needs_tick(&self) -> bool {
        self.processes.values().any(Process::needs_tick)
    }

    /// Looks for what the kernel does not report: SIGCONT, vanished threads and the end of a time limit.
    pub fn tick(&mut self) {
        let due = self.processes.values().filter(|process| self.is_stopping || process.needs_tick());
        for pid in due.map(|process| process.pid).collect::<Vec<_>>() {
            if let Some(process) = self.processes.get_mut(&pid) {
                if self.is_stopping || process.is_changing() {
                    process.forget_dead_threads();
                }
                process.notice_sigcont();
            }
            self.advance(pid, Ok(()));
        }
    }

    /// Has every thread stop once more to be detached. That finds the children that are being forked with the offset.
    pub fn begin_stop(&mut self) {
        (self.is_stopping, self.first_failure) = (true, None);
        for process in self.processes.values_mut() {
            process.threads.keys().copied().for_each(thread::interrupt);
            match &mut process.phase {
                Phase::Probing(probe) => probe.cancel(),
                _ => process.release(),
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.processes.values().all(|process| process.threads.is_empty())
    }

    /// Unshifts the processes that did not stop, which the server's exit detaches. Returns the first failure.
    pub fn finish_stop(&mut self) -> Option<String> {
        for process in std::mem::take(&mut self.processes).into_values() {
            if let Some(&id) = process.threads.keys().find(|id| Status::of_live(**id).is_some()) {
                self.unshift(id);
            }
        }
        self.first_failure.take()
    }

    fn handle(&mut self, id: Pid, event: Event) {
        if let Event::Exited = event {
            let Some(pid) = self.owner(id) else { return };
            self.processes.entry(pid).and_modify(|process| _ = process.threads.remove(&id));
            return self.advance(pid, Ok(()));
        }
        if let (Event::Spawned, Some(child)) = (event, thread::spawned(id)) {
            // The child may have stopped first, and may even have been reaped or detached since.
            if Status::of_live(child).is_some_and(|status| status.is_ours()) {
                self.register(child);
            }
        }
        let Some(process) = self.register(id).and_then(|pid| self.processes.get_mut(&pid)) else { return };
        let pid = process.pid;
        let result = if self.is_stopping && !matches!(process.phase, Phase::Probing(_)) {
            self.handle_while_stopping(pid, id, event);
            Ok(())
        } else {
            process.handle(id, event, &self.patch)
        };
        self.advance(pid, result);
    }

    fn handle_while_stopping(&mut self, pid: Pid, id: Pid, event: Event) {
        match event {
            Event::Paused { .. } => {
                self.unshift(id);
                thread::detach(id);
                self.processes.entry(pid).and_modify(|process| _ = process.threads.remove(&id));
            }
            Event::Signal(signal) => thread::pause_again(id, signal),
            _ => thread::pause_again(id, 0),
        }
    }

    fn unshift(&mut self, id: Pid) {
        match self.patch.open(id).and_then(|vdso| vdso.unshift()) {
            // A process without the kernel's vDSO was never shifted.
            Ok(()) | Err(ShiftError::NoVdso | ShiftError::UnknownVdso) => {}
            Err(_) if Status::of_live(id).is_none() || matches!(procfs::vdso(id), Err(ShiftError::NoVdso)) => {}
            Err(error) => {
                let failure = format!("cannot restore the clock of {}: {}", procfs::describe(id), with_causes(&error));
                self.first_failure.get_or_insert(failure);
            }
        }
    }

    fn owner(&self, id: Pid) -> Option<Pid> {
        self.processes.values().find(|process| process.threads.contains_key(&id)).map(|process| process.pid)
    }

    /// Returns the thread's process, after adding the thread or the process if it is new.
    fn register(&mut self, id: Pid) -> Option<Pid> {
        if let Some(pid) = self.owner(id) {
            return Some(pid);
        }
        let pid = Status::read(id)?.process;
        let process = self.processes.entry(pid).or_insert_with(|| Process::new(pid, Phase::New));
        process.threads.insert(id, false);
        Some(pid)
    }

    /// Takes the process's next step after an event with the given result.
    fn advance(&mut self, pid: Pid, mut result: Result<(), ShiftError>) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        if result.is_ok() && !self.is_stopping {
            result = process.advance(&self.patch, &mut self.events);
        }
        match result {
            Ok(()) => {}
            // A process that was killed meanwhile has not been missed.
            Err(_) if process.threads.iter().any(|(id, held)| *held && thread::was_killed(*id)) => {}
            Err(error) => {
                let failure = format!("cannot shift {}: {}", procfs::describe(pid), with_causes(&error));
                let _ = writeln!(std::io::stderr(), "{failure}");
                if !self.is_stopping {
                    self.first_failure.get_or_insert_with(|| failure.clone());
                }
                // The process stays in the set even if it has no traced thread, so that `shift` can give the cause.
                return process.settle(Phase::Failed(failure));
            }
        }
        if process.threads.is_empty() && !(process.is_changing() && procfs::live_thread(pid).is_some()) {
            self.processes.remove(&pid);
        }
    }
}
