//! Loads a hook into Node through its environment. It does nothing outside `node --test`.

use std::io;
use std::path::Path;

use crate::environment::Environment;

pub fn hook(environment: &mut Environment, directory: &Path) -> io::Result<()> {
    let path = directory.join("cotenant_node.cjs");
    std::fs::write(&path, include_str!("cotenant_node.cjs"))?;
    environment.append("NODE_OPTIONS", ' ', &format!("--require {}", serde_json::json!(path.to_string_lossy())));
    Ok(())
}
