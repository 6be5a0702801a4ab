//! Shares the memory limit among the operators of all statements.
//!
//! As in DataFusion's fair pool, the operators that can spill get equal shares of what the others
//! leave. This one also leaves an aggregate the room to spill, and never starves a sort.

use std::fmt;
use std::sync::Mutex;

use datafusion::common::{DataFusionError, Result, human_readable_size};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use tarn_common::threads::locked;

/// The most that sorts may take past the limit, all together.
const MAX_OVERDRAFT: usize = 48 << 20;

/// To spill, an aggregate copies its groups and then sorts the copy.
const COPIES_TO_SPILL: usize = 3;

#[derive(Debug)]
pub struct SharedPool {
    limit: usize,
    usage: Mutex<Usage>,
}

#[derive(Debug, Default)]
struct Usage {
    /// The number of consumers that can spill.
    spillers: usize,
    spillable: usize,
    unspillable: usize,
}

impl Usage {
    fn of(&mut self, consumer: &MemoryConsumer) -> &mut usize {
        if consumer.can_spill() {
            &mut self.spillable
        } else {
            &mut self.unspillable
        }
    }

    fn total(&self) -> usize {
        self.spillable + self.unspillable
    }
}

impl SharedPool {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            usage: Mutex::default(),
        }
    }

    /// How much more `reservation` may take.
    fn available(&self, reservation: &MemoryReservation, usage: &Usage) -> usize {
        let consumer = reservation.consumer();
        let overdraft = MAX_OVERDRAFT.min(self.limit / 2);
        let with_overdraft = (self.limit + overdraft).saturating_sub(usage.total());

        // A merge of sorted runs is how a sort gives its memory back, so it must be able to start.
        if consumer.name().starts_with("ExternalSorterMerge") {
            return with_overdraft;
        }
        if !consumer.can_spill() {
            return self.limit.saturating_sub(usage.total());
        }

        let mut share = self.limit.saturating_sub(usage.unspillable) / usage.spillers.max(1);
        if consumer.name().contains("Aggregate") {
            share /= COPIES_TO_SPILL;
        }
        // However little the others leave, a spilling operator needs room for a few batches.
        let least = with_overdraft.min((overdraft / 4).saturating_sub(reservation.size()));
        share.saturating_sub(reservation.size()).max(least)
    }
}

impl MemoryPool for SharedPool {
    fn name(&self) -> &str {
        "shared"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        locked(&self.usage).spillers += usize::from(consumer.can_spill());
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        locked(&self.usage).spillers -= usize::from(consumer.can_spill());
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        *locked(&self.usage).of(reservation.consumer()) += bytes;
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        *locked(&self.usage).of(reservation.consumer()) -= bytes;
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let mut usage = locked(&self.usage);
        if bytes > self.available(reservation, &usage) {
            let purpose = reservation.consumer().name().split('[').next();
            let size = human_readable_size(bytes);
            let message = format!("{} needs {size} more", purpose.unwrap_or_default());
            return Err(DataFusionError::ResourcesExhausted(message));
        }
        *usage.of(reservation.consumer()) += bytes;
        Ok(())
    }

    fn reserved(&self) -> usize {
        locked(&self.usage).total()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

impl fmt::Display for SharedPool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a pool of {}", human_readable_size(self.limit))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    const MB: usize = 1 << 20;

    fn reservation(pool: &Arc<dyn MemoryPool>, name: &str, can_spill: bool) -> MemoryReservation {
        MemoryConsumer::new(name)
            .with_can_spill(can_spill)
            .register(pool)
    }

    #[test]
    fn an_aggregate_spills_while_there_is_room_for_its_copies() {
        let pool: Arc<dyn MemoryPool> = Arc::new(SharedPool::new(300 * MB));
        let groups = reservation(&pool, "FinalHashAggregateStream[0]", true);
        groups.try_grow(100 * MB).unwrap();
        assert!(groups.try_grow(1).is_err());
    }

    #[test]
    fn a_sort_gets_a_little_when_nothing_is_left() {
        let pool: Arc<dyn MemoryPool> = Arc::new(SharedPool::new(64 * MB));
        let other = reservation(&pool, "k_means", false);
        other.try_grow(64 * MB).unwrap();
        assert!(other.try_grow(1).is_err());

        let sort = reservation(&pool, "ExternalSorter[0]", true);
        sort.try_grow(8 * MB).unwrap();
        assert!(sort.try_grow(1).is_err());
        let merge = reservation(&pool, "ExternalSorterMerge[0]", false);
        merge.try_grow(24 * MB).unwrap();
        assert!(merge.try_grow(1).is_err());
    }
}
