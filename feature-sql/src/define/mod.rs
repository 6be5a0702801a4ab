//! Defining features: their syntax, their stored form, and the checks between the two.

mod aggregate;
mod create;
mod definition;
mod derived;
mod show;
mod source;
mod syntax;
mod window;

pub use aggregate::Aggregate;
pub use create::{register, value_type};
pub use definition::{Definition, Feature, Kind, Source, Windowed, join};
pub use derived::{plan_derived, request_type};
pub use show::{describe, describe_all, show, show_create};
pub use source::{SourcePlan, SourceUse};
pub use syntax::CreateFeatures;

use crate::host::Host;
use tarn_udtf::{Name, Result};

/// The one feature that the caller means by `name`.
pub fn find_one(host: &dyn Host, name: &Name) -> Result<Feature> {
    host.find_features(name)?.pop().ok_or_else(|| name.error(format!("feature {name} does not exist")))
}

/// The feature with this full name, which something depends on.
pub fn stored(host: &dyn Host, name: &Name) -> Result<Feature> {
    host.feature(name)?.ok_or_else(|| tarn_udtf::Error::new(format!("feature {name} has been dropped")))
}
