//! Operators: table functions that describe their own form, and the files that register them.

mod registry;
mod yaml;

pub use self::registry::registered;
pub use self::yaml::{Operator, operator_of};
