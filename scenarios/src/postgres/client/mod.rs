//! cotenant's own use of a server: its connections, the catalog, and the ledger of what it wrote.

pub(crate) mod ledger;
pub(crate) mod resolve;
pub(crate) mod routed_server;
pub mod routing;
pub(crate) mod server;
pub(crate) mod snapshot;
pub(crate) mod table;
mod transport;
