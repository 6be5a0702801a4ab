//! From syntax to a logical plan, with every name looked up in one place.
//!
//! DataFusion's planner is synchronous, and looking a name up is not. So it plans on a thread of
//! its own, and each time it meets a name it waits for the async side to ask [`Names`]. Nothing is
//! fetched that the statement does not use, and a CTE hides a table exactly where it should.
//!
//! DataFusion's names are case-sensitive. Here it sees them all in lower case (`fold`), and results
//! get their spelling back at the end (`spelling`).

mod bindings;
mod call;
mod constant;
mod context;
mod custom_plan;
mod expression;
mod final_types;
mod fold;
mod names;
mod relation;
mod size;
mod spelling;
mod statement;

pub use self::bindings::{Bindings, Target};
pub use self::call::{Argument, Call, TableArgument, Value};
pub use self::expression::{plan_constant, plan_expr, refuse_aggregates};
pub use self::names::{AsOf, Names};
pub use self::spelling::{folded, renamed};
pub use self::statement::{plan_query, plan_statement};
pub use crate::analyzer::{analyzed, analyzed_projection, may_fail};
