"""Models that Tarn trains itself."""

import pytest

import shoppers
from shoppers import RECORDS, scored

SETUP = (
    *shoppers.SETUP,
    "CREATE MODEL tiers FEATURES (usual, orders) USING k_means(k => 3) AS SELECT * FROM labels",
    "CREATE ENDPOINT tier FOR MODEL tiers",
)
TIERS = [user % 3 for user in range(30)]


def test_batch_and_online_find_the_tiers(server):
    assert scored(server, "tiers") == server.predictions("tier", *RECORDS) == TIERS
    assert server.predictions("tier") == []


def test_a_standardized_model_agrees_with_the_table_function(server):
    arguments = "k => 4, standardize => true"
    features = "SELECT * FROM training_set(TABLE(labels), array('usual', 'orders'))"
    clusters = server.values(
        f"CREATE MODEL scaled FEATURES (usual, orders) USING k_means({arguments}) AS SELECT * FROM labels",
        "CREATE ENDPOINT scale FOR MODEL scaled",
        f"""SELECT cluster_id FROM k_means(TABLE({features}), columns => array('usual', 'orders'), {arguments})
            ORDER BY user_id""",
    )
    assert scored(server, "scaled") == server.predictions("scale", *RECORDS) == [cluster for (cluster,) in clusters]


def test_a_column_replaces_a_feature_in_both(server):
    assert scored(server, "tiers", labels="SELECT *, 190.0 AS usual FROM labels") == [2] * 30
    assert server.predictions("tier", *(record | {"usual": 190} for record in RECORDS)) == [2] * 30
    server.invoke("tier", {"user_id": 1, "usual": "NaN"}).refused(400, "usual", "NaN")


@pytest.mark.parametrize(("nulls", "prediction"), [("zero", 0), ("mean", 1), ("skip", None)])
def test_an_unknown_key_is_treated_as_training_treats_null(server, nulls, prediction):
    server.rows(
        f"CREATE MODEL by_{nulls} FEATURES (usual) USING k_means(nulls => '{nulls}') AS SELECT * FROM labels",
        f"CREATE ENDPOINT at_{nulls} FOR MODEL by_{nulls}",
    )
    assert server.predictions(f"at_{nulls}", {"user_id": 99}) == [prediction]
    assert scored(server, f"by_{nulls}", labels="SELECT 99 AS user_id, DATE '2024-02-01' AS ts") == [prediction]


def test_an_endpoint_keeps_its_version(server):
    create = "CREATE OR REPLACE MODEL v FEATURES (usual) USING k_means(k => {}) AS SELECT * FROM labels"
    server.rows(create.format(3), "CREATE ENDPOINT first FOR MODEL v")
    assert server.predictions("first", *RECORDS) == TIERS
    server.warehouse.run(create.format(1), "CREATE ENDPOINT pinned FOR MODEL v VERSION 1")
    assert server.predictions("first", *RECORDS) == server.predictions("pinned", *RECORDS) == TIERS
    assert (scored(server, "v", 1), scored(server, "v")) == (TIERS, [0] * 30)
    server.rows("CREATE OR REPLACE ENDPOINT first FOR MODEL v")
    assert server.predictions("first", *RECORDS) == [0] * 30
    server.sql("CREATE ENDPOINT third FOR MODEL v VERSION 3").refused(400, "no version 3")


def test_lineage(server):
    assert server.rows("DESCRIBE MODEL tiers")[0]["features"] == "main.default.usual, main.default.orders"
    server.sql("DROP FEATURE orders").refused(400, "tiers")
    server.sql("DROP MODEL tiers").refused(400, "tier")


def test_an_endpoint_lends_predictions_and_nothing_else(server):
    caller = server.user("caller", "EXECUTE ON ENDPOINT tier", "SELECT ON VIEW labels")
    assert caller.invoke("tier", {"user_id": 2}).ok() == {"predictions": [2]}
    score = "SELECT * FROM score_batch(TABLE(labels), 'tiers')"
    caller.sql(score).refused(403, "EXECUTE")
    server.rows("GRANT EXECUTE ON MODEL tiers TO caller")
    caller.sql(score).refused(403, "READ FEATURE")
