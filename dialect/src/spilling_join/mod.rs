//! A hash join that goes to disk if its build side does not fit in memory. DataFusion's fails.
//!
//! `operator` stands in the plan for each join that may be large, and `run` joins one partition.

mod operator;
mod run;
mod wide_rows;

pub use self::operator::SpillLargeJoins;
