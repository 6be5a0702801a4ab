//! How far a statement has come: the share of their rows that its scans have read.

use std::any::Any;
use std::sync::Arc;
use std::sync::Mutex;
use std::sync::Weak;

use datafusion::common::Result;
use datafusion::common::config::ConfigEntry;
use datafusion::common::config::ConfigExtension;
use datafusion::common::config::ConfigOptions;
use datafusion::common::config::ExtensionOptions;
use datafusion::common::config_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::statistics::StatisticsContext;
use tarn_common::threads::locked;

/// The scans of a session's latest statement. It rides in the settings, which reach every planner.
#[derive(Debug, Clone, Default)]
pub struct Progress(Arc<Mutex<Vec<Weak<dyn ExecutionPlan>>>>);

impl Progress {
    pub fn restart(&self) {
        locked(&self.0).clear();
    }

    /// `None` if a scan's size is unknown, or none is still reading.
    pub fn share_read(&self) -> Option<f64> {
        let scans: Vec<_> = locked(&self.0).iter().filter_map(Weak::upgrade).collect();
        let (mut read, mut total) = (0, 0);
        for scan in scans {
            let rows = *StatisticsContext::new()
                .compute(&*scan, &StatisticsArgs::new())
                .ok()?
                .num_rows
                .get_value()?;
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
    const PREFIX: &str = "tarn";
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
        config_err!("there is no setting tarn.{key}")
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}

/// The last optimizer rule. It changes nothing, and tells [`Progress`] of the plan's scans.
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
                locked(scans).extend(node.children().is_empty().then(|| Arc::downgrade(node)));
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(plan)
    }
}
