//! Parses and runs statements. Each has a file with its grammar, its help and what it does. It
//! implements the trait in `kind`, and has a line in `list`.
//!
//! The other files hold what several statements share. `create` claims the name of a new object,
//! `dependants` checks that a change breaks nothing, and `redefine` changes the columns of a Delta
//! table. `columns`, `properties`, `securable` and `stock` are shared pieces of grammar.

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
mod model_recipe;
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
mod values;
mod view;

pub use self::create::{Claim, NameSlot};
pub use self::insert::{append, with_defaults};
pub use self::list::{help, run};
