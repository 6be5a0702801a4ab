//! A field of a struct, read from a column that has been renamed, as every view's columns are.

/// The optimizer rules that read a struct's fields early, and lose track of renamed columns. Tarn
/// turns them off, so a filter or a join below the use of a field reads the whole struct.
pub const STRUCT_FIELD_RULES: [&str; 2] =
    ["extract_leaf_expressions", "push_down_leaf_projections"];
