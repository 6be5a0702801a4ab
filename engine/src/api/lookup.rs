//! Online features and predictions by key, with no SQL and no runtime in between.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{Field, FieldRef, Schema};
use tarn_catalog::Kind;
use tarn_common::threads::locked;
use tarn_common::wording::listed;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_dialect::syntax::parse;
use tarn_feature_sql::{OnlineLookup, find_all, parse_pattern};

use super::upload::name_of;
use crate::models::{PATIENCE, PREDICTION, Predictor};
use crate::resolve::{Need, Resolver};
use crate::warehouse::{Connection, Context, Endpoint, Model, definition};

/// How often a look-up starts again because refreshes have overtaken it.
const MAX_RETRIES: usize = 5;

/// A prepared reader of online features, or of an endpoint. Any number of threads may share one.
///
/// Each call sees the grants and the refreshes that any process has committed before it.
pub struct Lookup {
    session: Connection,
    target: LookupTarget,
    prepared: RwLock<Arc<Prepared>>,
    /// Held while it is prepared again.
    preparing: Mutex<()>,
}

/// What an input column of some name is read as, if it is used.
pub type InputTypes<'a> = &'a dyn Fn(&str) -> Option<FieldRef>;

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

struct Prepared {
    stamp: i64,
    features: OnlineLookup,
    model: Option<Arc<Predictor>>,
    /// Whether the caller may see the features' values by other routes, and so in an error too.
    sees_values: bool,
}

fn prepare(
    session: &Connection,
    target: &LookupTarget,
    last: Option<&Prepared>,
) -> Result<Prepared> {
    let mut retries = 0;
    loop {
        let stamp = session.warehouse.stamp()?;
        match prepare_at(stamp, session, target, last) {
            Err(_) if retries < MAX_RETRIES && session.warehouse.stamp()? != stamp => retries += 1,
            result => return result,
        }
    }
}

fn prepare_at(
    stamp: i64,
    session: &Connection,
    target: &LookupTarget,
    last: Option<&Prepared>,
) -> Result<Prepared> {
    let context = Context::new(session.clone());
    let caller = Resolver::of_caller(&context)?;
    let (names, features, model) = match target {
        LookupTarget::Features(features) => (
            Resolver::new(&context, Arc::clone(&caller.user)),
            features.clone(),
            None,
        ),
        LookupTarget::Endpoint(name) => {
            let object = caller.resolve(Kind::Endpoint, name, Need::Use)?;
            let (owner, endpoint) = (
                Resolver::new(&context, context.user(&object.owner)?),
                definition::<Endpoint>(&object)?,
            );
            let model = predictor_of(&owner, &endpoint)?;
            (owner, endpoint.features, model)
        }
    };
    let sees_values = features
        .iter()
        .all(|feature| caller.rights().require_values_of(feature).is_ok());
    // The one thing that this can wait for is a stream's history, which the engine's threads load.
    let features = futures::executor::block_on(tokio::task::unconstrained(OnlineLookup::prepare(
        &names,
        find_all(&names, &features)?,
    )))?;
    let loaded = last
        .and_then(|last| last.model.clone())
        .filter(|loaded| model.as_ref().is_some_and(|model| model.is_same_as(loaded)));
    Ok(Prepared {
        stamp,
        features,
        model: loaded.or(model.map(Arc::new)),
        sees_values,
    })
}

impl Lookup {
    pub(super) fn of_features(session: &Connection, features: &[&str]) -> Result<Lookup> {
        let patterns = features
            .iter()
            .map(|text| parse(text, parse_pattern))
            .collect::<Result<Vec<_>>>()?;
        let context = Context::new(session.clone());
        let features = find_all(&Resolver::of_caller(&context)?, &patterns)?;
        Self::new(
            session,
            LookupTarget::Features(features.into_iter().map(|feature| feature.name).collect()),
        )
    }

    pub(super) fn of_endpoint(session: &Connection, name: &str) -> Result<Lookup> {
        let context = Context::new(session.clone());
        Self::new(
            session,
            LookupTarget::Endpoint(
                Resolver::of_caller(&context)?.qualified(Kind::Endpoint, &name_of(name))?,
            ),
        )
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

    fn last(&self) -> Arc<Prepared> {
        Arc::clone(&self.prepared.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Prepares it again, unless another thread has since `stale` was.
    fn renew(&self, stale: &Arc<Prepared>) -> Result<Arc<Prepared>> {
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
    /// again. An async caller should make any other on a thread that may block.
    pub fn is_quick(&self, stamp: i64) -> bool {
        let last = self.last();
        last.stamp == stamp
            && !last.features.is_remote()
            && !last.model.as_ref().is_some_and(|model| model.blocks())
    }

    /// A row for each row of `input`: the features and `_as_of`, or else `prediction`.
    ///
    /// Columns match by name, and one that is named like a feature replaces that feature.
    pub fn read(&self, input: &RecordBatch) -> Result<RecordBatch> {
        self.read_with(self.session.warehouse.stamp()?, &|_| Ok(input.clone()))
    }

    /// Like [`Self::read`], as of an [`Engine::stamp`](crate::Engine::stamp) that was just taken,
    /// for an input that has no types of its own.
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
            // A refresh that has committed meanwhile may have deleted the values of the run before.
            let is_overtaken = match result.as_ref().map_err(Error::kind) {
                Err(ErrorKind::Conflict) => true,
                Err(ErrorKind::Storage) => prepared.stamp != self.session.warehouse.stamp()?,
                _ => false,
            };
            if !is_overtaken || retries == MAX_RETRIES {
                return result;
            }
            prepared = self.renew(&prepared)?;
            retries += 1;
        }
    }
}

impl Prepared {
    fn read(&self, input: &RecordBatch, now: i64) -> Result<RecordBatch> {
        let told = |error: Error| match error.kind() {
            kind if self.sees_values || kind == ErrorKind::Resources => error,
            kind => Error::of_kind(
                kind,
                "the endpoint failed; only those who may read its features are told why",
            ),
        };
        let (features, as_of) = self.features.read(input, now, &told)?;
        if let Some(model) = &self.model {
            let began = std::time::Instant::now();
            let predictions = model
                .predict(&features, &|| began.elapsed() > PATIENCE)
                .map_err(told)?;
            return Ok(RecordBatch::try_from_iter_with_nullable([(
                PREDICTION,
                predictions,
                true,
            )])?);
        }
        let as_of: ArrayRef = Arc::new(
            TimestampMicrosecondArray::from_value(as_of, features.num_rows())
                .with_timezone("+00:00"),
        );
        let (schema, mut columns, _) = features.into_parts();
        let fields = schema.fields().iter().cloned().chain([Arc::new(Field::new(
            "_as_of",
            as_of.data_type().clone(),
            false,
        ))]);
        columns.push(as_of);
        Ok(RecordBatch::try_new(
            Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            columns,
        )?)
    }
}

/// The model of an endpoint, if it has one and the user may run that.
fn predictor_of(names: &Resolver, endpoint: &Endpoint) -> Result<Option<Predictor>> {
    let Some((name, number)) = &endpoint.model else {
        return Ok(None);
    };
    let (version, _) = Model::version(
        &names.resolve(Kind::Model, name, Need::Use)?,
        Some(*number as i64),
    )?;
    Predictor::new(names.context, &version).map(Some)
}
