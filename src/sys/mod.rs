//! The only `unsafe` code: small safe wrappers that `rustix` and `nix` lack.
#![allow(unsafe_code)]

pub(crate) mod fd;
pub(crate) mod memory;
#[cfg(target_os = "linux")]
pub(crate) mod namespace;
pub(crate) mod process;
#[cfg(target_os = "macos")]
pub(crate) mod seatbelt;
#[cfg(target_os = "linux")]
pub(crate) mod seccomp_notify;
pub(crate) mod socket;
#[cfg(target_os = "linux")]
pub(crate) mod socket_calls;
pub(crate) mod suspend;
#[cfg(target_os = "linux")]
pub(crate) mod syscall_filter;

/// The C convention, in which -1 means "see `errno`".
fn check(result: libc::c_int) -> std::io::Result<libc::c_int> {
    if result == -1 {
        Err(std::io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
