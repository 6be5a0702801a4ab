//! `CHECK MATERIALIZATION`: the stored values that differ from a recomputation.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast as cast_array;
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use futures::TryStreamExt;
use tarn_common::convert::{comparable, exactly_expr};
use tarn_common::limits::memory_limit;
use tarn_common::rows::{decode_rows, encode_rows};
use tarn_common::{Error, Name, Outcome, Result, text_column};
use tarn_dialect::syntax::{HelpTopic, Parser};
use tarn_windows::Micros;

use super::{offline, online};
use crate::aggregates::Aggregate;
use crate::host::{Host, Writer};
use crate::plan::{SourcePlan, all_stored, column, find_materialization, streamed};
use crate::read::SetReader;
use crate::statement::FeatureStatementKind;
use crate::stored::{
    DefinitionKind, Feature, Materialization, OfflineTable, OnlineSet, Windowed, WindowedFeatures,
    windowed_features,
};

/// The most differences that one check lists.
const MAX_DIFFERENCES: usize = 100_000;
/// What a stored entity takes in a map, beside the bytes of its key and its value.
const ENTRY_OVERHEAD: usize = 128;
/// The relative error within which two floats count as equal.
const TOLERANCE: f64 = 1e-9;

/// The feature, the store, the key, the stored value and the right one.
type Difference = [Option<String>; 5];

/// `CHECK MATERIALIZATION name`.
pub struct Check(Name);

impl FeatureStatementKind for Check {
    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "CHECK MATERIALIZATION",
            &["CHECK MATERIALIZATION name"],
            &["CHECK MATERIALIZATION weekly;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        parser
            .take("CHECK MATERIALIZATION")
            .then(|| parser.name().map(Self))
            .transpose()
    }

    async fn run(self, writer: &dyn Writer) -> Result<Outcome> {
        check(writer, &self.0).await
    }
}

async fn check(writer: &dyn Writer, name: &Name) -> Result<Outcome> {
    let host = writer.host();

    let _lease = writer
        .lease(&find_materialization(host, name)?, true)
        .await?;
    let run = find_materialization(host, name)?;
    let mut found = Vec::new();
    all_stored(host, &run.features)?
        .iter()
        .try_for_each(|feature| host.may_read(feature))?;
    for table in &run.offline {
        check_table(host, &run, table, &mut found).await?;
    }
    // A stream's values are computed as they are read, so none is stored.
    for set in run.online.iter().filter(|_| !run.is_streaming()) {
        check_set(host, &run, set, &mut found).await?;
    }
    let headers = ["feature", "store", "key", "stored", "expected"]
        .into_iter()
        .enumerate();
    Outcome::rows(headers.map(|(index, header)| {
        (
            header,
            text_column(&found, |row: &Difference| row[index].clone()),
        )
    }))
}

/// Appends a `min` and a `max` feature for each float aggregate whose inputs can cancel, such as a
/// sum. Its rounding error is in proportion to those bounds, and not to its value.
///
/// Also returns, for each appended bound, the index of the feature that it belongs to.
fn with_bounds(features: &[Feature], plan: &SourcePlan) -> Result<(Vec<Feature>, Vec<usize>)> {
    let mut all = features.to_vec();
    let mut bounded = Vec::new();
    for (index, (feature, windowed)) in windowed_features(features).into_iter().enumerate() {
        let input = windowed
            .input
            .as_deref()
            .map(|input| plan.expr(input))
            .transpose()?;
        let is_rounded = windowed.aggregate.function.can_cancel()
            && input.is_some_and(|input| input.data_type.is_floating());
        if !is_rounded {
            continue;
        }
        for aggregate in [Aggregate::MIN, Aggregate::MAX] {
            let mut bound = Feature {
                name: Name::new([format!("#bound{}", all.len())]),
                ..feature.clone()
            };
            bound.definition.0 = DefinitionKind::Windowed(Box::new(Windowed {
                aggregate,
                ..windowed.clone()
            }));
            all.push(bound);
            bounded.push(index);
        }
    }
    Ok((all, bounded))
}

/// Compares the encoded rows of one table or set, and records their differences in `found`.
struct RowComparer<'a> {
    store: &'static str,
    features: &'a WindowedFeatures<'a>,
    keys: &'a [FieldRef],
    values: &'a [FieldRef],
    /// The index of the feature that each bound belongs to. See [`with_bounds`].
    bounded: &'a [usize],
    found: &'a mut Vec<Difference>,
}

/// A row in the encoding of the online store, with the bounds of its float inputs.
struct EncodedRow {
    key: Vec<u8>,
    values: Vec<u8>,
    bounds: Vec<f64>,
}

impl RowComparer<'_> {
    /// Encodes a batch that has the keys, the values and the bounds, in that order.
    fn rows(&self, batch: &RecordBatch) -> Result<Vec<EncodedRow>> {
        let (keys, rest) = batch.columns().split_at(self.keys.len());
        let (values, rest) = rest.split_at(self.values.len());
        let bounds = rest[..self.bounded.len()]
            .iter()
            .map(|bound| cast_array(bound, &DataType::Float64));
        let bounds = bounds.collect::<Result<Vec<_>, _>>()?;
        let rows = encode_rows(&keys.iter().map(comparable).collect::<Vec<_>>())?
            .into_iter()
            .zip(encode_rows(values)?);
        let bounds = |row: usize| {
            bounds
                .iter()
                .map(|bound| bound.as_primitive::<Float64Type>().value(row))
                .collect()
        };
        Ok(rows
            .enumerate()
            .map(|(row, (key, values))| EncodedRow {
                key,
                values,
                bounds: bounds(row),
            })
            .collect())
    }

    /// Records a difference for each feature in which the two sides of `key` disagree. A side is
    /// `None` if it has no such row.
    fn compare(&mut self, key: &[u8], stored: Option<&[u8]>, expected: Option<&EncodedRow>) {
        if stored == expected.map(|row| row.values.as_slice())
            || self.found.len() >= MAX_DIFFERENCES
        {
            return;
        }
        let decode = |bytes: &[u8], fields: &[FieldRef]| {
            decode_rows(
                [bytes].into_iter(),
                fields,
                &Vec::from_iter(0..fields.len()),
            )
        };
        let text = |value: &ArrayRef| {
            value
                .is_valid(0)
                .then(|| array_value_to_string(value, 0).ok())
                .flatten()
        };
        let named = |(field, value): (&FieldRef, &ArrayRef)| {
            format!("{}={}", field.name(), text(value).unwrap_or_default())
        };
        let key = decode(key, self.keys).map_or("(damaged)".into(), |key| {
            self.keys
                .iter()
                .zip(&key)
                .map(named)
                .collect::<Vec<_>>()
                .join(", ")
        });

        // The bytes differ, but floats may still be equal within the tolerance.
        let sides = [stored, expected.map(|row| row.values.as_slice())]
            .map(|side| side.map(|bytes| decode(bytes, self.values)));
        for (index, (feature, _)) in self.features.iter().enumerate().take(self.values.len()) {
            let bounds = expected
                .iter()
                .flat_map(|row| row.bounds.iter().zip(self.bounded))
                .filter(|(_, feature_index)| **feature_index == index);
            if let [Some(Ok(a)), Some(Ok(b))] = &sides
                && are_equal(
                    &a[index],
                    &b[index],
                    bounds.fold(0.0, |size, (bound, _)| bound.abs().max(size)),
                )
            {
                continue;
            }
            let [stored, expected] = sides.each_ref().map(|side| match side {
                Some(Ok(values)) => text(&values[index]),
                Some(Err(_)) => Some("(damaged)".into()),
                None => Some("(no row)".into()),
            });
            self.found.push([
                Some(feature.name.base().into()),
                Some(self.store.into()),
                Some(key.clone()),
                stored,
                expected,
            ]);
        }
    }
}

/// Whether two single values are equal. Finite floats may differ by [`TOLERANCE`] times the larger
/// of the expected value `b` and `input_size`.
fn are_equal(a: &ArrayRef, b: &ArrayRef, input_size: f64) -> bool {
    let float = |value: &ArrayRef| {
        value
            .as_primitive_opt::<Float64Type>()?
            .iter()
            .next()?
            .filter(|x| x.is_finite())
    };
    match (float(a), float(b)) {
        (Some(a), Some(b)) => (a - b).abs() <= TOLERANCE * b.abs().max(input_size),
        _ => comparable(a).to_data() == comparable(b).to_data(),
    }
}

/// Compares an online set with a recomputation, and adds the differences to `found`.
async fn check_set(
    host: &dyn Host,
    run: &Materialization,
    set: &OnlineSet,
    found: &mut Vec<Difference>,
) -> Result<()> {
    let features = all_stored(host, &set.features)?;
    let reader = SetReader::open(host, run, set, None)?;
    let Some(stored) = reader.stored() else {
        return Ok(());
    };
    let plan = SourcePlan::of(host, &windowed_features(&features)[0].1.source).await?;
    let (features, bounded) = with_bounds(&features, &plan)?;
    let features = windowed_features(&features);
    let expected = online::rows(host, &plan, &features, run.as_of).await?;
    let types = reader
        .keys()
        .iter()
        .chain(reader.values())
        .map(|field| field.data_type());
    if types
        .zip(expected.schema().fields())
        .any(|(stored, field)| stored != field.data_type())
    {
        return Err(changed_types(run));
    }

    let mut comparer = RowComparer {
        store: "online",
        features: &features,
        keys: reader.keys(),
        values: reader.values(),
        bounded: &bounded,
        found,
    };

    // The stored entities are held in memory, so take as many rounds as that needs. The hash of
    // its key says in which round an entity is compared.
    let mut bytes = 0;
    stored.each_entity(&mut |key, value| bytes += key.len() + value.len() + ENTRY_OVERHEAD)?;
    let context = host.default_state().task_ctx();
    let rounds = bytes.div_ceil(memory_limit(&context) / 4).max(1);
    let memory = MemoryConsumer::new("CHECK MATERIALIZATION").register(context.memory_pool());
    memory.try_grow(bytes / rounds)?;
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let round_of = |key: &[u8]| hasher.hash_one(key) as usize % rounds;
    for round in 0..rounds {
        let mut entries = HashMap::new();
        stored.each_entity(&mut |key, value| {
            if round_of(key) == round {
                entries.insert(key.to_vec(), value);
            }
        })?;

        // Compare each expected row. An entity that is not stored has the values of no events.
        let mut batches = streamed(host, &expected).await?;
        while let Some(batch) = batches.try_next().await? {
            for row in comparer.rows(&batch)? {
                if round_of(&row.key) == round {
                    let value = entries.remove(&row.key);
                    comparer.compare(
                        &row.key,
                        Some(value.as_ref().unwrap_or(&stored.nothing)),
                        Some(&row),
                    );
                }
            }
        }

        // The stored entities that are left over should have the values of no events.
        let nothing = EncodedRow {
            key: Vec::new(),
            values: stored.nothing.clone(),
            bounds: Vec::new(),
        };
        let mut rest: Vec<_> = entries.into_iter().collect();
        rest.sort();
        for (key, value) in &rest {
            comparer.compare(key, Some(value), Some(&nothing));
        }
    }
    Ok(())
}

fn changed_types(run: &Materialization) -> Error {
    Error::new(format!(
        "the columns that {} stored are no longer those of its features",
        run.name
    ))
    .with_help([format!(
        "REFRESH MATERIALIZATION {} writes them again",
        run.name
    )])
}

/// Compares an offline table with a recomputation, and adds the differences to `found`.
///
/// Both sides are sorted together, since a sort spills where a join would run out of memory.
async fn check_table(
    host: &dyn Host,
    run: &Materialization,
    table: &OfflineTable,
    found: &mut Vec<Difference>,
) -> Result<()> {
    let features = all_stored(host, &table.features)?;
    let stored = host.read_offline(table, true).await?;
    let first = windowed_features(&features)[0].1.clone();
    let plan = SourcePlan::of(host, &first.source).await?;
    let (features, bounded) = with_bounds(&features, &plan)?;
    let features = windowed_features(&features);
    let fields = stored.schema().fields().clone();
    let newest = first
        .window
        .to_window()
        .grid
        .map_or(run.as_of, |grid| grid.floor(run.as_of));
    let expected = offline::rows(&plan, &features, Micros::MIN..=newest)?;
    if fields.len() + bounded.len() != expected.schema().fields().len() {
        return Err(changed_types(run));
    }

    // Give both sides the same columns: the stored ones, the bounds, and a flag for the side.
    let side = |rows: LogicalPlan, is_expected: bool| {
        let mut inputs = rows.schema().columns().into_iter().map(Expr::Column);
        let mut columns: Vec<Expr> = fields
            .iter()
            .zip(&mut inputs)
            .map(|(field, input)| exactly_expr(input, field))
            .collect();
        columns.extend(bounded.iter().map(|_| {
            cast(
                inputs.next().unwrap_or(lit(ScalarValue::Null)),
                DataType::Float64,
            )
        }));
        let columns = columns
            .into_iter()
            .chain([lit(is_expected)])
            .zip(0..)
            .map(|(expr, index)| expr.alias(format!("#{index}")));
        LogicalPlanBuilder::from(rows).project(columns)
    };
    let (keys, values) = fields.split_at(first.source.entity.len() + 1);
    let order = (0..keys.len())
        .chain([fields.len() + bounded.len()])
        .map(|index| column(format!("#{index}")).sort(true, true));
    let both = side(stored, false)?
        .union(side(expected, true)?.build()?)?
        .sort(order)?
        .build()?;

    let mut comparer = RowComparer {
        store: "offline",
        features: &features,
        keys,
        values,
        bounded: &bounded,
        found,
    };

    // A stored row sorts just before the expected row of its key, so it waits for the next row.
    let mut batches = streamed(host, &both).await?;
    let mut waiting = None::<EncodedRow>;
    while let Some(batch) = batches.try_next().await? {
        let sides = batch.column(batch.num_columns() - 1).as_boolean().values();
        for (row, is_expected) in comparer.rows(&batch)?.into_iter().zip(sides) {
            if let Some(alone) = waiting.take_if(|stored| !is_expected || stored.key != row.key) {
                comparer.compare(&alone.key, Some(&alone.values), None);
            }
            if is_expected {
                let stored = waiting.take();
                let stored_values = stored.as_ref().map(|stored| stored.values.as_slice());
                comparer.compare(&row.key, stored_values, Some(&row));
            } else {
                waiting = Some(row);
            }
        }
    }
    if let Some(alone) = waiting {
        comparer.compare(&alone.key, Some(&alone.values), None);
    }
    Ok(())
}
