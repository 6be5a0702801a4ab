//! A statement's progress, measured as the share of their rows that its scans have read.

use std::any::Any;
use std::sync::{Arc, Mutex, Weak};

use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, config_err};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use tarn_common::threads::locked;

/// The scans of a session's latest statement. This is a configuration extension, because the
/// configuration reaches every planner.
#[derive(Debug, Clone, Default)]
pub struct Progress(Arc<Mutex<Vec<Weak<dyn ExecutionPlan>>>>);

impl Progress {
    /// Forgets the scans of the previous statement or attempt.
    pub fn restart(&self) {
        locked(&self.0).clear();
    }

    /// The share of the scans' rows that they have read, from 0 to 1. It is `None` if a scan's size
    /// is unknown, or if no scan is still reading.
    pub fn share_read(&self) -> Option<f64> {
        let scans: Vec<_> = locked(&self.0).iter().filter_map(Weak::upgrade).collect();
        let mut read = 0;
        let mut total = 0;
        for scan in scans {
            let rows = *StatisticsContext::new()
                .compute(&*scan, &StatisticsArgs::new())
                .ok()?
                .num_rows
                .get_value()?;

            // A scan without metrics counts as finished, and none counts for more than its
            // estimate.
            read += scan
                .metrics()
                .and_then(|metrics| metrics.output_rows())
                .map_or(rows, |done| done.min(rows));
            total += rows;
        }
        (read < total).then(|| read as f64 / total as f64)
    }
}

impl ConfigExtension for Progress {
    const PREFIX: &str = "progress";
}

impl ExtensionOptions for Progress {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, _: &str) -> Result<()> {
        config_err!("there is no setting progress.{key}")
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}

/// The last optimizer rule. It changes nothing, and registers the plan's leaves with [`Progress`].
#[derive(Debug)]
pub struct WatchScans;

impl PhysicalOptimizerRule for WatchScans {
    fn name(&self) -> &str {
        "watch_scans"
    }

    fn schema_check(&self) -> bool {
        false
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if let Some(Progress(scans)) = config.extensions.get() {
            plan.apply(|node| {
                if node.children().is_empty() {
                    locked(scans).push(Arc::downgrade(node));
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(plan)
    }
}
