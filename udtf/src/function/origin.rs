//! Where a function's code comes from, which tells another process how to find it.

use serde::{Deserialize, Serialize};

/// Where a function's code comes from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Origin {
    BuiltIn,
    /// The program's own Rust.
    Registered,
    Python {
        handler: String,
        code: String,
    },
}
