"""Plain SQL over Parquet files, with the same text for Tarn and DuckDB."""

from dataclasses import replace

import numpy as np
import polars as pl

from harness import require

from .contest import TARN_RESULT, Contest, Data, job, same_query

PER_KEY = "PARTITION BY user_id ORDER BY ts"


def write_table(name: str, **columns: np.ndarray | pl.Series) -> None:
    pl.DataFrame(columns).write_parquet(f"{name}.parquet", compression="snappy")


def texts(prefix: str, numbers: np.ndarray) -> pl.Series:
    return f"{prefix}-" + pl.Series(numbers).cast(pl.String)


@job("DuckDB", target=0.7)
def group_by(data: Data) -> Contest:
    log = data.log(20_000_000)
    query = f"""
        SELECT user_id, count(*) AS events, sum(amount) AS total, sum(user_id) AS integer_total,
               stddev(amount) AS spread
        FROM '{log.files("events")}' GROUP BY user_id"""
    return same_query(f"Four aggregates of {log.events:,} rows in {log.keys:,} groups", query, "user_id")


@job("DuckDB", target=0.7)
def order_by(data: Data) -> Contest:
    log = data.log(5_000_000)
    query = f"SELECT * FROM '{log.files('events')}' ORDER BY user_id, amount"
    contest = same_query(f"`ORDER BY` two columns of {log.events:,} rows", query, "user_id", "amount", "ts")

    def check() -> None:
        # Ties can come in any order, so the two files cannot be compared row by row.
        contest.check()
        keys = pl.read_parquet(TARN_RESULT, columns=["user_id", "amount"])
        require(keys.equals(keys.sort("user_id", "amount")), "Tarn's rows are out of order")

    return replace(contest, check=check)


@job("DuckDB", target=0.7)
def sql_window(data: Data) -> Contest:
    log = data.log(5_000_000)
    query = f"""
        SELECT user_id, max(recent) AS peak
        FROM (SELECT user_id, sum(amount) OVER ({PER_KEY} ROWS BETWEEN 9 PRECEDING AND CURRENT ROW) AS recent
              FROM '{log.files("events")}')
        GROUP BY user_id"""
    return same_query(f"Each key's highest sum of ten consecutive rows, in {log.events:,} rows", query, "user_id")


@job("DuckDB", target=0.7)
def range_window(data: Data) -> Contest:
    log = data.log(5_000_000)
    frame = "RANGE BETWEEN INTERVAL '7' DAY PRECEDING AND CURRENT ROW"
    query = f"""
        SELECT user_id, max(recent) AS peak
        FROM (SELECT user_id, sum(amount) OVER ({PER_KEY} {frame}) AS recent FROM '{log.files("events")}')
        GROUP BY user_id"""
    return same_query(f"Each key's highest sum of seven days, in {log.events:,} rows", query, "user_id")


@job("DuckDB", target=0.7)
def row_number(data: Data) -> Contest:
    log = data.log(5_000_000)
    query = f"SELECT user_id, ts, row_number() OVER ({PER_KEY}) AS visit FROM '{log.files('events')}'"
    return same_query(f"`row_number` per key, for {log.events:,} rows", query, "user_id", "visit")


@job("DuckDB", target=0.7)
def lag(data: Data) -> Contest:
    log = data.log(5_000_000)
    query = f"SELECT user_id, ts, lag(ts) OVER ({PER_KEY}) AS previous FROM '{log.files('events')}'"
    return same_query(f"`lag` per key, for {log.events:,} rows", query, "user_id", "ts", "previous")


def per_label(data: Data, work: str, select: str, ending: str = "") -> Contest:
    """A point-in-time feature written without `training_set`: a subquery over each label's earlier events."""
    log = data.log(100_000)
    query = f"""
        SELECT label_id,
               (SELECT {select} FROM '{log.files("events")}' e
                WHERE e.user_id = l.user_id AND e.ts < l.ts {ending}) AS feature
        FROM '{log.files("labels")}' l"""
    return same_query(f"{work}, for {log.labels:,} labels and {log.events:,} events", query, "label_id")


@job("DuckDB", target=0.25)
def correlated_subquery(data: Data) -> Contest:
    return per_label(data, "A subquery that counts the earlier rows", "count(*)")


@job("DuckDB", target=0.25)
def correlated_latest(data: Data) -> Contest:
    return per_label(data, "A subquery that finds the latest earlier row", "amount", "ORDER BY e.ts DESC LIMIT 1")


@job("DuckDB", target=0.25)
def join_order(data: Data) -> Contest:
    """Joined as written, each sale meets the item's stock on every day before the weeks are compared."""
    sales = np.arange(data.scaled(300_000))
    stock = np.arange(data.scaled(600_000))
    days = np.arange(701)
    write_table("sales", item=sales % 200, day=sales % 700, quantity=sales % 90)
    write_table("stock", item=stock % 200, day=stock % 701, quantity=stock % 90)
    write_table("calendar", day=days, week=days // 7)
    query = """
        SELECT count(*) AS shortages
        FROM 'sales.parquet' sales
        JOIN 'stock.parquet' stock ON stock.item = sales.item
        JOIN 'calendar.parquet' sold ON sold.day = sales.day
        JOIN 'calendar.parquet' counted ON counted.day = stock.day
        WHERE sold.week = counted.week AND stock.quantity < sales.quantity"""
    work = f"Four tables, written with a many-to-many join of {len(sales):,} and {len(stock):,} rows first"
    return same_query(work, query, "shortages")


@job("DuckDB", target=0.25)
def star_join(data: Data) -> Contest:
    """The dimensions come first, though no condition links them, and the only one with a filter is the last."""
    random = data.random()
    rows = data.scaled(5_000_000)
    dimensions = {"customer": 200_000, "product": 20_000, "campaign": 2_000, "shop": 500}
    foreign_keys = {}
    for name, full_size in dimensions.items():
        ids = np.arange(data.scaled(full_size))
        write_table(name, id=texts(name, ids), kind=texts("kind", ids % 20))
        foreign_keys[name] = texts(name, random.integers(0, len(ids), rows))
    write_table("sales", amount=random.lognormal(3, 1, rows).round(2), **foreign_keys)
    query = """
        SELECT c.kind AS segment, p.kind AS category, a.kind AS channel, count(*) AS sales, sum(amount) AS total
        FROM 'customer.parquet' c, 'product.parquet' p, 'campaign.parquet' a, 'sales.parquet' f, 'shop.parquet' s
        WHERE f.customer = c.id AND f.product = p.id AND f.campaign = a.id AND f.shop = s.id AND s.kind = 'kind-0'
        GROUP BY c.kind, p.kind, a.kind"""
    work = f"A five-table star join of {rows:,} rows on text keys, written in a poor order"
    return same_query(work, query, "segment", "category", "channel")
