//! Who may do what. `resolve` asks here about every object that a name stands for.

mod barrier;
mod privilege;
mod rights;
pub mod token;

pub use self::barrier::{behind_barrier, masked};
pub use self::privilege::Privilege;
pub use self::rights::Rights;
