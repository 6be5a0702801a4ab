//! Statements. Each has a file with its grammar, its help and what it does, and a line in `list`.
//!
//! The other files are what several share: `create` finds the place of a new object, `dependants`
//! checks that a change breaks nothing, and `redefine` changes the columns of a Delta table.

mod alter;
mod columns;
mod copy;
mod create;
mod dependants;
mod describe;
mod drop;
mod edit;
mod external;
mod features;
mod function;
mod grants;
mod insert;
mod kind;
mod list;
mod maintain;
mod model;
mod operators;
mod prepare;
mod properties;
mod query;
mod redefine;
mod rename;
mod restore;
mod schema;
mod securable;
mod settings;
mod show;
mod show_create;
mod stock;
mod store;
mod stream;
mod table;
mod undrop;
mod users;
mod view;

pub use self::create::{Claim, Slot};
pub use self::insert::{append, completed};
pub use self::list::{help, run};
