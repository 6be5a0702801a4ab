//! Tarn's part of a session's configuration, which reaches every planner, rule and operator.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};

use crate::text_columns::TextColumns;
use crate::threads::cancelled;
use crate::{Error, Result};

/// The settings whose names start with `tarn.`, and what belongs to the running statement.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Whether the optimizers apply the rules that a plan can run without.
    pub optimize: bool,
    /// Tells when nobody waits for the statement any more.
    pub cancellation: Cancellation,
    /// What the statement's files may have to do with an error.
    pub text_columns: TextColumns,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            optimize: true,
            cancellation: Cancellation::default(),
            text_columns: TextColumns::default(),
        }
    }
}

impl Settings {
    /// The settings in `options`, or else the defaults.
    pub fn of(options: &ConfigOptions) -> Self {
        options.extensions.get().cloned().unwrap_or_default()
    }
}

impl ConfigExtension for Settings {
    const PREFIX: &str = "tarn";
}

impl ExtensionOptions for Settings {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> datafusion::common::Result<()> {
        if key != "optimize" {
            return Err(Error::new(format!("there is no setting tarn.{key}")).into());
        }
        let parsed = value.to_lowercase().parse();
        self.optimize = parsed.map_err(|_| Error::new("tarn.optimize is true or false"))?;
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        vec![ConfigEntry {
            key: "tarn.optimize".into(),
            value: Some(self.optimize.to_string()),
            description: "Whether plans are optimized",
        }]
    }
}

/// A flag that ends a statement's work. Dropping a future stops only the code that awaits, so a
/// loop that computes for long checks this.
#[derive(Debug, Clone, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// The cancellation of the statement that runs with `options`.
    pub fn of(options: &ConfigOptions) -> Self {
        Settings::of(options).cancellation
    }

    /// Whether the statement has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Fails if the statement has been cancelled.
    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() {
            Err(cancelled())
        } else {
            Ok(())
        }
    }

    /// A guard for whoever waits for the statement.
    pub fn on_drop(&self) -> CancelOnDrop {
        CancelOnDrop(Some(self.clone()))
    }
}

/// Cancels a statement when it is dropped.
#[derive(Debug)]
pub struct CancelOnDrop(Option<Cancellation>);

impl CancelOnDrop {
    /// Lets what the statement has started go on.
    pub fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some(Cancellation(flag)) = &self.0 {
            flag.store(true, Ordering::Relaxed);
        }
    }
}
