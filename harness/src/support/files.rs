//! Reading the files that people write, and replacing cotenant's own.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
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
    replace_using(|draft| File::create(draft), path, contents)
}

/// The same, for a file that holds the user's values.
pub fn replace_privately(path: &Path, contents: &str) -> Result<(), Failure> {
    replace_using(create_private, path, contents)
}

fn replace_using(create: fn(&Path) -> io::Result<File>, path: &Path, contents: &str) -> Result<(), Failure> {
    let draft = path.with_added_extension("new");
    let written = create(&draft).and_then(|mut file| file.write_all(contents.as_bytes()));
    written
        .and_then(|()| fs::rename(&draft, path))
        .map_err(Failure::blocked(format!("cannot write {}", path.display())))
}

/// Makes a new file that only its owner may read.
pub fn create_private(path: &Path) -> io::Result<File> {
    let _ = fs::remove_file(path);
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T, String> {
    serde_json::from_slice(&fs::read(path).map_err(|error| error.to_string())?).map_err(|error| error.to_string())
}
