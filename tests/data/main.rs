//! The user's data on Postgres: copies, runs in place, throwaway servers, and what a kill leaves.

mod clean_up;
mod containment;
mod copies;
mod dropping_copies;
mod ephemeral;
mod interleavings;
mod ledger;
mod no_copy;
mod older_rows;
mod random_schemas;
mod unasked_in_place;
mod unrehearsed;
