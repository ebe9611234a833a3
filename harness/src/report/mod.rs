//! The result of a command: its data, the formats that it is shown in, and what can be done with a saved one.

pub mod accepted;
mod formats;
mod locate;
mod merge;
mod model;
mod privacy;
#[cfg(test)]
mod tests;

pub use formats::FORMATS;
pub use formats::conclusion::receipt;
pub use formats::explain::render as explain;
pub use formats::github::annotate_for_github;
pub use formats::kinds::fix_for;
pub use formats::terminal::render;
pub use formats::wording::side_by_side;
pub use locate::{Assertions, locate};
pub use merge::merge;
pub use model::*;
