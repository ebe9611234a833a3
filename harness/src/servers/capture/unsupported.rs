//! Systems without seccomp.

use std::convert::Infallible;
use std::io;
use std::process::Command;

use super::Diversions;

pub fn exec(_: Diversions, _: &mut Command) -> io::Result<Infallible> {
    Err(io::Error::other("it needs Linux"))
}
