//! The names of the first release, for code that was written against it. Nothing else here uses them.

pub mod root {
    pub use crate::net::ListenConfig as Front;
}

pub mod postgres {
    pub use crate::postgres::SideChannel as Aside;
}

pub mod kafka {
    pub use crate::kafka::SideChannel as Aside;
}
