//! Access control. `resolve` checks here every object that a name resolves to.

mod barrier;
mod privilege;
mod rights;
pub mod token;

pub use self::barrier::{behind_barrier, masked};
pub use self::privilege::Privilege;
pub use self::rights::Rights;
