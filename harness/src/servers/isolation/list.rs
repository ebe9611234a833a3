//! copies.json: the databases that cotenant has made or is about to make. It drops no others.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::settings::EPHEMERAL;
use crate::support::error::Failure;

const VERSION: u32 = 1;
/// It is in the name of each copy, with a random number behind it.
pub const MARKER: &str = "_cotenant_";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub server: String,
    pub name: String,
    /// `None` while it is being made. A database of the same name with another oid is someone else's.
    pub oid: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    databases: Vec<Listed>,
}

/// Clones share one list.
#[derive(Clone)]
pub struct CopyList {
    path: PathBuf,
    listed: Arc<Mutex<Vec<Listed>>>,
}

impl CopyList {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let unusable = || Failure::blocked(format!("cannot use the list of copies {}", path.display()));
        let listed = match fs::read(path) {
            Ok(bytes) => parse(&bytes).map_err(unusable())?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => vec![],
            Err(error) => return Err(unusable()(error.to_string())),
        };
        Ok(Self { path: path.into(), listed: Arc::new(Mutex::new(listed)) })
    }

    pub fn listed(&self) -> Vec<Listed> {
        self.listed.lock().clone()
    }

    /// It is on disk when this returns. A throwaway server's copies go with it, and are not listed.
    pub fn add(&mut self, copy: Listed) -> io::Result<()> {
        if copy.server == EPHEMERAL {
            return Ok(());
        }
        let mut listed = self.listed.lock();
        listed.retain(|known| (&known.server, &known.name) != (&copy.server, &copy.name));
        listed.push(copy);
        self.save(&listed)
    }

    /// Takes `copy` off the list. Errors are ignored, since a name that stays listed does no harm.
    pub fn strike(&mut self, copy: &Listed) {
        let mut listed = self.listed.lock();
        listed.retain(|known| known != copy);
        let _ = if listed.is_empty() { fs::remove_file(&self.path) } else { self.save(&listed) };
    }

    fn save(&self, listed: &[Listed]) -> io::Result<()> {
        let draft = self.path.with_added_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec_pretty(&Stored { version: VERSION, databases: listed.into() })?)?;
        file.sync_data()?;
        fs::rename(draft, &self.path)
    }
}

fn parse(bytes: &[u8]) -> Result<Vec<Listed>, String> {
    let Stored { version, databases } = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
    if version != VERSION {
        return Err(format!("it has format version {version}, and this cotenant reads version {VERSION}"));
    }
    match databases.iter().find(|copy| !copy.name.contains(MARKER)) {
        Some(other) => Err(format!("it lists the database {}, which is no copy of cotenant's", other.name)),
        None => Ok(databases),
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn version_1_opens_unless_it_names_a_database_of_the_users() {
        let stored = |name| format!(r#"{{"version":1,"databases":[{{"server":"db:5432","name":"{name}","oid":7}}]}}"#);
        assert_eq!(parse(stored("app_cotenant_0a1b_app").as_bytes()).unwrap()[0].oid, Some(7));
        assert!(parse(stored("app").as_bytes()).unwrap_err().contains("no copy of cotenant's"));
    }
}
