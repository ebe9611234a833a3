//! Asks on the client's own connection, which is the only way to respect its `search_path` and its temporary tables.

use cotenant_proxy::postgres::SideChannel;

use super::server::quote;
use crate::postgres::sql::Relation;

const RESOLVE: &str = "SELECT pg_catalog.to_regclass($1)::pg_catalog.oid";
/// Slower than `RESOLVE`, but `to_regclass` fails on a schema that the client may not use, and this does not.
const RESOLVE_QUALIFIED: &str = "SELECT c.oid FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
    WHERE c.relname = $1 AND n.nspname = $2";

/// The oid of the table that the held connection means by the name.
pub async fn resolve(side_channel: &SideChannel, relation: Relation) -> Option<u32> {
    let answer = match relation.schema {
        Some(schema) => side_channel.ask(RESOLVE_QUALIFIED, vec![relation.name, schema]).await,
        None => side_channel.ask(RESOLVE, vec![quote(&relation.name)]).await,
    };
    answer?.first()?.parse().ok()
}
