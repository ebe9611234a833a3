//! What the user has declared: claims, and accepted findings.

use cotenant_scenarios::{FindingId, Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A claim, and whether it is about anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimReport {
    pub resource: String,
    pub owner: String,
    pub reason: Option<String>,
    /// The suite used a shared resource by that name.
    pub resource_found: bool,
    pub owner_found: bool,
}

impl ClaimReport {
    pub fn warning(&self) -> Option<String> {
        let Self { resource, owner, .. } = self;
        match (self.resource_found, self.owner_found) {
            (true, true) => None,
            (true, false) => Some(format!("The claim on {resource} matches nothing: no test is called {owner}.")),
            (false, _) => Some(format!(
                "The claim on {resource} matches nothing that the suite shares. A table's name includes its schema."
            )),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acceptance {
    pub test: String,
    pub kind: FindingId,
    /// Without one, it is about any resource.
    pub resource: Option<Resource>,
    /// For a fault of the application, the id of its finding. That holds whichever test shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The user's own. It is kept when the file is rewritten.
    pub note: Option<String>,
}
