"""A differential tester for Tarn's SQL.

`generate` makes tables and statements from a seed, as the typed trees of `tree`. A tree is rendered once for Tarn
and once for DuckDB. `compare` runs it on the `engines`: DuckDB, Tarn, and Tarn on one thread without optimizers.
If their `results` differ, `shrink` reduces the statement and the data. `campaign` does all that for many seeds.

Every generated statement has exactly one right answer, and cannot fail:

- A sort that decides which rows or values come out ends in tie-breakers, which are added when the tree is rendered.
- Arithmetic takes only small numbers, so it neither overflows nor rounds. See `datatypes`.
- An operation that can fail comes with a guard that keeps the failing rows from it.
"""
