//! Limits on the stack and on memory.

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;

/// The stack of any thread that walks a statement or a plan. Only the part in use takes memory.
pub const STACK_BYTES: usize = 128 << 20;

/// The size in bytes of the memory pool that the statements of `context` share, or `usize::MAX` if
/// the pool has no limit.
pub fn memory_limit(context: &TaskContext) -> usize {
    if let MemoryLimit::Finite(limit) = context.memory_pool().memory_limit() {
        limit
    } else {
        usize::MAX
    }
}

/// The most levels of parentheses, subqueries and calls inside each other.
pub const MAX_NESTING: usize = 200;
