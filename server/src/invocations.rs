//! `POST /serving-endpoints/{name}/invocations`

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tarn_common::rows::decode_rows;
use tarn_common::rows::json::{self, Members, RawValue, Unknown};
use tarn_engine::arrow::array::{RecordBatch, RecordBatchOptions};
use tarn_engine::arrow::datatypes::{FieldRef, Fields, Schema};
use tarn_engine::{Error, JsonRows, Lookup, Result, Session};

use crate::app::State;
use crate::blocking;
use crate::body::{self, Path};
use crate::caller::Caller;
use crate::failure::Failure;

const MAX_RECORDS: usize = 10_000;
/// A longer body is worked on where it holds up no other request.
const QUICK_BYTES: usize = 4096;

#[derive(Deserialize)]
struct Invocation<'a> {
    #[serde(borrow)]
    dataframe_records: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    dataframe_split: Option<Split<'a>>,
}

#[derive(Deserialize)]
struct Split<'a> {
    columns: Vec<String>,
    #[serde(borrow)]
    data: Vec<&'a RawValue>,
}

pub async fn invoke(
    app: State,
    caller: Caller,
    Path(name): Path<String>,
    request: Request,
) -> Result<Response, Failure> {
    let (text, key) = (
        body::text(request).await?,
        (caller.session.user().to_owned(), name.to_lowercase()),
    );
    let out = match app.lookups.find(&key, &caller.session) {
        Some(lookup) if text.len() <= QUICK_BYTES && lookup.is_quick(caller.stamp) => {
            answer(&lookup, caller.stamp, &text)
        }
        known => {
            let lookup = move |app: State, session: &Session| {
                known.map_or_else(|| app.lookups.prepare(key, session), Ok)
            };
            blocking(move || answer(&*lookup(app, &caller.session)?, caller.stamp, &text)).await
        }
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], out?).into_response())
}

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

/// The records' `fields`, which are those of the first. Taking one that another lacks for NULL
/// would answer for an unknown key, or replace a feature.
fn batch(
    records: &[Members],
    fields: Fields,
    field_for: &dyn Fn(&str) -> Option<FieldRef>,
) -> Result<RecordBatch> {
    let encode = |record: &Members, is_first: bool| {
        let own: Vec<FieldRef> = record
            .0
            .iter()
            .filter(|_| !is_first)
            .filter_map(|(name, _)| field_for(name))
            .collect();
        if let Some(lacking) = fields
            .iter()
            .find(|field| !is_first && !own.contains(field))
        {
            return Err(Error::new(format!(
                "it lacks `{}`, which record 1 has",
                lacking.name()
            )));
        }
        if let Some(extra) = own.iter().find(|field| fields.find(field.name()).is_none()) {
            return Err(Error::new(format!(
                "it has `{}`, which record 1 lacks",
                extra.name()
            )));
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
