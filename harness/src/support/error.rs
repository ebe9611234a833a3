//! The ways in which cotenant ends.

use std::fmt::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Clean,
    Findings,
    Usage,
    Blocked,
    Inconclusive,
    Internal,
    Signal(u8),
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Clean => 0,
            Self::Findings => 1,
            Self::Usage => 2,
            Self::Blocked => 3,
            Self::Inconclusive => 4,
            Self::Internal => 70,
            Self::Signal(number) => 128 + number,
        }
    }
}

/// Why a command could not reach a verdict. Each message says what happened and what to do.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// A flag or the config is wrong.
    #[error("{0}")]
    Usage(String),
    /// The machine or a server is not as it needs to be.
    #[error("{0}")]
    Blocked(String),
    #[error("interrupted")]
    Interrupted(u8),
    #[error("the time that --budget gives ran out")]
    OutOfTime,
    #[error("this is a bug in cotenant: {0}")]
    Internal(String),
}

impl Failure {
    pub fn exit(&self) -> Exit {
        match self {
            Self::Usage(_) => Exit::Usage,
            Self::Blocked(_) => Exit::Blocked,
            Self::Interrupted(signal) => Exit::Signal(*signal),
            Self::OutOfTime => Exit::Inconclusive,
            Self::Internal(_) => Exit::Internal,
        }
    }

    pub fn cuts_short(&self) -> bool {
        matches!(self, Self::Interrupted(_) | Self::OutOfTime)
    }

    /// For work whose results so far are still worth reporting. Every later run fails in the same way.
    pub fn unless_cut_short<T>(result: Result<T, Self>) -> Result<Option<T>, Self> {
        result.map(Some).or_else(|failure| if failure.cuts_short() { Ok(None) } else { Err(failure) })
    }

    /// The same for runs that no verdict rests on. If one is blocked, the verdicts so far still stand.
    pub fn unless_given_up<T>(result: Result<T, Self>) -> Result<Option<T>, Self> {
        if let Err(Self::Blocked(_)) = result { Ok(None) } else { Self::unless_cut_short(result) }
    }

    /// For `map_err`: puts what was being done ahead of the error.
    pub fn blocked<E: Display>(context: impl Display) -> impl FnOnce(E) -> Self {
        move |error| Self::Blocked(format!("{context}: {error}"))
    }

    pub fn usage<E: Display>(context: impl Display) -> impl FnOnce(E) -> Self {
        move |error| Self::Usage(format!("{context}: {error}"))
    }
}
