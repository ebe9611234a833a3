//! The system calls for which no crate has a safe form. All of cotenant's unsafe code is here.
#![expect(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_ulong, sock_filter, sock_fprog};
use nix::errno::Errno;

/// `AUDIT_ARCH_*`. Programs for another architecture number their calls differently, and are not captured.
const ARCHITECTURE: u32 = if cfg!(target_arch = "aarch64") { 0xC000_00B7 } else { 0xC000_003E };
/// Offsets in `seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCHITECTURE_AT: u32 = 4;

/// Makes each connect() and getpeername() wait for an answer.
pub struct Filter(OwnedFd);

/// A call that is waiting.
pub struct Call {
    id: u64,
    pub is_connect: bool,
    pub thread: u32,
    pub socket: RawFd,
    /// In the caller's memory.
    pub address: u64,
    /// For getpeername(), where in that memory the length is.
    pub address_length: u64,
}

/// Returns whether this is the child. The process must have one thread.
pub fn fork() -> io::Result<bool> {
    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("cannot fork beside other threads"));
    }
    // SAFETY: with one thread, no lock is held that the child could wait for.
    Ok(unsafe { nix::unistd::fork() }?.is_child())
}

impl Filter {
    pub fn install() -> io::Result<Self> {
        // From Linux 5.19, a signal need not interrupt a call that is being made for the caller.
        let attempt =
            || Self::install_with(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| Self::install_with(0));
        // An unprivileged user must first set no_new_privs, which disables setuid programs.
        let installed = attempt().or_else(|_| nix::sys::prctl::set_no_new_privs().and_then(|()| attempt()));
        installed.map_err(|errno| match errno {
            Errno::EBUSY => io::Error::other("another program already supervises this one's system calls"),
            _ => io::Error::other(format!("the kernel or the container refuses a seccomp filter ({errno})")),
        })
    }

    fn install_with(flags: c_ulong) -> Result<Self, Errno> {
        let step = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
        let mut steps = [
            step(BPF_LD | BPF_W | BPF_ABS, ARCHITECTURE_AT, 0),
            step(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 4),
            step(BPF_LD | BPF_W | BPF_ABS, NUMBER_AT, 0),
            sock_filter { jt: 1, ..step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_getpeername as u32, 0) },
            step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_connect as u32, 1),
            step(BPF_RET | BPF_K, libc::SECCOMP_RET_USER_NOTIF, 0),
            step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
        ];
        let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // It is no sandbox, so it need not slow the command with a sandbox's mitigations.
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: the program outlives the call, which copies it.
        let listener = Errno::result(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
        })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(listener as RawFd) }))
    }

    pub fn next_call(&self) -> Option<Call> {
        loop {
            let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
            let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
            // SAFETY: the request fills in one zeroed `seccomp_notif`.
            match Errno::result(unsafe {
                libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call)
            }) {
                Ok(_) => {
                    let [socket, address, length, ..] = call.data.args;
                    return Some(Call {
                        id: call.id,
                        is_connect: i64::from(call.data.nr) == libc::SYS_connect,
                        thread: call.pid,
                        socket: socket as RawFd,
                        address,
                        address_length: length,
                    });
                }
                // The caller has died meanwhile.
                Err(Errno::EINTR | Errno::ENOENT) => {}
                Err(_) => return None,
            }
        }
    }

    pub fn is_waiting(&self, call: &Call) -> bool {
        // SAFETY: the request reads one id.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const call.id) == 0 }
    }

    /// Without an outcome, the kernel goes on with the call.
    pub fn answer(&self, call: &Call, outcome: Option<Result<(), rustix::io::Errno>>) {
        let mut answer = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error: outcome.and_then(Result::err).map_or(0, |errno| -errno.raw_os_error()),
            flags: if outcome.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 },
        };
        // SAFETY: the request reads one `seccomp_notif_resp`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
    }
}
