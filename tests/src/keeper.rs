//! A shell script that runs a server until its standard input ends. So the server stops when the
//! keeper is dropped, or when this process ends in any way.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use crate::tool;

pub struct Keeper(Child);

impl Keeper {
    /// Also returns the line that the script prints once the server is ready.
    pub fn start(script: &str, arguments: &[String]) -> (Self, String) {
        let mut shell = tool("sh");
        shell
            .args(["-c", script, "keeper"])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0);
        let mut keeper = Self(shell.spawn().unwrap());
        let line = BufReader::new(keeper.0.stdout.take().unwrap()).lines().next().expect("a server did not start");
        (keeper, line.unwrap())
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
