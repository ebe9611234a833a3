//! The list of the foreign rows that exist or may exist. Each entry is on disk before its row is committed.
//!
//! The file is JSON Lines: a header with the format's version, then one entry a line.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::run::RowCleanup;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
}

/// Where a foreign row is, and how to recognise it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    pub server: String,
    pub database: String,
    pub table: String,
    pub table_oid: u32,
    /// Its primary key, if the table has one. A key alone proves nothing: it may be used again.
    pub key: BTreeMap<String, String>,
    /// Values that only this row can have. They outlast updates.
    pub marks: BTreeMap<String, String>,
    /// The transaction that wrote it and a hash of its contents. They last until it is updated.
    pub xmin: String,
    pub digest: String,
    /// The state of its table and its server when it was written, as words with spaces between.
    pub history: Option<String>,
    /// A trigger or the application made it, in answer to something foreign.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub derived: bool,
    /// The oids of child tables that only triggers write. A new row there that points at this one is derived from it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub feeds: Vec<u32>,
    /// What row security needs to be set before it shows the row.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
}

/// The words of [`Entry::history`].
pub(crate) struct History<'a> {
    /// The table's file, which TRUNCATE replaces, and its count of updates. They tell whether a row
    /// that cannot be found has gone or may have changed.
    pub file: &'a str,
    pub updates: &'a str,
    /// Where the row was put. It saves scanning a table that has no key.
    pub ctid: Option<&'a str>,
    /// Changes when the server restarts, crashes or is replaced. Transaction ids can then be given out again.
    pub incarnation: Option<&'a str>,
}

impl<'a> History<'a> {
    /// An older ledger has only the first two words.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut words = text.split(' ');
        Some(Self { file: words.next()?, updates: words.next()?, ctid: words.next(), incarnation: words.next() })
    }
}

impl Entry {
    pub(crate) fn history(&self) -> Option<History<'_>> {
        History::parse(self.history.as_deref()?)
    }

    pub(crate) fn is_same_row(&self, other: &Self) -> bool {
        (self.table_oid, &self.xmin, &self.digest) == (other.table_oid, &other.xmin, &other.digest)
    }
}

impl RowCleanup {
    /// The counts for rows that have just been inserted.
    pub fn of(entries: &[Entry]) -> Self {
        let derived = entries.iter().filter(|entry| entry.derived).count() as u64;
        Self { inserted: entries.len() as u64 - derived, derived, ..Self::default() }
    }
}

pub struct Ledger {
    /// `None` for the rows of a copy, which need no removal after a crash.
    file: Option<(PathBuf, File)>,
    entries: Vec<Entry>,
}

impl Ledger {
    /// Opens the ledger at `path`, with whatever an earlier process left in it.
    pub fn open(path: &Path) -> io::Result<Self> {
        let entries = match fs::read(path) {
            Ok(bytes) => parse(&bytes).map_err(|reason| io::Error::new(io::ErrorKind::InvalidData, reason))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => vec![],
            Err(error) => return Err(error),
        };
        Ok(Self { file: Some((path.into(), rewrite(path, &entries)?)), entries })
    }

    pub fn in_memory() -> Self {
        Self { file: None, entries: vec![] }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub(crate) fn record(&mut self, entries: &[Entry]) -> io::Result<()> {
        if !entries.is_empty()
            && let Some((_, file)) = &mut self.file
        {
            let end = file.stream_position()?;
            if let Err(error) = file.write_all(&lines(entries)?).and_then(|()| file.sync_data()) {
                // Half a line, as a full disk leaves, would spoil the next one.
                file.set_len(end).and(file.seek(SeekFrom::Start(end)))?;
                return Err(error);
            }
        }
        self.entries.extend_from_slice(entries);
        Ok(())
    }

    /// Removes the entries that `is_settled` accepts.
    pub fn strike(&mut self, is_settled: impl Fn(&Entry) -> bool) -> io::Result<()> {
        self.entries.retain(|entry| !is_settled(entry));
        if let Some((path, file)) = &mut self.file {
            *file = rewrite(path, &self.entries)?;
        }
        Ok(())
    }
}

/// The ids of the transactions that wrote these rows, with spaces between.
pub(crate) fn transactions<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> String {
    Vec::from_iter(entries.into_iter().map(|entry| &*entry.xmin).collect::<BTreeSet<_>>()).join(" ")
}

fn parse(bytes: &[u8]) -> Result<Vec<Entry>, String> {
    // A last line without its end was cut short, so its row was never committed.
    let mut lines = bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
    let Some(header) = lines.next() else { return Ok(vec![]) };
    let Header { version } =
        serde_json::from_slice(header).map_err(|error| format!("line 1 is not a ledger's header: {error}"))?;
    if version != VERSION {
        return Err(format!("it has format version {version}, and this cotenant reads version {VERSION}"));
    }
    let entries = lines.zip(2..).filter(|(line, _)| !line.trim_ascii().is_empty());
    entries
        .map(|(line, number)| {
            serde_json::from_slice(line).map_err(|error| format!("line {number} is damaged: {error}"))
        })
        .collect()
}

fn lines<T: Serialize>(items: &[T]) -> io::Result<Vec<u8>> {
    let mut out = vec![];
    for item in items {
        serde_json::to_writer(&mut out, item)?;
        out.push(b'\n');
    }
    Ok(out)
}

/// Replaces the file in one step, and returns it open for appending.
fn rewrite(path: &Path, entries: &[Entry]) -> io::Result<File> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(&[lines(&[Header { version: VERSION }])?, lines(entries)?].concat())?;
    if !entries.is_empty() {
        file.sync_data()?;
    }
    fs::rename(draft, path)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = concat!(
        "{\"version\":1}\n",
        r#"{"server":"db:5432","database":"app","table":"public.t","table_oid":7,"key":{"id":"1"},"marks":{},"xmin":"9","digest":"d","history":null}"#,
        "\n"
    );

    #[test]
    fn version_1_opens_and_a_torn_last_line_is_dropped() {
        let entries = parse(format!("{STORED}{{\"server\":\"db").as_bytes()).unwrap();
        assert_eq!(entries.iter().map(|entry| &entry.key["id"]).collect::<Vec<_>>(), ["1"]);
    }

    #[test]
    fn damage_and_unknown_versions_are_refused_by_name() {
        assert!(parse(format!("{STORED}oops\n").as_bytes()).unwrap_err().contains("line 3"));
        assert!(parse(b"{\"version\":2}\n").unwrap_err().contains("version 2"));
    }
}
