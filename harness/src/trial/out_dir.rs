//! The directory for reports, logs, the rehearsal and the ledger.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cotenant_scenarios::postgres::Ledger;

use crate::report::{FORMATS, REPORT_FILE, Report};
use crate::servers::isolation::CopyList;
use crate::support::error::Failure;
use crate::support::files::{load, replace, replace_privately};
use crate::support::scratch_dir::is_temporary;

pub const REHEARSAL: &str = "rehearsal.json";
pub const VALUES: &str = "private-values.json";
pub const DEBUG_LOG: &str = "debug.log";
const LEDGER: &str = "ledger.jsonl";
const COPIES: &str = "copies.json";
const DIRECTORIES: &str = ".directories";
const EARLIER_FINDINGS: &str = "earlier-findings.json";
const MOST_EARLIER_REPORTS: usize = 50;
const LOGS: &str = "logs";

/// The output directory, locked while this value lives: a second cotenant would delete this one's foreign rows.
#[derive(Clone)]
pub struct OutDir {
    path: PathBuf,
    _lock: Arc<File>,
}

impl OutDir {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let unwritable = || Failure::blocked(format!("cannot write to {}", path.display()));
        if !path.exists() {
            fs::create_dir_all(path).and_then(|()| fs::write(path.join(".gitignore"), "*\n")).map_err(unwritable())?;
        }
        fs::create_dir_all(path.join(LOGS)).map_err(unwritable())?;
        let lock = File::create(path.join(".lock")).map_err(unwritable())?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Failure::Blocked(format!(
                "another cotenant is using {}. Wait for it, or give this one its own --out",
                path.display()
            )));
        }
        Ok(Self { path: path.into(), _lock: Arc::new(lock) })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn log(&self, number: usize, label: &str) -> PathBuf {
        self.path.join(LOGS).join(format!("{number:03}-{label}.log"))
    }

    /// Removes the report and logs of an earlier command, and nothing that cotenant did not write.
    pub fn clear_results(&self) {
        self.keep_findings();
        let is_log = |name: &str| {
            name.ends_with(".log")
                && name.split_once('-').is_some_and(|(number, _)| number.len() == 3 && number.parse::<u16>().is_ok())
        };
        let logs = fs::read_dir(self.path.join(LOGS)).into_iter().flatten().flatten();
        for path in logs
            .filter(|log| is_log(&log.file_name().to_string_lossy()))
            .map(|log| log.path())
            .chain(FORMATS.map(|(name, _)| self.file(name)))
        {
            let _ = fs::remove_file(path);
        }
    }

    /// Adds the last report's findings to the earlier ones, so that they can still be replayed.
    fn keep_findings(&self) {
        let mut reports = reports_in(&self.path);
        let mut ids = BTreeSet::new();
        reports.retain_mut(|report| {
            report.tests.clear();
            report.findings.retain_mut(|finding| {
                finding.timeline.clear();
                ids.insert(finding.id.clone())
            });
            !report.findings.is_empty()
        });
        let reports: Vec<_> =
            reports.iter().take(MOST_EARLIER_REPORTS).map(|it| it.without_values(&Default::default())).collect();
        if let (Ok(text), false) = (serde_json::to_string(&reports), reports.is_empty()) {
            let _ = replace_privately(&self.file(EARLIER_FINDINGS), &text);
        }
    }

    /// Notes the temporary directories in use, in case nothing is left alive to remove them.
    pub fn note_directories<'a>(&self, directories: impl Iterator<Item = &'a Path>) {
        let _ = fs::write(
            self.file(DIRECTORIES),
            serde_json::json!(directories.filter_map(Path::to_str).collect::<Vec<_>>()).to_string(),
        );
    }

    /// Removes those that an earlier cotenant noted and left, and returns how many there were.
    pub fn remove_directories(&self) -> usize {
        let noted: Vec<PathBuf> = load(&self.file(DIRECTORIES)).unwrap_or_default();
        let removed =
            noted.iter().filter(|directory| is_temporary(directory) && fs::remove_dir_all(directory).is_ok()).count();
        let _ = fs::remove_file(self.file(DIRECTORIES));
        removed
    }

    pub fn ledger(&self) -> Result<Ledger, Failure> {
        let path = self.file(LEDGER);
        Ledger::open(&path).map_err(Failure::blocked(format!("cannot use the ledger {}", path.display())))
    }

    pub fn copy_list(&self) -> Result<CopyList, Failure> {
        CopyList::open(&self.file(COPIES))
    }

    pub fn write(&self, name: &str, contents: &str) -> Result<(), Failure> {
        replace(&self.file(name), contents)
    }

    /// Saves the report in every format.
    pub fn save_report(&self, report: &Report, has_values: bool) -> Result<(), Failure> {
        let write = if has_values { replace_privately } else { replace };
        FORMATS.iter().try_for_each(|(name, render)| write(&self.file(name), &render(report)))
    }
}

/// The last report in a directory, and then what is kept of the earlier ones, newest first.
pub fn reports_in(directory: &Path) -> Vec<Report> {
    let earlier: Vec<Report> = load(&directory.join(EARLIER_FINDINGS)).unwrap_or_default();
    Report::load(&directory.join(REPORT_FILE)).into_iter().chain(earlier).collect()
}
