//! `POST /serving-endpoints/{name}/invocations`

use std::sync::Arc;

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tarn_common::rows::decode_rows;
use tarn_common::rows::json::{self, Members, RawValue, Unknown};
use tarn_engine::arrow::array::{RecordBatch, RecordBatchOptions};
use tarn_engine::arrow::datatypes::{FieldRef, Fields, Schema};
use tarn_engine::{Error, JsonRows, Lookup, Result};

use crate::app::AppState;
use crate::blocking;
use crate::body::{self, Path};
use crate::caller::Caller;
use crate::failure::Failure;

const MAX_RECORDS: usize = 10_000;
/// A longer body is handled on a blocking thread, where it holds up no other request.
const QUICK_BYTES: usize = 4096;

/// The body of a request. It must have exactly one of the two fields.
#[derive(Deserialize)]
struct Invocation<'a> {
    #[serde(borrow)]
    dataframe_records: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    dataframe_split: Option<Split<'a>>,
}

/// Records as arrays of values, with the columns' names given once.
#[derive(Deserialize)]
struct Split<'a> {
    columns: Vec<String>,
    #[serde(borrow)]
    data: Vec<&'a RawValue>,
}

/// Answers a small request to a prepared look-up on this thread, and any other on a blocking one.
pub async fn invoke(
    app: AppState,
    caller: Caller,
    Path(name): Path<String>,
    request: Request,
) -> Result<Response, Failure> {
    let text = body::text(request).await?;
    let key = (caller.session.user().to_owned(), name.to_lowercase());
    let out = match app.lookups.find(&key, &caller.session) {
        Some(lookup) if text.len() <= QUICK_BYTES && lookup.is_quick(caller.stamp) => {
            answer(&lookup, caller.stamp, &text)
        }
        cached => {
            blocking(move || {
                let lookup = match cached {
                    Some(lookup) => lookup,
                    None => app.lookups.prepare(key, &caller.session)?,
                };
                answer(&lookup, caller.stamp, &text)
            })
            .await
        }
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], out?).into_response())
}

/// Looks up the records in the body `text`, and returns the body of the response.
fn answer(lookup: &Lookup, stamp: i64, text: &str) -> Result<Vec<u8>, Failure> {
    let invocation: Invocation = json::parse(text)?;
    let (rows, columns) = match (&invocation.dataframe_records, &invocation.dataframe_split) {
        (Some(records), None) => (records, None),
        (None, Some(split)) => (&split.data, Some(&split.columns)),
        _ => {
            return Err(Failure::invalid(
                "the body needs either dataframe_records or dataframe_split",
            ));
        }
    };
    if rows.len() > MAX_RECORDS {
        return Err(Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("{} records are past the limit of {MAX_RECORDS}", rows.len()),
        ));
    }

    // Parse the records. The first one decides which of the endpoint's inputs are given.
    let records = rows.iter().zip(1..).map(|(row, number)| {
        record(row, columns).map_err(|error| error.within(format_args!("record {number}")))
    });
    let records = records.collect::<Result<Vec<_>>>()?;
    let result = lookup.read_with(stamp, &|field_for| match records.first() {
        Some(first) => batch(
            &records,
            first
                .0
                .iter()
                .filter_map(|(name, _)| field_for(name))
                .collect(),
            field_for,
        ),
        None => Ok(RecordBatch::new_empty(Arc::new(Schema::new(
            lookup.inputs(),
        )))),
    })?;

    // Features come with their time, so a single column is a prediction.
    let (start, mut rows) = match result.num_columns() {
        1 => (r#"{"predictions":["#, JsonRows::values()),
        _ => (r#"{"outputs":["#, JsonRows::objects(result.schema_ref())),
    };
    let mut out = Vec::with_capacity(1024);
    out.extend(start.bytes());
    rows.write(&result, &mut out)?;
    out.extend(b"]}");
    Ok(out)
}

/// Parses one record: an object, or with `columns` an array that has a value for each.
fn record<'a>(row: &'a RawValue, columns: Option<&'a Vec<String>>) -> Result<Members<'a>> {
    let Some(columns) = columns else {
        return json::parse(row.get());
    };
    match json::parse::<Vec<&RawValue>>(row.get())? {
        values if values.len() == columns.len() => Ok(Members(
            columns.iter().map(Into::into).zip(values).collect(),
        )),
        values => Err(Error::new(format!(
            "it has {} values for {} columns",
            values.len(),
            columns.len()
        ))),
    }
}

/// Builds a batch of `fields`, which are those of the first record. Every record must have the same
/// ones: taking a missing one for NULL would answer for an unknown key, or replace a feature.
fn batch(
    records: &[Members],
    fields: Fields,
    field_for: &dyn Fn(&str) -> Option<FieldRef>,
) -> Result<RecordBatch> {
    let encode = |record: &Members, is_first: bool| {
        if !is_first {
            check_same_fields(record, &fields, field_for)?;
        }
        let mut row = Vec::new();
        record
            .encode(&fields, Unknown::Ignore, &mut row)
            .map(|()| row)
    };
    let rows = records.iter().zip(1..).map(|(record, number)| {
        encode(record, number == 1).map_err(|error| error.within(format_args!("record {number}")))
    });
    let columns = decode_rows(
        rows.collect::<Result<Vec<_>>>()?.iter().map(Vec::as_slice),
        &fields,
        &Vec::from_iter(0..fields.len()),
    )?;
    let options = RecordBatchOptions::new().with_row_count(Some(records.len()));
    Ok(RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields)),
        columns,
        &options,
    )?)
}

/// Fails unless `record` gives exactly `fields`, which are those of the first record.
fn check_same_fields(
    record: &Members,
    fields: &Fields,
    field_for: &dyn Fn(&str) -> Option<FieldRef>,
) -> Result<()> {
    let given: Vec<FieldRef> = record
        .0
        .iter()
        .filter_map(|(name, _)| field_for(name))
        .collect();
    if let Some(lacking) = fields.iter().find(|field| !given.contains(field)) {
        return Err(Error::new(format!(
            "it lacks `{}`, which record 1 has",
            lacking.name()
        )));
    }
    if let Some(extra) = given
        .iter()
        .find(|field| fields.find(field.name()).is_none())
    {
        return Err(Error::new(format!(
            "it has `{}`, which record 1 lacks",
            extra.name()
        )));
    }
    Ok(())
}
