//! Checks a shift from inside: one stopped thread reads its own clock, and is then put back as it was.
//!
//! The probe ends at a system call. A breakpoint would reset the handler of a thread that blocks or ignores SIGTRAP.

use std::time::{SystemTime, UNIX_EPOCH};

use nix::libc::SIGSTOP;
use nix::unistd::Pid;

use super::error::ShiftError;
use super::procfs::Memory;
use super::thread::{self, Event};
use super::vdso::Vdso;
use super::x86_64::{PROBE_STACK_SIZE, Registers};

pub const NANOSECONDS: i128 = 1_000_000_000;

/// The nanoseconds since 1970.
pub fn real_time() -> i128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i128
}

pub struct Probe {
    pub thread: Pid,
    seconds: i64,
    started: i128,
    code_address: u64,
    memory: Memory,
    saved_registers: Registers,
    saved_mask: u64,
    /// A function may keep data below its stack pointer.
    saved_stack: Vec<u8>,
    result: Option<Result<(), ShiftError>>,
}

impl Probe {
    /// The thread's last event has to be [`Event::Paused`].
    pub fn start(thread: Pid, registers: Registers, vdso: Vdso, seconds: i64) -> Result<Self, ShiftError> {
        let saved_stack = vdso.memory.read(registers.probe_stack(), PROBE_STACK_SIZE)?;
        let saved_mask = thread::signal_mask(thread)?;
        let code_address = vdso.code_address();
        // Signals stay pending until the thread is back in its own code.
        thread::set_signal_mask(thread, u64::MAX)?;
        registers.for_probe(code_address, vdso.clock_gettime_address()).write(thread)?;
        let started = real_time();
        thread::resume_until_syscall(thread, 0);
        let (memory, saved_registers) = (vdso.memory, registers);
        Ok(Self {
            thread,
            seconds,
            started,
            code_address,
            memory,
            saved_registers,
            saved_mask,
            saved_stack,
            result: None,
        })
    }

    /// Returns the result once the thread is paused again, with its own registers.
    pub fn handle(&mut self, event: Event) -> Option<Result<(), ShiftError>> {
        let mut signal = 0;
        match event {
            // Only from this kind of stop does the kernel restart the system call that the thread was in.
            Event::Paused { .. } if self.result.is_some() => {
                let restored = self.restore();
                return self.result.take().map(|result| result.and(restored));
            }
            Event::Signal(SIGSTOP) => signal = SIGSTOP,
            // Every other signal is blocked, so the probe has caused this one.
            Event::Signal(fault) => self.result = Some(Err(ShiftError::Crashed(fault))),
            Event::Syscall if self.result.is_none() => self.result = self.result_at_syscall(),
            _ => {}
        }
        match self.result {
            Some(_) => thread::pause_again(self.thread, signal),
            None => thread::resume_until_syscall(self.thread, signal),
        }
        None
    }

    /// Ends the probe at the thread's next stop, without a reading.
    pub fn cancel(&mut self) {
        self.result = Some(Ok(()));
    }

    /// `None` if the probe has not reached its end, or if the thread has been killed.
    fn result_at_syscall(&self) -> Option<Result<(), ShiftError>> {
        let reading = Registers::read(self.thread).ok()?.probe_reading(self.code_address)?;
        Some(reading.map_err(ShiftError::NoReading).and_then(|reading| self.compare(reading)))
    }

    fn compare(&self, (seconds, nanoseconds): (i64, i64)) -> Result<(), ShiftError> {
        let (reading, now) = (i128::from(seconds) * NANOSECONDS + i128::from(nanoseconds), real_time());
        if (self.started..=now).contains(&(reading - i128::from(self.seconds) * NANOSECONDS)) {
            return Ok(());
        }
        let actual = (reading - now + NANOSECONDS / 2).div_euclid(NANOSECONDS);
        Err(ShiftError::WrongReading { actual, expected: self.seconds })
    }

    fn restore(&self) -> Result<(), ShiftError> {
        self.saved_registers.write(self.thread)?;
        thread::set_signal_mask(self.thread, self.saved_mask)?;
        self.memory.write(self.saved_registers.probe_stack(), &self.saved_stack)
    }
}
