"""Totals straight from a CSV or JSON file, whose dialect and types each system has to detect."""

from pathlib import Path

import polars as pl

from .contest import Contest, Data, job, same_query


def purchases(data: Data) -> pl.DataFrame:
    events = pl.read_parquet(data.log(4_000_000).files("events"))
    return events.with_columns(shop=pl.format("shop {}", pl.col("user_id") % 997))


def totals(rows: pl.DataFrame, form: str, file: str, shop: str = "shop", amount: str = "amount") -> Contest:
    """`shop` and `amount` are the expressions that find those values in a row of the file."""
    query = f"SELECT {shop} AS seller, sum({amount}) AS total FROM '{file}' GROUP BY 1"
    work = f"Totals by group of {len(rows):,} rows of {form}, {Path(file).stat().st_size / 1e6:,.0f} MB"
    return same_query(work, query, "seller")


@job("DuckDB", target=0.8)
def query_csv(data: Data) -> Contest:
    rows = purchases(data)
    rows.write_csv("purchases.csv")
    return totals(rows, "CSV", "purchases.csv")


@job("DuckDB", target=0.7)
def query_quoted_csv(data: Data) -> Contest:
    # With a delimiter and quotes inside it, the field has to be unescaped, and cannot just be sliced out.
    rows = purchases(data).with_columns(shop=pl.format('{}, the "corner" branch', "shop"))
    rows.write_csv("purchases.csv", quote_style="non_numeric")
    return totals(rows, "CSV with quoted commas and quotes", "purchases.csv")


@job("DuckDB", target=0.8)
def query_json(data: Data) -> Contest:
    rows = purchases(data)
    rows.write_ndjson("purchases.jsonl")
    return totals(rows, "JSON Lines", "purchases.jsonl")


@job("DuckDB", target=0.7)
def query_nested_json(data: Data) -> Contest:
    rows = purchases(data).select(
        "ts",
        customer=pl.struct(id="user_id", lists=pl.concat_list(pl.col("user_id") % 7, pl.col("user_id") % 11)),
        purchase=pl.struct("shop", payment=pl.struct("amount", currency=pl.lit("EUR"))),
    )
    rows.write_ndjson("purchases.jsonl")
    return totals(rows, "nested JSON Lines", "purchases.jsonl", shop="purchase.shop", amount="purchase.payment.amount")
