//! Table functions: the trait, their arguments, and the operator that runs them.

mod arguments;
mod layout;
mod node;
mod operator;
mod origin;
mod partition;
mod signature;
mod table_function;

pub use self::arguments::Arguments;
pub(crate) use self::layout::Layout;
pub use self::node::plan_binding;
pub(crate) use self::node::{CallPlanner, TableFunctionNode};
pub(crate) use self::origin::Origin;
pub(crate) use self::partition::BoundCall;
pub use self::partition::{Binding, Partition};
pub use self::signature::{Parameter, Signature};
pub use self::table_function::TableFunction;
