//! An authority, what it has signed, and a stranger to it.

use std::sync::LazyLock;

use crate::keeper::Keeper;

/// The path of `ca.pem`, `stranger.pem`, `server.pem`, `client.pem`, or of the `.key` beside one of them.
pub fn certificate(name: &str) -> String {
    static MADE: LazyLock<(Keeper, String)> = LazyLock::new(|| Keeper::start(include_str!("certificates.sh"), &[]));
    format!("{}/{name}", MADE.1)
}
