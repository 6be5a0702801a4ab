"""The scalar functions and operators, with the spelling that gives the same result in each engine.

Where the spellings differ in more than a name, Tarn follows docs/sql.md or DataFusion's manual, and DuckDB's
spelling reproduces that.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from .. import datatypes as t
from ..datatypes import APPROXIMATE, BIGINT, BOOLEAN, DATE, DECIMAL, DOUBLE, INT, INTERVAL, PRICE, TEXT, Kind, Type
from ..tree.expressions import Template

COMPARISONS = "=|=|<>|<|<=|>|>="


@dataclass(frozen=True)
class Function:
    result: Type
    parameters: tuple[Type, ...]
    tarn: str
    duckdb: str = ""
    options: str = ""
    """The alternatives for `$` in the spellings, separated by `|`."""
    guard: str = ""
    """The condition that a row must meet, if the function fails on others."""

    def template(self, option: str) -> Template:
        return Template(self.tarn.replace("$", option), self.duckdb.replace("$", option))


def cast(source: Type, target: Type, keyword: str = "CAST") -> Function:
    return Function(target, (source,), f"{keyword}({{0}} AS {target.tarn})", f"{keyword}({{0}} AS {target.duckdb})")


def logic() -> Iterator[Function]:
    yield Function(BOOLEAN, (BOOLEAN,), "({0} IS $)", options="TRUE|NOT TRUE|FALSE|NOT FALSE|UNKNOWN|NOT UNKNOWN")
    yield cast(BOOLEAN, INT)
    yield cast(BOOLEAN, TEXT)
    yield cast(BIGINT, BOOLEAN)


def conditionals(type: Type) -> Iterator[Function]:
    yield Function(type, (BOOLEAN, type, type), "CASE WHEN {0} THEN {1} ELSE {2} END")
    yield Function(type, (BOOLEAN, type), "CASE WHEN {0} THEN {1} END")
    yield Function(type, (BOOLEAN, type, BOOLEAN, type), "CASE WHEN {0} THEN {1} WHEN {2} THEN {3} END")
    yield Function(type, (BIGINT, type, type, type), "CASE {0} WHEN 1 THEN {1} WHEN $ THEN {2} ELSE {3} END", "", "1|2")
    yield Function(type, (type, type), "coalesce({0}, {1})")
    yield Function(type, (type, type, type), "coalesce({0}, {1}, {2})")
    if type.kind is not Kind.MAP:
        yield Function(type, (type, type), "nullif({0}, {1})")
        for name, beats in (("greatest", ">"), ("least", "<")):
            # DuckDB's two functions compare intervals part by part, unlike its operators.
            by_length = f"CASE WHEN {{0}} IS NULL OR {{1}} {beats} {{0}} THEN {{1}} ELSE {{0}} END"
            yield Function(type, (type, type), f"{name}({{0}}, {{1}})", by_length if type == INTERVAL else "")


def mixed_types() -> Iterator[Function]:
    """Operands of different types, which the engine must coerce."""
    for narrow, wide in t.WIDENINGS:
        yield cast(narrow, wide)
        yield Function(wide, (narrow, wide), "coalesce({0}, {1})")
        yield Function(wide, (wide, BOOLEAN, narrow), "CASE WHEN {1} THEN {0} ELSE {2} END")
        yield Function(wide, (narrow, BOOLEAN, wide), "CASE WHEN {1} THEN {0} ELSE {2} END")
        if not wide.parts:
            yield Function(wide, (narrow, wide), "$({0}, {1})", options="greatest|least")
            yield Function(wide, (narrow, wide), "([{0}, {1}])[$]", options="1|2")

    comparable = [(integer, other) for integer in t.ANY_INTEGERS for other in (BIGINT, t.ANY_BIGINT)]
    comparable += [(INT, PRICE), (BIGINT, DECIMAL), (PRICE, DOUBLE), (t.ANY_INT, DOUBLE)]
    comparable += [(BIGINT, t.ANY_DECIMAL), (PRICE, t.ANY_DOUBLE), (t.ANY_BIGINT, PRICE), (t.ANY_DATE, t.TIMESTAMP)]
    for left, right in (*t.WIDENINGS, *comparable):
        yield Function(BOOLEAN, (left, right), "({0} $ {1})", options=COMPARISONS)
        yield Function(BOOLEAN, (right, left, left), "({0} $ ({1}, {2}))", options="IN|NOT IN")


def integers() -> Iterator[Function]:
    for _ in range(3):
        yield Function(BIGINT, (BIGINT, BIGINT), "({0} $ {1})", options="+|-")
    yield Function(BIGINT, (BIGINT,), "({0} $)", options="+ 1|- 1|* 2|* 0|* 1|* -1|+ 0|% 2|% 1|% -3")
    yield Function(BIGINT, (BIGINT,), "({0} DIV $)", "({0} // $)", "1|2|-2")
    yield Function(BIGINT, (BIGINT, BIGINT), "({0} & {1})")
    yield Function(BIGINT, (BIGINT, BIGINT), "({0} | {1})")
    yield Function(BIGINT, (BIGINT, BIGINT), "({0} ^ {1})", "xor({0}, {1})")
    yield Function(BIGINT, (BIGINT, BIGINT), "gcd({0}, {1})")
    for small in t.SMALL_INTEGERS:
        yield Function(BIGINT, (small, BIGINT), "({0} $ {1})", options="+|-|*")
        yield Function(BIGINT, (small, small), "CAST({0} $ {1} AS BIGINT)", options="+|-|*")
        yield cast(INT, small)
    for type in (*t.SMALL_INTEGERS, BIGINT, t.FLOAT, DOUBLE, PRICE, DECIMAL):
        yield Function(type, (type,), "$({0})", options="abs|-")
    for target in t.ANY_INTEGERS:
        yield cast(target, TEXT)
        for source in (BIGINT, *t.ANY_INTEGERS):
            yield cast(source, target, "TRY_CAST")


def fractions() -> Iterator[Function]:
    yield Function(DOUBLE, (DOUBLE, DOUBLE), "({0} $ {1})", options="+|-")
    yield Function(DOUBLE, (DOUBLE, t.FLOAT), "({0} * {1})")
    yield Function(DOUBLE, (DOUBLE, BIGINT), "({0} + {1})")
    yield Function(DOUBLE, (DOUBLE,), "({0} $)", options="* 0|* 1|+ 0|/ 2|/ 1|% 2|% 1")
    yield Function(DOUBLE, (DOUBLE,), "$({0})", options="floor|ceil|round|trunc")
    yield Function(DOUBLE, (BIGINT,), "({0} / $)", options="1|2|-4")
    yield Function(BOOLEAN, (DOUBLE,), "isnan({0})")
    yield Function(DOUBLE, (DOUBLE,), "power({0}, $)", options="0|1")
    for type in (DOUBLE, DECIMAL):
        yield Function(BOOLEAN, (type, BIGINT), "(floor({0}) $ {1})", options=COMPARISONS)
    yield cast(INT, t.FLOAT)
    # A cast to an integer truncates, where DuckDB's rounds.
    for source in (DOUBLE, t.FLOAT, PRICE, DECIMAL):
        yield Function(BIGINT, (source,), "TRY_CAST({0} AS BIGINT)", "TRY_CAST(trunc({0}) AS BIGINT)")
    for source in (t.ANY_DOUBLE, t.ANY_DECIMAL):
        yield Function(t.ANY_INT, (source,), "TRY_CAST({0} AS INT)", "TRY_CAST(trunc({0}) AS INT)")
    yield cast(t.FLOAT, PRICE, "TRY_CAST")
    yield cast(PRICE, t.ANY_DOUBLE)
    yield cast(t.ANY_BIGINT, t.ANY_DOUBLE)
    yield cast(t.ANY_BIGINT, t.ANY_DECIMAL)

    yield Function(DECIMAL, (DECIMAL, DECIMAL), "CAST({0} $ {1} AS DECIMAL(18, 4))", options="+|-")
    yield Function(DECIMAL, (PRICE, PRICE), "CAST({0} $ {1} AS DECIMAL(18, 4))", options="+|-|*")
    yield Function(DECIMAL, (PRICE, INT), "CAST({0} $ {1} AS DECIMAL(18, 4))", options="+|*")
    yield Function(DECIMAL, (PRICE,), "CAST({0} $ AS DECIMAL(18, 4))", options="+ 0.1|* 0.5|% 2|% 0.3|- 1")
    yield Function(DECIMAL, (DECIMAL,), "CAST($({0}) AS DECIMAL(18, 4))", options="floor|ceil|round|trunc")
    yield Function(DECIMAL, (DECIMAL,), "CAST(round({0}, $) AS DECIMAL(18, 4))", options="0|1|2|-1")
    yield Function(DECIMAL, (DECIMAL,), "CAST(CAST({0} AS DECIMAL(18, $)) AS DECIMAL(18, 4))", options="0|1|2")
    yield Function(BOOLEAN, (PRICE,), "({0} $)", options="= 0.1|> 0.1|<= 0.251|<> 9.99|< 1000|= 2|>= -0.055")
    yield Function(TEXT, (PRICE,), "CAST(CAST({0} AS DECIMAL(5, 2)) AS STRING)")

    yield Function(APPROXIMATE, (BIGINT, BIGINT), "({0} / nullif({1}, 0))")
    yield Function(APPROXIMATE, (DOUBLE, DOUBLE), "({0} / nullif({1}, 0))")
    yield Function(APPROXIMATE, (DECIMAL, DOUBLE), "({0} * {1})")
    yield Function(APPROXIMATE, (BIGINT,), "$(abs({0}) + 1)", options="sqrt|ln|log2|log10|cbrt|atan")
    yield Function(APPROXIMATE, (DOUBLE,), "power({0}, $)", options="2|3")
    # A quotient of decimals is truncated to four more places than the dividend has.
    quotient = "(CAST({0} * 100 AS BIGINT) * 1000000 // nullif(CAST({1} * 100 AS BIGINT), 0) / 1000000)"
    yield Function(APPROXIMATE, (PRICE, PRICE), "(CAST({0} AS DECIMAL(5, 2)) / nullif({1}, 0))", quotient)


def guarded() -> Iterator[Function]:
    """Operations that fail on some rows, behind each kind of guard. DuckDB gets a form that cannot fail."""
    digit = "({0} IN ('1', '2', '-3'))"
    operations = [
        ((BIGINT, BIGINT), "({0} <> 0)", "({1} DIV {0})", "({1} // nullif({0}, 0))"),
        ((BIGINT, BIGINT), "({0} > 0)", "({1} % {0})", "({1} % nullif({0}, 0))"),
        ((INT, BIGINT), "({0} <> 1)", "CAST({1} / ({0} - 1) AS BIGINT)", "({1} // nullif({0} - 1, 0))"),
        ((TEXT, BIGINT), digit, "(CAST({0} AS BIGINT) + {1})", "(TRY_CAST({0} AS TINYINT) + {1})"),
        ((t.ANY_BIGINT, BIGINT), "({0} BETWEEN -5 AND 5)", "(CAST({0} AS INT) + {1})", "(TRY_CAST({0} AS INT) + {1})"),
        ((t.ANY_BIGINT, BIGINT), "({0} BETWEEN -5 AND 5)", "({0} * 2 + {1})", "(TRY_CAST({0} AS INT) + {0} % 9 + {1})"),
    ]
    forms = [
        (BIGINT, "CASE WHEN <guard> THEN <operation> END"),
        (BIGINT, "CASE WHEN NOT <guard> THEN 0 ELSE <operation> END"),
        (BOOLEAN, "(<guard> AND <operation> > 1)"),
        (BOOLEAN, "(NOT <guard> OR <operation> > 1)"),
    ]
    for parameters, guard, tarn, duckdb in operations:
        yield Function(BIGINT, parameters, tarn, duckdb, guard=guard)
        for result, form in forms:
            text = form.replace("<guard>", guard)
            yield Function(result, parameters, text.replace("<operation>", tarn), text.replace("<operation>", duckdb))


def texts() -> Iterator[Function]:
    patterns = "a%|%b|%a%|_|%|a_c||a|__%|%é%|a\\%|A%|a text%"
    yield Function(TEXT, (TEXT,), "$({0})", options="upper|lower|trim|ltrim|rtrim|reverse|md5")
    yield Function(TEXT, (TEXT, TEXT), "({0} || {1})")
    yield Function(TEXT, (TEXT, BIGINT), "({0} || {1})")
    yield Function(TEXT, (TEXT, TEXT), "$({0}, {1})", options="concat|ltrim|rtrim")
    yield Function(TEXT, (TEXT, TEXT, TEXT), "$({0}, {1}, {2})", options="concat|concat_ws|replace|translate")
    yield Function(TEXT, (TEXT, INT), "$({0}, {1})", options="left|right|repeat|substr")
    yield Function(TEXT, (TEXT, INT, INT), "substr({0}, {1}, abs({2}))")
    yield Function(TEXT, (TEXT, INT), "$({0}, abs({1}), 'xé')", options="lpad|rpad")
    yield Function(TEXT, (TEXT,), "split_part({0}, $)", options="' ', 1|' ', 2|'b', -1|',', 2")
    yield Function(TEXT, (TEXT,), "regexp_replace({0}, $)", options="'a', 'x'|'[a-c]', '', 'g'|'^(.)', '\\1\\1'")
    yield Function(BIGINT, (TEXT,), "CAST($({0}) AS BIGINT)", options="length|bit_length|ascii")
    yield Function(BIGINT, (TEXT,), "length({0})")
    yield Function(BIGINT, (TEXT,), "octet_length({0})", "strlen({0})")
    yield Function(BIGINT, (TEXT, TEXT), "strpos({0}, {1})")
    yield Function(BOOLEAN, (TEXT, TEXT), "$({0}, {1})", options="starts_with|ends_with|contains")
    yield Function(BOOLEAN, (TEXT, TEXT), "({0} $ {1})", options="LIKE|NOT LIKE|ILIKE")
    # In Tarn a backslash escapes by default.
    for operator in ("LIKE", "NOT LIKE", "ILIKE"):
        yield Function(BOOLEAN, (TEXT,), f"({{0}} {operator} '$')", f"({{0}} {operator} '$' ESCAPE '\\')", patterns)
    expressions = "a|^a|^ab?c|.*|^.+b||[0-9]|(?i)^a"
    yield Function(BOOLEAN, (TEXT,), "regexp_like({0}, '$')", "regexp_matches({0}, '$')", expressions)
    yield Function(BOOLEAN, (TEXT,), "({0} !~ '$')", "(NOT regexp_matches({0}, '$'))", expressions)
    yield Function(BOOLEAN, (TEXT,), "({0} ~ '^(a|ab|)$')", "regexp_matches({0}, '^(a|ab|)$')", "$")
    yield Function(t.TEXTS, (TEXT,), "string_to_array(nullif({0}, ''), '$')", options=" |,|b")
    yield cast(BIGINT, TEXT)
    # DuckDB also reads text such as '2.00' as an integer.
    whole = "TRY_CAST(CASE WHEN NOT regexp_matches({0}, '[.e_]') THEN {0} END AS TINYINT)"
    yield Function(t.ANY_TINYINT, (TEXT,), "TRY_CAST({0} AS TINYINT)", whole)

    yield Function(t.BINARY, (TEXT,), "CAST({0} AS BYTEA)", "encode({0})")
    yield Function(TEXT, (t.BINARY,), "encode({0}, 'hex')", "lower(hex({0}))")
    yield Function(TEXT, (t.BINARY,), "md5({0})")


def times() -> Iterator[Function]:
    whole_part = "CAST(date_part('$', {0}) AS BIGINT)"
    yield Function(DATE, (DATE, INT), "({0} $ {1})", "({0} $ CAST({1} AS INT))", "+|-")
    yield Function(DATE, (DATE,), "({0} + INTERVAL '$')", "CAST({0} + INTERVAL '$' AS DATE)", "1 month|-1 year|2 days")
    yield Function(BIGINT, (DATE, DATE), "({0} - {1})")
    yield Function(t.TIMESTAMP, (DATE,), "({0} - INTERVAL '$')", options="1 hour|90 minutes")
    yield Function(DATE, (DATE,), "CAST(CAST({0} AS STRING) AS DATE)")
    yield cast(DATE, TEXT)
    yield cast(t.ANY_DATE, TEXT)
    yield cast(t.ANY_TIMESTAMP, t.ANY_DATE)
    yield cast(t.TIMESTAMPTZ, t.TIMESTAMP)
    for type in (DATE, t.TIMESTAMP, t.TIMESTAMPTZ, t.ANY_DATE, t.ANY_TIMESTAMP):
        yield Function(BIGINT, (type,), "date_part('$', {0})", whole_part, "year|quarter|month|week|day|dow|doy|isodow")
        yield Function(BOOLEAN, (type,), "(extract(year FROM {0}) $)", options="= 2024|<> 2024|< 1970|>= 2024|= 9999")
    for type in (t.TIMESTAMP, t.TIMESTAMPTZ):
        units = "year|quarter|month|week|day|hour|minute|second"
        yield Function(type, (type,), "date_trunc('$', {0})", options=units)
        yield Function(type, (type, INTERVAL), "({0} $ {1})", options="+|-")
        yield Function(type, (type,), "({0} + INTERVAL '$')", options="1 month|-1 month|1 year")
        bucket = "time_bucket(INTERVAL '$', {0}, TIMESTAMP '1970-01-01')"
        yield Function(type, (type,), "date_bin(INTERVAL '$', {0})", bucket, "15 minutes|1 day|7 days")
        yield Function(BIGINT, (type,), "date_part('$', {0})", whole_part, "hour|minute|second")
        yield Function(t.ANY_BIGINT, (type,), "CAST({0} AS BIGINT)", "epoch_us({0})")
        yield Function(TEXT, (type,), "to_char({0}, '$')", "strftime({0}, '$')", "%Y-%m-%d|%H:%M:%S|%j")
        yield Function(BOOLEAN, (type, type, INTERVAL), "({0} - {1} $ {2})", options=COMPARISONS)
        yield cast(type, DATE)
    local = "timezone('$', timezone('UTC', {0}))"
    zones = "Europe/Paris|America/New_York|Asia/Kolkata"
    yield Function(t.TIMESTAMP, (t.TIMESTAMPTZ,), "to_local_time({0} AT TIME ZONE '$')", local, zones)
    from_seconds = "make_timestamp(CAST(CAST({0} AS HUGEINT) * 1000000 AS BIGINT))"
    yield Function(t.TIMESTAMP, (BIGINT,), "CAST({0} AS TIMESTAMP)", from_seconds)
    yield Function(INTERVAL, (INTERVAL, INTERVAL), "({0} $ {1})", options="+|-")
    yield Function(INTERVAL, (INTERVAL, INT), "({0} * {1})")
    yield Function(INTERVAL, (INTERVAL,), "(-{0})")


def arrays(type: Type) -> Iterator[Function]:
    (element,) = type.parts
    yield Function(element, (type,), "({0})[$]", options="1|2|-1|0|5")
    yield Function(element, (type, INT), "array_element({0}, {1})", "list_extract({0}, {1})")
    yield Function(BIGINT, (type,), "$({0})", "len({0})", "cardinality|array_length")
    yield Function(type, (type, element), "array_append({0}, {1})")
    yield Function(type, (type, element), "array_prepend({1}, {0})")
    yield Function(type, (type,), "array_reverse({0})")
    yield Function(type, (type,), "array_slice({0}, $)", options="1, 2|2, 5|2, 1|-2, -1")
    yield Function(type, (type,), "array_filter({0}, x -> x IS NOT NULL)", "list_filter({0}, lambda x: x IS NOT NULL)")
    if not element.parts:
        # DuckDB's answer for a NULL in an empty array depends on the other rows.
        has = "CASE WHEN ({1}) IS NOT NULL THEN array_has({0}, {1}) END"
        yield Function(BOOLEAN, (type, element), "array_has({0}, {1})", has)
        yield Function(type, (type,), "array_sort({0}, $)", options="'ASC', 'NULLS LAST'|'DESC', 'NULLS FIRST'")
        yield Function(element, (type,), "array_$({0})", "list_$({0})", "min|max")
        mapped = "list_transform({0}, lambda x: coalesce(x, {1}))"
        yield Function(type, (type, element), "array_transform({0}, x -> coalesce(x, {1}))", mapped)
    if element in (BIGINT, DOUBLE):
        yield Function(
            type, (type, INT), "array_transform({0}, x -> x + {1})", "list_transform({0}, lambda x: x + {1})"
        )


def nested() -> Iterator[Function]:
    for type in t.NESTED:
        if type.kind is Kind.ARRAY:
            yield from arrays(type)
        elif type.kind is Kind.STRUCT:
            for name, part in zip(t.FIELD_NAMES, type.parts, strict=True):
                yield from [Function(part, (type,), f"({{0}})['{name}']")] * 3
        else:
            key, value = type.parts
            yield Function(value, (type,), "({0})[$]", options="'a'|'b'|''" if key == TEXT else "0|1|2")
            yield Function(t.array_of(key), (type,), "map_keys({0})")
            yield Function(t.array_of(value), (type,), "map_values({0})")
            yield Function(BIGINT, (type,), "cardinality({0})", "CAST(cardinality({0}) AS BIGINT)")


FUNCTIONS = [*logic(), *mixed_types(), *integers(), *fractions(), *guarded(), *texts(), *times(), *nested()]
CONDITIONALS = {type: list(conditionals(type)) for type in t.TYPES}
