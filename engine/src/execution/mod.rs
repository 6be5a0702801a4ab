//! How plans run: the settings and rules of the DataFusion session, the tasks that statements run
//! in, and the signal that stops a job.

mod memory_pool;
mod placement;
mod progress;
mod spill_files;
mod state;
mod stop;
mod task;
mod window_memory;

pub use self::placement::{Placement, WorkerResources};
pub use self::progress::Progress;
pub use self::state::{default_memory_limit, default_state};
pub use self::stop::StopSignal;
pub use self::task::Task;
