//! Reading the files that people write, and replacing cotenant's own.

use std::fs;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::error::Failure;

pub fn read_text(path: &Path) -> Result<String, Failure> {
    let bytes = fs::read(path).map_err(Failure::usage(format!("cannot read {}", path.display())))?;
    decode(&bytes).ok_or_else(|| Failure::Usage(format!("{} is not UTF-8; save it in that encoding", path.display())))
}

/// UTF-8, or UTF-16 with a byte-order mark as PowerShell writes it. Line ends become LF.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).ok()?.into(),
    };
    Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Replaces the file in one step.
pub fn replace(path: &Path, contents: &str) -> Result<(), Failure> {
    let draft = path.with_added_extension("new");
    let written = fs::write(&draft, contents).and_then(|()| fs::rename(&draft, path));
    written.map_err(Failure::blocked(format!("cannot write {}", path.display())))
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T, String> {
    serde_json::from_slice(&fs::read(path).map_err(|error| error.to_string())?).map_err(|error| error.to_string())
}
