//! Everything that depends on the processor: the machine code, and the meaning of the registers.

use nix::errno::Errno;
use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::procfs::Memory;

/// The functions to redirect, each with the position of its replacement in [`CODE`]. `clock_gettime` is first.
pub const FUNCTIONS: [(&str, usize); 3] =
    [("__vdso_clock_gettime", 0x08), ("__vdso_gettimeofday", 0x2d), ("__vdso_time", 0x48)];
const PROBE: u64 = 0x64;
const PROBE_END: u64 = 0x83;

/// The offset, and then the code that adds it. The replacements use no stack, and only registers that callers give up.
#[rustfmt::skip]
pub const CODE: &[u8] = &[
    0, 0, 0, 0, 0, 0, 0, 0,                   // 00 offset: the seconds to add

    // clock_gettime(edi: clock, rsi: timespec)
    0xb8, 0xe4, 0x00, 0x00, 0x00,             // 08 mov eax, SYS_clock_gettime
    0x0f, 0x05,                               // 0d syscall
    0x85, 0xc0,                               // 0f test eax, eax
    0x75, 0x19,                               // 11 jnz 2c
    0x83, 0xff, 0x0b,                         // 13 cmp edi, 11
    0x77, 0x14,                               // 16 ja 2c
    0xb9, 0x21, 0x09, 0x00, 0x00,             // 18 mov ecx, bits of REALTIME, its COARSE and ALARM forms, and TAI
    0x0f, 0xa3, 0xf9,                         // 1d bt ecx, edi
    0x73, 0x0a,                               // 20 jnc 2c
    0x48, 0x8b, 0x0d, 0xd7, 0xff, 0xff, 0xff, // 22 mov rcx, [offset]
    0x48, 0x01, 0x0e,                         // 29 add [rsi], rcx
    0xc3,                                     // 2c ret

    // gettimeofday(rdi: timeval or null, rsi: timezone or null)
    0xb8, 0x60, 0x00, 0x00, 0x00,             // 2d mov eax, SYS_gettimeofday
    0x0f, 0x05,                               // 32 syscall
    0x85, 0xc0,                               // 34 test eax, eax
    0x75, 0x0f,                               // 36 jnz 47
    0x48, 0x85, 0xff,                         // 38 test rdi, rdi
    0x74, 0x0a,                               // 3b jz 47
    0x48, 0x8b, 0x0d, 0xbc, 0xff, 0xff, 0xff, // 3d mov rcx, [offset]
    0x48, 0x01, 0x0f,                         // 44 add [rdi], rcx
    0xc3,                                     // 47 ret

    // time(rdi: time_t or null)
    0x48, 0x89, 0xfa,                         // 48 mov rdx, rdi
    0x31, 0xff,                               // 4b xor edi, edi
    0xb8, 0xc9, 0x00, 0x00, 0x00,             // 4d mov eax, SYS_time
    0x0f, 0x05,                               // 52 syscall
    0x48, 0x03, 0x05, 0xa5, 0xff, 0xff, 0xff, // 54 add rax, [offset]
    0x48, 0x85, 0xd2,                         // 5b test rdx, rdx
    0x74, 0x03,                               // 5e jz 63
    0x48, 0x89, 0x02,                         // 60 mov [rdx], rax
    0xc3,                                     // 63 ret

    // The probe calls the function in rbx for CLOCK_REALTIME, and leaves the result in r12, r13 and r14.
    0x31, 0xff,                               // 64 xor edi, edi
    0x48, 0x89, 0xe6,                         // 66 mov rsi, rsp
    0xff, 0xd3,                               // 69 call rbx
    0x49, 0x89, 0xc4,                         // 6b mov r12, rax
    0x4c, 0x8b, 0x2c, 0x24,                   // 6e mov r13, [rsp]
    0x4c, 0x8b, 0x74, 0x24, 0x08,             // 72 mov r14, [rsp + 8]
    // The tracer stops it at this system call, which a seccomp filter has just allowed.
    0x31, 0xff,                               // 77 xor edi, edi
    0x48, 0x89, 0xe6,                         // 79 mov rsi, rsp
    0xb8, 0xe4, 0x00, 0x00, 0x00,             // 7c mov eax, SYS_clock_gettime
    0x0f, 0x05,                               // 81 syscall
    0xeb, 0xfe,                               // 83 jmp 83
];

pub const JUMP_SIZE: usize = 5;
/// A return address, with padding, and a `timespec`.
pub const PROBE_STACK_SIZE: usize = 32;
const CODE_SEGMENT_64: u64 = 0x33;
const NO_SYSCALL: u64 = u64::MAX;

/// The instruction `jmp` between two positions in the vDSO.
pub fn jump(from: usize, to: usize) -> [u8; JUMP_SIZE] {
    let [a, b, c, d] = (to.wrapping_sub(from + JUMP_SIZE) as u32).to_le_bytes();
    [0xe9, a, b, c, d]
}

#[derive(Clone, Copy)]
pub struct Registers(user_regs_struct);

impl Registers {
    pub fn read(thread: Pid) -> nix::Result<Self> {
        ptrace::getregs(thread).map(Self)
    }

    pub fn write(self, thread: Pid) -> nix::Result<()> {
        ptrace::setregs(thread, self.0)
    }

    pub fn instruction_pointer(&self) -> u64 {
        self.0.rip
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    pub fn is_64_bit(&self) -> bool {
        self.0.cs == CODE_SEGMENT_64
    }

    pub fn is_in_syscall(&self) -> bool {
        self.0.orig_rax != NO_SYSCALL
    }

    /// For a child at its first stop, where it still has the arguments of the call that created it.
    pub fn child_shares_memory(&self, memory: &Memory) -> bool {
        let has_clone_vm = |flags: &u64| flags & libc::CLONE_VM as u64 != 0;
        match self.0.orig_rax as i64 {
            libc::SYS_vfork => true,
            libc::SYS_clone => has_clone_vm(&self.0.rdi),
            libc::SYS_clone3 => memory.read_words(self.0.rdi, 1).iter().any(has_clone_vm),
            _ => false,
        }
    }

    /// The lowest address that the probe writes to.
    pub fn probe_stack(&self) -> u64 {
        self.0.rsp.wrapping_sub(PROBE_STACK_SIZE as u64) & !15
    }

    /// Without a system call's number, the kernel does not try to restart one in the probe.
    pub fn for_probe(&self, code: u64, clock_gettime: u64) -> Self {
        let rsp = self.probe_stack().wrapping_add(16);
        Self(user_regs_struct { rip: code + PROBE, rsp, rbx: clock_gettime, orig_rax: NO_SYSCALL, ..self.0 })
    }

    /// The seconds and nanoseconds that the probe has read, if it is at its end.
    pub fn probe_reading(&self, code: u64) -> Option<nix::Result<(i64, i64)>> {
        (self.0.rip == code + PROBE_END).then(|| match self.0.r12 as i32 {
            0 => Ok((self.0.r13 as i64, self.0.r14 as i64)),
            error => Err(Errno::from_raw(error.wrapping_neg())),
        })
    }
}
