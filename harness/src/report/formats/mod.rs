//! The forms in which a report is shown. A new format is a file here, and a row in [`FORMATS`].

pub mod conclusion;
mod coverage;
pub mod explain;
pub mod github;
mod html;
mod junit;
pub mod kinds;
mod markdown;
mod notes;
mod picture;
mod sarif;
pub mod terminal;
pub mod wording;

use super::{REPORT_FILE, Report};

type Format = (&'static str, fn(&Report) -> String);

/// Each file that a report is saved as.
pub const FORMATS: [Format; 5] = [
    (REPORT_FILE, |report| format!("{:#}\n", serde_json::json!(report))),
    ("summary.md", markdown::render),
    ("junit.xml", junit::render),
    ("report.sarif", sarif::render),
    ("report.html", html::render),
];
