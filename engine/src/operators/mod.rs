//! Operators: table functions that describe the form in which a visual designer shows them, and the
//! files that register them.

mod registry;
mod yaml;

pub use self::registry::registered;
pub use self::yaml::{Operator, operator_of};
