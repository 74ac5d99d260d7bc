//! Small helpers that every layer may use.

pub(crate) mod crypto;
pub(crate) mod der;
pub(crate) mod dirs;
pub(crate) mod nofollow;
pub(crate) mod notice;
pub(crate) mod owner;
pub(crate) mod pem;
pub(crate) mod program;
pub(crate) mod sockets;
pub(crate) mod sync;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod text;
pub(crate) mod wait;
pub(crate) mod worker;
