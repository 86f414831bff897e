//! Redirects the time functions in a process's vDSO to code that adds the offset.

use elf::ElfBytes;
use elf::abi::PT_LOAD;
use elf::endian::NativeEndian;
use nix::unistd::Pid;

use super::error::ShiftError;
use super::procfs::{self, Memory};
use super::x86_64::{self, CODE, FUNCTIONS, JUMP_SIZE};

/// The changes to make. All 64-bit processes have the same vDSO, so they are worked out once, from the server's own.
pub struct Patch {
    pub seconds: i64,
    size: usize,
    /// Where each of [`FUNCTIONS`] starts.
    entries: Vec<usize>,
    /// Where [`CODE`] goes.
    code: usize,
    /// The part of the vDSO that programs use, without and with the jumps.
    original: Vec<u8>,
    redirected: Vec<u8>,
}

impl Patch {
    pub fn new(seconds: i64) -> Result<Self, ShiftError> {
        let (address, size) = procfs::vdso(Pid::this())?;
        let image = Memory::open(Pid::this())?.read(address, size)?;
        let elf = ElfBytes::<NativeEndian>::minimal_parse(&image)?;
        let segment = elf.segments().into_iter().flatten().find(|segment| segment.p_type == PT_LOAD);
        let segment = segment.ok_or(ShiftError::NoVdso)?;
        let used = segment.p_memsz as usize;
        // After the segment come the section headers, which no loader reads, and then padding.
        let code = size.checked_sub(CODE.len().next_multiple_of(16)).filter(|code| *code >= used);
        let code = code.ok_or(ShiftError::NoSpace)?;

        let (symbols, names) = elf.dynamic_symbol_table()?.ok_or(ShiftError::NoVdso)?;
        let original = image[..used].to_vec();
        let (mut entries, mut redirected) = (Vec::new(), original.clone());
        for (name, replacement) in FUNCTIONS {
            let entry = symbols
                .iter()
                .find(|symbol| names.get(symbol.st_name as usize).is_ok_and(|found| found == name))
                .filter(|symbol| symbol.st_size >= JUMP_SIZE as u64)
                .map(|symbol| symbol.st_value.wrapping_sub(segment.p_vaddr) as usize)
                .filter(|entry| entry.saturating_add(JUMP_SIZE) <= used)
                .ok_or(ShiftError::NoFunction(name))?;
            redirected[entry..][..JUMP_SIZE].copy_from_slice(&x86_64::jump(entry, code + replacement));
            entries.push(entry);
        }
        Ok(Self { seconds, size, entries, code, original, redirected })
    }

    /// Finds the vDSO of the thread's process.
    pub fn open(&self, thread: Pid) -> Result<Vdso<'_>, ShiftError> {
        let memory = Memory::open(thread)?;
        let (address, size) = procfs::vdso(thread)?;
        let image = memory.read(address, self.original.len().min(size))?;
        let is_redirected = image == self.redirected;
        if size != self.size || !(is_redirected || image == self.original) {
            return Err(ShiftError::UnknownVdso);
        }
        Ok(Vdso { patch: self, memory, address, is_redirected })
    }
}

/// One process's copy of the vDSO.
pub struct Vdso<'a> {
    patch: &'a Patch,
    pub memory: Memory,
    address: u64,
    is_redirected: bool,
}

impl Vdso<'_> {
    pub fn code_address(&self) -> u64 {
        self.address + self.patch.code as u64
    }

    pub fn clock_gettime_address(&self) -> u64 {
        self.address + self.patch.entries[0] as u64
    }

    /// Whether a thread that continues at `address` would land in the middle of a jump that has yet to be written.
    pub fn would_overwrite(&self, address: u64) -> bool {
        let position = address.wrapping_sub(self.address) as usize;
        !self.is_redirected && self.patch.entries.iter().any(|entry| (entry + 1..entry + JUMP_SIZE).contains(&position))
    }

    pub fn is_shifted(&self) -> bool {
        self.is_redirected && self.memory.read_words(self.code_address(), 1) == [self.patch.seconds as u64]
    }

    /// Every thread has to be stopped, and none where [`Self::would_overwrite`] is true.
    pub fn shift(&self) -> Result<(), ShiftError> {
        if !self.is_redirected {
            self.memory.write(self.code_address(), CODE)?;
            for &entry in &self.patch.entries {
                self.memory.write(self.address + entry as u64, &self.patch.redirected[entry..][..JUMP_SIZE])?;
            }
        }
        self.memory.write(self.code_address(), &self.patch.seconds.to_ne_bytes())
    }

    /// Sets the offset to zero. The code stays, because a thread may be running it.
    pub fn unshift(&self) -> Result<(), ShiftError> {
        if self.is_redirected { self.memory.write(self.code_address(), &0_i64.to_ne_bytes()) } else { Ok(()) }
    }
}
