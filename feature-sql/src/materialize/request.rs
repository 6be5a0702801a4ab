//! What a run is asked to do, and what it may build on.

use tarn_common::{Error, Result};

use crate::stored::Materialization;

/// What a run is asked to do.
pub struct RunRequest<'a> {
    pub offline: bool,
    pub online: bool,
    pub basis: RunBasis<'a>,
    /// The statement or the kind of trigger that started the run, for its report.
    pub cause: &'static str,
}

/// What a run starts from.
#[derive(Clone, Copy)]
pub enum RunBasis<'a> {
    /// The run builds on this committed run where it can.
    Incremental(&'a Materialization),
    /// The run computes everything, for a reason that goes into its report.
    Full { reason: &'static str },
}

impl<'a> RunBasis<'a> {
    /// The run to build on. If there is none, the error's message is the reason.
    pub fn last_run(self) -> Result<&'a Materialization> {
        match self {
            Self::Incremental(last) => Ok(last),
            Self::Full { reason } => Err(Error::new(reason)),
        }
    }
}
