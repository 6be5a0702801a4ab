//! The DataFusion state that every session starts from.

use std::sync::Arc;

use datafusion::execution::disk_manager::DiskManager;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use tarn_common::threads::Threads;
use tarn_common::{Error, ErrorKind, Result};
use tarn_tables::{SyncedStore, delta_planner};

use super::memory_pool::SharedPool;
use super::placement::{Placement, PlacingPlanner};
use super::progress::WatchScans;
use super::spill_files::SpillFiles;
use super::window_memory::ReserveForWindows;

/// The share of the process's memory that queries may use, unless told otherwise.
const MEMORY_SHARE: f64 = 0.7;

/// A share of the machine's memory, or of the cgroup's limit if that is lower. If the system cannot
/// be asked, there is in effect no limit.
pub fn default_memory_limit() -> usize {
    let Ok(mut system) = sysinfo::System::new() else {
        return usize::MAX / 2;
    };
    system.refresh_memory();
    let bytes = system
        .cgroup_limits()
        .map_or(u64::MAX, |limits| limits.total_memory)
        .min(system.total_memory());
    (bytes as f64 * MEMORY_SHARE) as usize
}

/// The rows of a batch. Batches on their way between operators are not counted against the memory
/// limit, so a small limit gets small batches.
fn batch_size(memory_limit: usize, threads: usize) -> usize {
    const BYTES_PER_ROW: usize = 128 << 10;
    (memory_limit / threads / BYTES_PER_ROW).clamp(512, 8192)
}

/// The most sorted runs that are merged at once. Left alone, one merge takes all free memory.
fn merge_fan_in(memory_limit: usize, threads: usize) -> usize {
    const BYTES_PER_ROW: usize = 8 << 10;
    (memory_limit / threads / batch_size(memory_limit, threads) / BYTES_PER_ROW).clamp(4, 128)
}

/// Builds the state with Tarn's thread pool, settings, memory pool, planners and optimizer rules.
pub fn default_state(
    threads: usize,
    memory_limit: usize,
    placement: Option<Arc<dyn Placement>>,
) -> Result<SessionState> {
    tarn_dialect::check_patches()?;

    // The kernels have a thread pool of their own, which they find in the configuration.
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .thread_name(|_| "tarn-kernel".into())
        .build();
    let pool = pool.map_err(|error| Error::of_kind(ErrorKind::Resources, error.to_string()))?;
    let mut config = SessionConfig::new()
        .with_target_partitions(threads)
        .with_batch_size(batch_size(memory_limit, threads))
        .with_extension(Arc::new(Threads(pool)));

    // Each sort sets this much aside for merging, which must leave room for its rows.
    let merging = &mut config.options_mut().execution.sort_spill_reservation_bytes;
    *merging = (memory_limit / threads / 16).min(*merging);

    // Files are written in small parts, so that only the last is left to sync when a query ends.
    config
        .options_mut()
        .execution
        .objectstore_writer_buffer_size = 5 << 20;
    let parquet = &mut config.options_mut().execution.parquet;
    // Spark's old timestamps would be read as nanoseconds, which end in 2262.
    parquet.coerce_int96 = Some("us".into());
    // Snappy is several times quicker to write than zstd, and every reader supports it.
    parquet.compression = Some("snappy".into());
    // A row group is held whole until it is written. Smaller ones reach the disk while the next is
    // computed.
    parquet.max_row_group_size = 1 << 17;
    parquet.maximum_buffered_record_batches_per_stream = 16;
    parquet.maximum_parallel_row_group_writers = 2;
    // A small limit abandons dictionary encoding early for text whose values are all distinct.
    parquet.dictionary_page_size_limit = 1 << 18;

    let spill_files = DiskManager::builder()
        .with_temp_file_factory(Arc::new(SpillFiles))
        .with_max_spill_merge_fan_in(merge_fan_in(memory_limit, threads));
    let runtime = RuntimeEnvBuilder::new()
        .with_disk_manager_builder(spill_files)
        .with_memory_pool(Arc::new(SharedPool::new(memory_limit)))
        .build_arc()?;
    runtime.register_object_store(
        ObjectStoreUrl::local_filesystem().as_ref(),
        Arc::new(SyncedStore::default()),
    );
    let builder = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_default_features();

    // A placement plans the nodes that it adds, and wraps the query planner in order to add them.
    let planners = [delta_planner()]
        .into_iter()
        .chain(placement.clone().map(|placement| placement as _));
    let mut builder = tarn_feature_sql::install(builder, planners.collect());
    if let (Some(placement), Some(planner)) = (placement, builder.query_planner()) {
        *planner = Arc::new(PlacingPlanner {
            placement,
            planner: Arc::clone(planner),
        });
    }
    Ok(builder
        .with_physical_optimizer_rule(Arc::new(ReserveForWindows))
        .with_physical_optimizer_rule(Arc::new(WatchScans))
        .build())
}
