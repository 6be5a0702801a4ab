//! A user, as a statement sees them.

use std::collections::HashSet;

use tarn_catalog::{ADMIN, Id};

/// A user, with the grants that were in force when the statement began.
#[derive(Debug)]
pub struct User {
    pub id: Id,
    pub name: String,
    /// Each grant as the id of its object and the privilege as SQL writes it.
    pub grants: HashSet<(Id, String)>,
}

impl User {
    pub fn is_admin(&self) -> bool {
        self.name == ADMIN
    }
}
