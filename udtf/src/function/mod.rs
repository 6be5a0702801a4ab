//! Table functions: the trait, their arguments, and the operator that runs them.

mod arguments;
mod codec;
mod node;
mod operator;
mod partition;
mod signature;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};

pub use self::arguments::{Argument, Arguments, Call, TableArgument, Value};
use self::codec::Origin;
pub use self::codec::SentCall;
pub(crate) use self::node::CallPlanner;
pub use self::partition::Partition;
pub use self::signature::{Parameter, Signature};
use crate::clustering::{Dbscan, GaussianMixture, KMeans, KMeansCentroids, KMeansScores};
use crate::{Name, Result};

/// A function that returns a table, and may take one.
///
/// ```
/// use std::sync::Arc;
/// use tarn_udtf::datafusion::arrow::{array::Int64Array, datatypes::{DataType, Field}};
/// use tarn_udtf::{Arguments, Binding, Result, Signature, TableFunction};
///
/// struct RowCount;
///
/// impl TableFunction for RowCount {
///     fn signature(&self) -> Signature {
///         Signature::new("row_count").table("input")
///     }
///
///     fn bind(&self, _: &Arguments) -> Result<Binding> {
///         Ok(Binding::new([Field::new("rows", DataType::Int64, false)], |partition| {
///             let rows = partition.collect()?.num_rows();
///             partition.emit(vec![Arc::new(Int64Array::from(vec![rows as i64]))])
///         }))
///     }
/// }
/// ```
pub trait TableFunction: Any + Send + Sync {
    /// Its name and parameters.
    fn signature(&self) -> Signature;

    /// Checks one call's arguments while the query is planned, and says what to run.
    fn bind(&self, arguments: &Arguments) -> Result<Binding>;

    /// Operator YAML that describes a form for its arguments, for `SHOW OPERATORS`.
    fn operator(&self) -> Option<&str> {
        None
    }
}

type Run = Box<dyn Fn(&mut Partition) -> Result<()> + Send + Sync>;

/// One call of a [`TableFunction`]: the columns that it returns, and the code that makes the rows.
pub struct Binding {
    schema: SchemaRef,
    run: Run,
    reads: Option<Vec<usize>>,
    /// What another process needs to make the same binding.
    made_by: Option<(Origin, Arguments)>,
}

impl Binding {
    /// `run` is called once for each partition of the table argument, or once if there is none.
    /// It has a thread to itself, so it may block; several partitions may run at the same time.
    pub fn new(
        columns: impl IntoIterator<Item = Field>,
        run: impl Fn(&mut Partition) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let schema = Arc::new(Schema::new(columns.into_iter().collect::<Vec<_>>()));
        Self { schema, run: Box::new(run), reads: None, made_by: None }
    }

    /// Has the partitions hold only these columns of the table argument, in this order. The others
    /// are never read from disk.
    pub fn reading(self, columns: Vec<usize>) -> Self {
        Self { reads: Some(columns), ..self }
    }
}

impl std::fmt::Debug for Binding {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Binding").field("schema", &self.schema).finish_non_exhaustive()
    }
}

/// Table functions by name.
#[derive(Clone)]
pub struct Functions(BTreeMap<String, Arc<dyn TableFunction>>);

impl Functions {
    /// Tarn's own: the clustering functions.
    pub fn built_in() -> Self {
        Self(BTreeMap::new()).with(KMeans).with(KMeansCentroids).with(KMeansScores).with(Dbscan).with(GaussianMixture)
    }

    /// Adds `function`, in place of any other of its name.
    pub fn with(mut self, function: impl TableFunction) -> Self {
        self.0.insert(Name::new([function.signature().name]).key(), Arc::new(function));
        self
    }

    /// The function called `name`.
    pub fn get(&self, name: &Name) -> Option<&dyn TableFunction> {
        self.0.get(&name.key()).map(|function| &**function)
    }

    /// Each function, by name.
    pub fn iter(&self) -> impl Iterator<Item = &dyn TableFunction> {
        self.0.values().map(|function| &**function)
    }

    /// The signature of each, by name.
    pub fn signatures(&self) -> impl Iterator<Item = Signature> {
        self.iter().map(TableFunction::signature)
    }
}
