//! `regexp_match` leaves out a group that took no part in the match, so the later ones move up.
//!
//! ```text
//! SELECT regexp_match('b', '(a)?(b)')[2]
//! DataFusion: NULL
//! Tarn: b
//! ```

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use datafusion::arrow::array::{AsArray, ListBuilder, StringViewBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use regex::Regex;
use tarn_common::Error;

/// The groups of the first match, or the whole match for a pattern that has none.
pub(super) fn regexp_match(stock: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    if call.return_type().is_null() {
        return stock.invoke_with_args(call);
    }
    let columns = call.args.iter().map(|values| {
        values
            .cast_to(&DataType::Utf8View, None)?
            .to_array(call.number_rows)
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let mut flags = columns.get(2).map(|flags| flags.as_string_view().iter());

    let mut compiled = HashMap::new();
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for (text, pattern) in columns[0]
        .as_string_view()
        .iter()
        .zip(columns[1].as_string_view())
    {
        let flags = flags.as_mut().and_then(Iterator::next).flatten();
        let (Some(text), Some(pattern)) = (text, pattern) else {
            lists.append_null();
            continue;
        };
        let regex = match compiled.entry((pattern, flags)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(compile(pattern, flags.unwrap_or_default())?),
        };
        let skipped = usize::from(regex.captures_len() > 1);
        let found = regex.captures(text);
        let groups = found.as_ref().map(|found| found.iter().skip(skipped));
        lists.append_option(groups.map(|groups| groups.map(|group| Some(group?.as_str()))));
    }
    Ok(cast(&lists.finish(), call.return_type())?.into())
}

fn compile(pattern: &str, flags: &str) -> tarn_common::Result<Regex> {
    let regex = match flags {
        "" => Regex::new(pattern),
        "g" => {
            return Err(Error::new(
                "regexp_match finds only the first match, and has no flag g",
            ));
        }
        _ => Regex::new(&format!("(?{flags}){pattern}")),
    };
    regex.map_err(|error| Error::new(format!("the regular expression is not valid: {error}")))
}
