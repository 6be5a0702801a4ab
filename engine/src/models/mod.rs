//! Models, and the endpoints that serve them or their features.
//!
//! A model is a list of features and a function of them. `score_batch` feeds it from
//! `training_set`, and an endpoint feeds it from the online stores. Both call the same
//! [`Predictor`].

mod describe;
mod files;
mod kind;
mod kinds;
mod predictor;

pub use self::describe::{describe_endpoints, describe_models};
pub use self::files::{MANIFEST, copy_folder, unpack};
pub use self::kinds::open_model;
pub use self::predictor::{PREDICTION, PREDICTION_TIMEOUT, Predictor};
