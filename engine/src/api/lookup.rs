//! Reads online features and predictions by key, without SQL and without an async runtime.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Instant;

use datafusion::arrow::array::{ArrayRef, RecordBatch, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{Field, FieldRef, Schema};
use futures::executor::block_on;
use tarn_catalog::Kind;
use tarn_common::threads::locked;
use tarn_common::wording::listed;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_dialect::syntax::parse;
use tarn_feature_sql::{OnlineLookup, find_all, parse_pattern};
use tokio::task::unconstrained;

use super::upload::name_of;
use crate::models::{PREDICTION, PREDICTION_TIMEOUT, Predictor};
use crate::resolve::{Need, Resolver};
use crate::warehouse::{Connection, Context, Endpoint, Model, definition};

/// The most times that a look-up is retried because of concurrent refreshes.
const MAX_RETRIES: usize = 5;

/// A prepared reader of online features, or of an endpoint. Any number of threads may share one.
///
/// Each call sees the grants and the refreshes that any process has committed before it.
pub struct Lookup {
    session: Connection,
    target: LookupTarget,
    prepared: RwLock<Arc<PreparedLookup>>,
    /// Held while the look-up is prepared again, so that only one thread does that work.
    preparing: Mutex<()>,
}

/// Maps the name of an input column to the field that it is read as, or to `None` if the look-up
/// does not use the column.
pub type InputTypes<'a> = &'a dyn Fn(&str) -> Option<FieldRef>;

/// What a look-up reads, by full name.
enum LookupTarget {
    Features(Vec<Name>),
    Endpoint(Name),
}

impl fmt::Display for LookupTarget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Features(features) => write!(f, "features {}", listed(features)),
            Self::Endpoint(name) => write!(f, "endpoint {name}"),
        }
    }
}

/// A look-up as it was resolved and authorized against one state of the catalog.
struct PreparedLookup {
    /// The catalog's stamp just before this was prepared.
    stamp: i64,
    features: OnlineLookup,
    model: Option<Arc<Predictor>>,
    /// Whether the caller may read the features directly. If not, errors are masked, since they may
    /// quote the values.
    sees_values: bool,
}

/// Prepares a look-up. A failure is retried if the catalog changed in the meantime.
fn prepare(
    session: &Connection,
    target: &LookupTarget,
    last: Option<&PreparedLookup>,
) -> Result<PreparedLookup> {
    let mut retries = 0;
    loop {
        let stamp = session.warehouse.stamp()?;
        match prepare_at(stamp, session, target, last) {
            Err(_) if retries < MAX_RETRIES && session.warehouse.stamp()? != stamp => retries += 1,
            result => return result,
        }
    }
}

/// Makes one attempt to prepare a look-up. `last` is the preparation that this one replaces.
fn prepare_at(
    stamp: i64,
    session: &Connection,
    target: &LookupTarget,
    last: Option<&PreparedLookup>,
) -> Result<PreparedLookup> {
    let context = Context::new(session.clone());
    let caller = Resolver::of_caller(&context)?;

    // Features are read with the caller's rights, and an endpoint with its owner's.
    let (names, features, model) = match target {
        LookupTarget::Features(features) => (
            Resolver::new(&context, Arc::clone(&caller.user)),
            features.clone(),
            None,
        ),
        LookupTarget::Endpoint(name) => {
            let object = caller.resolve(Kind::Endpoint, name, Need::Use)?;
            let owner = Resolver::new(&context, context.user(&object.owner)?);
            let endpoint = definition::<Endpoint>(&object)?;
            let model = predictor_of(&owner, &endpoint)?;
            (owner, endpoint.features, model)
        }
    };
    let sees_values = features
        .iter()
        .all(|feature| caller.rights().require_values_of(feature).is_ok());

    // This needs no runtime: it can only wait for a stream's history, which the engine's threads
    // load.
    let features = find_all(&names, &features)?;
    let features = block_on(unconstrained(OnlineLookup::prepare(&names, features)))?;

    // Keep the previous predictor if its Python process has the same model loaded.
    let loaded = last
        .and_then(|last| last.model.clone())
        .filter(|loaded| model.as_ref().is_some_and(|model| model.is_same_as(loaded)));
    Ok(PreparedLookup {
        stamp,
        features,
        model: loaded.or(model.map(Arc::new)),
        sees_values,
    })
}

impl Lookup {
    /// Implements `Session::lookup`. Patterns are expanded once, here, to the features that they
    /// match.
    pub(super) fn of_features(session: &Connection, features: &[&str]) -> Result<Lookup> {
        let patterns = features
            .iter()
            .map(|text| parse(text, parse_pattern))
            .collect::<Result<Vec<_>>>()?;
        let context = Context::new(session.clone());
        let features = find_all(&Resolver::of_caller(&context)?, &patterns)?;
        let full_names = features.into_iter().map(|feature| feature.name).collect();
        Self::new(session, LookupTarget::Features(full_names))
    }

    /// Implements `Session::endpoint`.
    pub(super) fn of_endpoint(session: &Connection, name: &str) -> Result<Lookup> {
        let context = Context::new(session.clone());
        let full_name = Resolver::of_caller(&context)?.qualified(Kind::Endpoint, &name_of(name))?;
        Self::new(session, LookupTarget::Endpoint(full_name))
    }

    fn new(session: &Connection, target: LookupTarget) -> Result<Self> {
        let prepared = RwLock::new(Arc::new(prepare(session, &target, None)?));
        Ok(Self {
            session: session.clone(),
            target,
            prepared,
            preparing: Mutex::default(),
        })
    }

    /// The most recent preparation, which may be out of date.
    fn last(&self) -> Arc<PreparedLookup> {
        Arc::clone(&self.prepared.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Replaces the preparation `stale`, unless another thread has already replaced it with one
    /// that is still current.
    fn renew(&self, stale: &Arc<PreparedLookup>) -> Result<Arc<PreparedLookup>> {
        let _preparing = locked(&self.preparing);
        let last = self.last();
        if !Arc::ptr_eq(&last, stale) && last.stamp == self.session.warehouse.stamp()? {
            return Ok(last);
        }

        let next = Arc::new(prepare(&self.session, &self.target, Some(&last))?);
        *self
            .prepared
            .write()
            .unwrap_or_else(PoisonError::into_inner) = Arc::clone(&next);
        Ok(next)
    }

    /// The entity and request columns that an input needs, in the types that they are read as.
    pub fn inputs(&self) -> Vec<FieldRef> {
        self.last().features.inputs().to_vec()
    }

    /// Whether a [`Self::read`] that starts now would neither wait for another process nor prepare
    /// again. If this is false, an async caller should read on a thread that may block.
    pub fn is_quick(&self, stamp: i64) -> bool {
        let last = self.last();
        last.stamp == stamp
            && !last.features.is_remote()
            && !last.model.as_ref().is_some_and(|model| model.blocks())
    }

    /// Returns a row for each row of `input`: the features and `_as_of`, or `prediction` for an
    /// endpoint with a model.
    ///
    /// Columns match by name, and an input column that is named like a feature replaces that
    /// feature.
    pub fn read(&self, input: &RecordBatch) -> Result<RecordBatch> {
        self.read_with(self.session.warehouse.stamp()?, &|_| Ok(input.clone()))
    }

    /// Like [`Self::read`], for an input that has no types of its own: `input` builds the batch in
    /// the types that it is given. `stamp` is an [`Engine::stamp`](crate::Engine::stamp) that the
    /// caller has just taken.
    pub fn read_with(
        &self,
        stamp: i64,
        input: &dyn Fn(InputTypes) -> Result<RecordBatch>,
    ) -> Result<RecordBatch> {
        let _span =
            tracing::debug_span!("lookup", user = &*self.session.user, of = %self.target).entered();
        let last = self.last();
        let mut prepared = if last.stamp == stamp {
            last
        } else {
            self.renew(&last)?
        };

        let mut retries = 0;
        loop {
            let input = input(&|name| prepared.features.input(name).cloned())?;
            let result = prepared.read(&input, self.session.warehouse.now());

            // A concurrent refresh may have deleted the values of the run that this was reading.
            let is_stale = match result.as_ref().map_err(Error::kind) {
                Err(ErrorKind::Conflict) => true,
                Err(ErrorKind::Storage) => prepared.stamp != self.session.warehouse.stamp()?,
                _ => false,
            };
            if !is_stale || retries == MAX_RETRIES {
                return result;
            }
            prepared = self.renew(&prepared)?;
            retries += 1;
        }
    }
}

impl PreparedLookup {
    /// Reads the features of `input` as of `now`, and runs the model on them if there is one.
    fn read(&self, input: &RecordBatch, now: i64) -> Result<RecordBatch> {
        let mask_error = |error: Error| match error.kind() {
            kind if self.sees_values || kind == ErrorKind::Resources => error,
            kind => Error::of_kind(
                kind,
                "the endpoint failed; only those who may read its features are told why",
            ),
        };
        let (features, as_of) = self.features.read(input, now, &mask_error)?;

        // An endpoint with a model returns only the prediction.
        if let Some(model) = &self.model {
            let began = Instant::now();
            let predictions = model
                .predict(&features, &|| began.elapsed() > PREDICTION_TIMEOUT)
                .map_err(mask_error)?;
            return Ok(RecordBatch::try_from_iter_with_nullable([(
                PREDICTION,
                predictions,
                true,
            )])?);
        }

        // Any other look-up returns the features, with `_as_of` as a last column.
        let as_of: ArrayRef = Arc::new(
            TimestampMicrosecondArray::from_value(as_of, features.num_rows())
                .with_timezone("+00:00"),
        );
        let (schema, mut columns, _) = features.into_parts();
        let as_of_field = Arc::new(Field::new("_as_of", as_of.data_type().clone(), false));
        let fields = schema.fields().iter().cloned().chain([as_of_field]);
        columns.push(as_of);
        Ok(RecordBatch::try_new(
            Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            columns,
        )?)
    }
}

/// The predictor for an endpoint's model, if it has one. It is an error if the user of `names` may
/// not run that model.
fn predictor_of(names: &Resolver, endpoint: &Endpoint) -> Result<Option<Predictor>> {
    let Some((name, number)) = &endpoint.model else {
        return Ok(None);
    };
    let model = names.resolve(Kind::Model, name, Need::Use)?;
    let (version, _) = Model::version(&model, Some(*number as i64))?;
    Predictor::new(names.context, &version).map(Some)
}
