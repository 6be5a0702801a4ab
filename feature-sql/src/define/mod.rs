//! The statements that create, show and drop features.

mod create;
mod derive;
mod describe;
mod drop;
mod register;
mod show;
mod syntax;
mod typed;

pub use self::create::CreateFeatures;
pub use self::describe::{Detail, describe_features};
pub use self::drop::DropObjects;
pub use self::register::RegisterFeature;
pub use self::show::ShowFeatures;
