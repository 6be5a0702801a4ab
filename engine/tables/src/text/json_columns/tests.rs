//! Reads records into columns, and writes them back as JSON.

use proptest::prelude::*;
use serde_json::Value;

use super::*;

fn chunk(text: &str) -> Chunk {
    Chunk {
        text: text.into(),
        first_line: 1,
        is_last: true,
    }
}

/// The value that `column` has in `row`, as JSON.
fn written(column: &JsonColumn, row: u32) -> String {
    let find = |rows: &[u32]| rows.binary_search(&row).ok();
    let text = match column {
        JsonColumn::Nothing => None,
        JsonColumn::Scalars(scalars) => {
            let found = scalars.iter().find(|scalar| scalar.row == row);
            found.map(|scalar| match scalar.is_quoted {
                true => serde_json::to_string(&scalar.text).unwrap(),
                false => scalar.text.to_string(),
            })
        }
        JsonColumn::Arrays(arrays) => find(&arrays.rows).map(|index| {
            let start = index.checked_sub(1).map_or(0, |last| arrays.ends[last]);
            let items = (start..arrays.ends[index]).map(|item| {
                assert_eq!(arrays.row_of(item), row);
                written(&arrays.items, item)
            });
            format!("[{}]", Vec::from_iter(items).join(","))
        }),
        JsonColumn::Objects(objects) => find(&objects.rows).map(|_| members(objects, row)),
    };
    text.unwrap_or("null".into())
}

/// The object in `row`, with its keys sorted and in lower case, and without its nulls.
fn members(objects: &Objects, row: u32) -> String {
    let mut members = Vec::from_iter(objects.members.iter().map(|member| {
        format!(
            "{:?}:{}",
            member.name.to_lowercase(),
            written(&member.values, row)
        )
    }));
    members.retain(|member| !member.ends_with(":null"));
    members.sort();
    format!("{{{}}}", members.join(","))
}

/// Each record, as JSON.
fn read(text: &str) -> Result<Vec<String>, String> {
    let chunk = chunk(text);
    let all = JsonRecords::of(&chunk, &|_| true).map_err(|error| error.message().to_owned())?;
    let rows = 0..all.offsets.len() as u32;
    Ok(rows.map(|row| members(&all.objects, row)).collect())
}

/// An object of some of `members`.
fn objects(members: Vec<(&'static str, BoxedStrategy<Value>)>) -> BoxedStrategy<Value> {
    let members = members
        .into_iter()
        .map(|(key, value)| prop::option::of((Just(key.to_owned()), value)));
    let object = |members: Vec<Option<_>>| Value::Object(members.into_iter().flatten().collect());
    Vec::from_iter(members).prop_map(object).boxed()
}

fn arrays(items: BoxedStrategy<Value>) -> BoxedStrategy<Value> {
    let items = prop_oneof![Just(Value::Null), items.clone(), items];
    prop::collection::vec(items, 0..3).prop_map_into().boxed()
}

fn records() -> BoxedStrategy<Value> {
    let scalars = prop_oneof![
        any::<i64>().prop_map_into::<Value>(),
        (-1e20..1e20).prop_map_into::<Value>(),
        any::<bool>().prop_map_into::<Value>(),
        "[a\"\\\\\né{,]{0,12}".prop_map_into::<Value>(),
    ]
    .boxed();
    let inner = objects(vec![("a", scalars.clone()), ("b", arrays(scalars.clone()))]);
    objects(vec![
        ("a", scalars),
        ("b key of more than 16 bytes", inner.clone()),
        ("c\"", arrays(arrays(inner))),
    ])
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn records_come_back_as_they_were_written(records in prop::collection::vec(records(), 0..6)) {
        let lines = Vec::from_iter(records.iter().map(Value::to_string));
        prop_assert_eq!(&read(&lines.join("\n")).unwrap(), &lines);
        prop_assert_eq!(&read(&serde_json::to_string_pretty(&records).unwrap()).unwrap(), &lines);
    }
}

#[test]
fn a_record_is_read_alike_whether_its_keys_are_known_or_not() {
    let values = [
        "1",
        "1.",
        "-2.5e3",
        "1x",
        "\"\"",
        "\"é\\n\"",
        "\"x",
        "null",
        "[1,]",
        "{\"a\":2}",
        "",
    ];
    let forms = [
        "{\"a\":#,\"b\":#}",
        "{ \"b\" : # , \"A\" : # , }",
        "{\"b\":#}",
        "{\"a\":#,\"a\":#}",
        "{\"a\":# \"b\":#}",
    ];
    for (form, x, y) in forms.iter().flat_map(|form| {
        values
            .iter()
            .flat_map(move |x| values.map(|y| (form, x, y)))
    }) {
        let record = form.replacen('#', x, 1).replacen('#', y, 1);
        let second =
            read(&format!("{{\"a\":null,\"b\":null}}{record}")).map(|rows| rows[1..].to_vec());
        assert_eq!(second, read(&record), "{record}");
    }
}

#[test]
fn an_array_that_opens_among_lines_is_counted() {
    let mut open_arrays = 0;
    crate::text::json::whole_records(b"{}\n[{}\n{}\n", &mut open_arrays);
    assert_eq!(open_arrays, 1);
}

#[test]
fn numbers_keep_their_digits() {
    let record = r#"{"a":[1.10,12345678901234567890123,NaN,-Infinity]}"#;
    assert_eq!(read(record).unwrap(), [record]);
}

#[test]
fn an_empty_string_and_a_raw_tab_are_read() {
    assert_eq!(read("{\"a\": \"a\tb\"}"), read(r#"{"a": "a\tb"}"#));
    assert!(read(r#"{"": ""}"#).is_ok());
}

#[test]
fn a_comma_after_the_last_item_changes_nothing() {
    assert_eq!(
        read(r#"[{"a": [1, ], "b": "\u00e9",},]"#),
        read(r#"{"a": [1], "b": "é"}"#)
    );
    for stray in [r#"{"a": [1,,]}"#, r#"{"a": [,]}"#, "{,}"] {
        assert!(read(stray).is_err(), "{stray}");
    }
}

#[test]
fn an_error_names_its_line_and_what_is_there() {
    for (text, error) in [
        ("{}\n{\"a\" 1}", "line 2: expected a colon, found `1}`"),
        ("{\"a\": 1 2}", "line 1: expected a comma or }, found `2}`"),
        (
            "{\"a\": oops}",
            "line 1: expected a JSON value, found `oops}`",
        ),
        ("{\"a\": \"x}\n", "line 1: a quote is never closed"),
    ] {
        assert_eq!(read(text).unwrap_err(), error);
    }
}
