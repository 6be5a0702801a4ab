"""Files in a bucket: reading them by URL or as external tables, and COPY."""

import gzip

import pytest

ROWS = [(1, "one"), (2, "två"), (3, None)]


def copy(sql, rows, url):
    listed = ", ".join(f"({n}, {'NULL' if word is None else repr(word)})" for n, word in rows)
    sql(f"COPY (SELECT n, CAST(word AS STRING) AS word FROM VALUES {listed} AS t(n, word)) TO '{url}'")


@pytest.mark.parametrize("extension", ["parquet", "csv", "json", "csv.gz"])
def test_a_file_a_folder_and_a_pattern(sql, lake, extension):
    copy(sql, ROWS[:1], f"{lake.url}/data/a1.{extension}")
    copy(sql, ROWS[1:], f"{lake.url}/data/a2.{extension}")
    copy(sql, [(4, "deep")], f"{lake.url}/data/more/a3.{extension}")
    copy(sql, [(5, "beside")], f"{lake.url}/data2/a4.{extension}")
    lake.put("data/_SUCCESS", b"done")
    everything = [*ROWS, (4, "deep")]
    paths = {f"data/a2.{extension}": ROWS[1:], "data": everything, "data/": everything, f"data/a*.{extension}": ROWS}
    for path, expected in paths.items():
        url, kind = f"{lake.url}/{path}", extension.removesuffix(".gz")
        assert sql(f"SELECT * FROM '{url}' ORDER BY n") == expected, path
        sql(f"CREATE OR REPLACE EXTERNAL TABLE t STORED AS {kind} LOCATION '{url}'")
        assert sql("SELECT * FROM t ORDER BY n") == expected, path


def test_files_that_others_put_there(sql, lake):
    lake.put("sales/year=2023/ä b+c.csv", b"day;amount\n31.12.2023;1.250,50\n")
    sql(f"CREATE EXTERNAL TABLE sales STORED AS CSV LOCATION '{lake.url}/sales'")
    lake.put("sales/year=2024/later.csv.gz", gzip.compress(b"day;amount\n13.01.2024;2,25\n"))
    assert sql("SELECT * FROM sales ORDER BY day") == [("2023-12-31", 1250.5, 2023), ("2024-01-13", 2.25, 2024)]
    lake.put("dates.txt", b"day\n01/02/2024\n")
    assert sql(f"SELECT * FROM read_csv('{lake.url}/dates.txt', date_format => '%d/%m/%Y')") == [("2024-02-01",)]


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_a_pattern_skips_hidden_folders_and_reads_partition_folders(sql, lake, extension):
    for n, folder in enumerate(
        ["year=2023", "year=2024", "_temporary", "_temporary/0/year=2024", "year=2024/.staging"]
    ):
        copy(sql, [(n, "word")], f"{lake.url}/sales/{folder}/part.{extension}")

    def read(pattern):
        return sql(f"SELECT * EXCEPT (word) FROM '{lake.url}/sales/{pattern}.{extension}' ORDER BY n")

    for pattern in ["*/*", "**/*", "year=*/part"]:
        assert read(pattern) == [(0, 2023), (1, 2024)], pattern
    # A folder that the pattern spells out is not hidden, and before the first wildcard it is no column.
    assert read("_temporary/*") == [(2,)]
    assert read("_temporary/*/*/*") == [(3, 2024)]
    assert read("year=2024/*") == [(1,)]


def test_a_delta_table_that_was_uploaded(sql, lake):
    sql("CREATE TABLE local AS SELECT * FROM VALUES (1), (2), (3) AS t(n)", "DELETE FROM local WHERE n = 1")
    [folder] = (sql.warehouse / "tables").iterdir()
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        lake.put(f"table/{file.relative_to(folder)}", file.read_bytes())
    assert sql(f"SELECT * FROM '{lake.url}/table' ORDER BY n") == [(2,), (3,)]
    assert "Delta" in sql.error(f"SELECT * FROM '{lake.url}'")
    sql(f"CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '{lake.url}/table/'", "UPDATE t SET n = 4 WHERE n = 2")
    assert sql("SELECT * FROM t ORDER BY n") == [(3,), (4,)]
    assert sql("SELECT count(*) FROM t VERSION AS OF 0") == [(3,)]


def test_copy_replaces_a_file_whole_or_not_at_all(sql, lake):
    copy(sql, ROWS, f"{lake.url}/out.csv")
    copy(sql, ROWS[:1], f"{lake.url}/out.csv")
    assert "zero" in sql.error(f"COPY (SELECT 1 DIV (value - 20000) FROM range(30000)) TO '{lake.url}/out.csv'")
    assert "one file" in sql.error(f"COPY (SELECT 1 AS a) TO '{lake.url}/folder/' STORED AS CSV")
    assert lake.listing() == ["out.csv"]
    assert lake.get("out.csv") == b"n,word\n1,one\n"


def test_what_is_not_there_is_an_error(sql, lake):
    for path in ["absent.csv", "absent/", "absent/*.parquet"]:
        assert "there is no file or folder" in sql.error(f"SELECT * FROM '{lake.url}/{path}'")
    assert "no Delta table" in sql.error(f"CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '{lake.url}/absent'")
    assert "absent-bucket" in sql.error("SELECT * FROM 's3://absent-bucket/a.csv'")
