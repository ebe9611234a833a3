//! The rehearsal on disk, as two files. CI caches the first for every pull request, so the suite's values are only in
//! the second.

use std::fs;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::context::Context;
use super::out_dir::{REHEARSAL, VALUES};
use super::rehearsal::Rehearsal;
use crate::servers::Models;
use crate::support::error::Failure;
use crate::support::files::{self, replace_privately};

#[derive(Serialize, Deserialize)]
struct Values {
    /// Of the file that they belong to. A cache may put another in its place.
    digest: Vec<u8>,
    models: Models,
}

pub fn save(Context { out, secrets, .. }: &Context, rehearsal: &Rehearsal) -> Result<(), Failure> {
    let text = format!("{:#}\n", secrets.mask_sparing_words(&rehearsal.without_values())?);
    replace_privately(&out.file(REHEARSAL), &text)?;
    // The values of a few tests must not pass for those of the suite.
    if rehearsal.lacks_values {
        let _ = fs::remove_file(out.file(VALUES));
        return Ok(());
    }
    let values = Values { digest: Sha256::digest(&text).to_vec(), models: rehearsal.models.clone() };
    replace_privately(&out.file(VALUES), &format!("{}\n", secrets.mask_sparing_words(&values)?))
}

/// With its values, if they are there.
pub fn load(Context { out, .. }: &Context) -> Option<Rehearsal> {
    let text = fs::read(out.file(REHEARSAL)).ok()?;
    let mut rehearsal: Rehearsal = serde_json::from_slice(&text).ok()?;
    match files::load::<Values>(&out.file(VALUES)) {
        Ok(values) if values.digest == Sha256::digest(&text)[..] => rehearsal.models = values.models,
        _ => rehearsal.lacks_values = true,
    }
    Some(rehearsal)
}
