//! Where a function's code comes from, which tells another process how to find it.

use serde::{Deserialize, Serialize};

/// Where a function's code comes from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Origin {
    /// One of Tarn's own functions, which every process has.
    BuiltIn,
    /// A Rust function that the embedding program registered, and that another process must too.
    Registered,
    /// A Python class, whose code travels with the call.
    Python { handler: String, code: String },
}
