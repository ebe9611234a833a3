//! The names of the first release, for code that was written against it. Nothing else here uses them.

mod entry_points;

pub mod root {
    pub use crate::pass::{
        Actor as User, NoTracker as Nobody, RowCleanup as Receipt, Symptom as Tell, TestTracker as Witness,
        TraceEvent as Beat, TraceEventKind as BeatKind, UsageReport as Footprint,
    };
}

pub mod postgres {
    pub use crate::postgres::ServerState as Site;
    pub use crate::stage::postgres::PostgresPass as Stage;
}

pub mod kafka {
    pub use crate::stage::kafka::KafkaPass as Stage;
}

pub mod timing {
    pub use crate::timing::{WaitAnalysis as Reading, WaitBehaviour as Conduct};
}
