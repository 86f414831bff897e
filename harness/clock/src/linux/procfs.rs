//! Reads what /proc says about a thread. A thread may exit at any moment, so a missing file is no error.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use nix::unistd::Pid;

use super::error::ShiftError;

pub struct Status {
    pub process: Pid,
    pub tracer: Pid,
    pub is_zombie: bool,
    /// Whether the process has the ID 1 in its own PID namespace.
    pub is_init: bool,
    pub pending: Signals,
    pub caught: Signals,
}

pub struct Signals(u64);

impl Signals {
    pub fn contains(&self, signal: i32) -> bool {
        (1..=64).contains(&signal) && self.0 & (1 << (signal - 1)) != 0
    }
}

impl Status {
    pub fn read(thread: Pid) -> Option<Self> {
        let text = read(thread, "status").ok()?;
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let pid = |name| field(name)?.parse().ok().map(Pid::from_raw);
        let signals = |name| u64::from_str_radix(field(name)?, 16).ok();
        Some(Self {
            // The ID is zero while a thread is being reaped.
            process: pid("Tgid:").filter(|pid| pid.as_raw() > 0)?,
            tracer: pid("TracerPid:")?,
            is_zombie: field("State:")?.starts_with(['Z', 'X']),
            is_init: field("NStgid:").is_some_and(|ids| ids.ends_with("\t1")),
            pending: Signals(signals("SigPnd:")? | signals("ShdPnd:")?),
            caught: Signals(signals("SigCgt:")?),
        })
    }

    /// `None` for a zombie too.
    pub fn of_live(thread: Pid) -> Option<Self> {
        Self::read(thread).filter(|status| !status.is_zombie)
    }

    pub fn is_ours(&self) -> bool {
        self.tracer == Pid::this()
    }
}

/// The IDs of a process's threads, including zombies.
pub fn threads(process: Pid) -> Vec<Pid> {
    let entries = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw).collect()
}

/// The status of any thread that is alive. The first thread may be a zombie while others live.
pub fn live_thread(process: Pid) -> Option<Status> {
    Status::of_live(process).or_else(|| threads(process).into_iter().chain([process]).find_map(Status::of_live))
}

/// Names a process for an error message.
pub fn describe(process: Pid) -> String {
    match read(process, "comm") {
        Ok(name) => format!("process {process} ({})", name.trim_end()),
        Err(_) => format!("process {process}"),
    }
}

/// The address and the size of the vDSO.
pub fn vdso(thread: Pid) -> Result<(u64, usize), ShiftError> {
    let maps = read(thread, "maps").map_err(ShiftError::Read)?;
    let parse = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        Some((start, end.checked_sub(start)? as usize))
    };
    maps.lines().find(|line| line.ends_with(" [vdso]") && !line.contains('/')).and_then(parse).ok_or(ShiftError::NoVdso)
}

/// The names of programs and of mapped files need not be UTF-8.
fn read(thread: Pid, file: &str) -> std::io::Result<String> {
    fs::read(format!("/proc/{thread}/{file}")).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// A process's memory. Its tracer may write to read-only pages, of which the process then gets a private copy.
pub struct Memory(File);

impl Memory {
    pub fn open(thread: Pid) -> Result<Self, ShiftError> {
        File::options().read(true).write(true).open(format!("/proc/{thread}/mem")).map(Self).map_err(ShiftError::Read)
    }

    pub fn read(&self, address: u64, size: usize) -> Result<Vec<u8>, ShiftError> {
        let mut bytes = vec![0; size];
        self.0.read_exact_at(&mut bytes, address).map_err(ShiftError::Read)?;
        Ok(bytes)
    }

    /// Reads fewer words if the mapping ends first.
    pub fn read_words(&self, address: u64, count: usize) -> Vec<u64> {
        let mut bytes = vec![0; count * 8];
        let size = self.0.read_at(&mut bytes, address).unwrap_or(0);
        bytes[..size].as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect()
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), ShiftError> {
        self.0.write_all_at(bytes, address).map_err(ShiftError::Write)
    }
}
