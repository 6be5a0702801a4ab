//! Defining features: their syntax, their stored form, and the checks between the two.

mod aggregate;
mod create;
mod definition;
mod derived;
mod show;
mod source;
mod syntax;
mod window;

use tarn_common::{Name, Result};

pub use self::aggregate::Aggregate;
pub use self::create::{register, value_type};
pub use self::definition::{Definition, Feature, Kind, Source, Windowed, join};
pub use self::derived::{plan_derived, request_type};
pub use self::show::{describe, describe_all, show, show_create};
pub use self::source::{SourcePlan, SourceUse};
pub use self::syntax::CreateFeatures;
use crate::host::Host;

/// The one feature that the caller means by `name`.
pub fn find_one(host: &dyn Host, name: &Name) -> Result<Feature> {
    host.find_features(name)?.pop().ok_or_else(|| name.error(format!("feature {name} does not exist")))
}

/// The feature with this full name, which something depends on.
pub fn stored(host: &dyn Host, name: &Name) -> Result<Feature> {
    host.feature(name)?.ok_or_else(|| tarn_common::Error::new(format!("feature {name} has been dropped")))
}
