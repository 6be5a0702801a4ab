//! The built-in clustering functions.

mod density;
mod interrupt;
mod k_means;
mod labelling;
mod model;
mod numbers;
mod summaries;

pub use self::density::{Dbscan, GaussianMixture};
pub use self::k_means::KMeans;
pub use self::model::{FitKMeans, KMeansModel};
pub use self::summaries::{KMeansCentroids, KMeansScores};

/// The operator YAML of a built-in function: its own file, then the fields that it shares.
macro_rules! operator {
    ($own:literal $(, $shared:literal)*) => {
        Some(concat!(
            "schema: custom-operator-v0.1.0\ntype: uc-udtf\nversion: '1.0.0'\n",
            "ports: {input: [{name: input_data, title: Rows}], ",
            "output: [{name: output, title: Result}]}\n",
            include_str!(concat!("operators/", $own, ".yaml")),
            $(include_str!(concat!("operators/fields/", $shared, ".yaml")),)*
        ))
    };
}
use operator;
