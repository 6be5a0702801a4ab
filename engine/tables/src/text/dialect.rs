//! How one CSV file is written.

/// The layout of a CSV file, as it was detected or given in the options.
#[derive(Debug, Clone, Default)]
pub struct Dialect {
    pub delimiter: u8,
    pub quote: u8,
    /// Whether spaces around cells are only for looks.
    pub padded: bool,
    /// Whether a row may leave out its last values.
    pub null_padding: bool,
    /// Whether the last row is a total, if the user has said.
    pub total_row: Option<bool>,
    /// Whether a row that equals the header is left out.
    pub drops_repeated_header: bool,
    /// The header's cells as they are in the file; none if it has no header.
    pub header: Vec<String>,
    /// The columns: trimmed, not empty, and distinct.
    pub names: Vec<String>,
    /// Where the first row is, in the decoded text.
    pub data_offset: usize,
    pub data_line: usize,
}
