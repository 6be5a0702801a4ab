"""Logging, scoring and serving MLflow models."""

import shutil
from datetime import timedelta

import pytest
from sklearn.tree import DecisionTreeRegressor

import tarn
from client_fixtures import SHOP, by_customer, day, of_orders
from tarn.feature_engineering import FeatureEngineeringClient
from tarn.feature_engineering import entities as e

pytest_plugins = ["client_fixtures"]
TOTAL = of_orders(e.AggregationFunction(e.Sum("amount"), e.RollingWindow(timedelta(days=7))), "total")
SKOPS = {"skops_trusted_types": ["sklearn.tree._tree.Tree"]}
KEYS = {"customer": ["ann", "bob"], "at": [day(5), day(5)]}


@pytest.fixture
def mlflow(home, monkeypatch):
    """Imported only here, once its telemetry is off."""
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    import mlflow.sklearn

    mlflow.set_tracking_uri((home / "mlruns").as_uri())
    mlflow.set_experiment("test")
    return mlflow


def log_multiple(client, mlflow, factor, **options):
    """A model that predicts `factor` times the total, for the totals that it has seen."""
    training_set = client.create_training_set({**KEYS, "y": [90 * factor, 5 * factor]}, [TOTAL], label="y")
    rows = training_set.load_df().to_pandas()
    return client.log_model(
        model=DecisionTreeRegressor().fit(rows[["total"]], rows["y"]),
        artifact_path="spend",
        flavor=mlflow.sklearn,
        training_set=training_set,
        pip_requirements=[],
        **options,
    )


def test_versions_predict_from_keys_alone(client, mlflow, home):
    # The training set has the local feature, and the models go into other schemas than its registered copy.
    total = FeatureEngineeringClient(client.connection).register_feature(TOTAL, **SHOP)
    with mlflow.start_run() as run:
        first = log_multiple(client, mlflow, 2)
    with mlflow.start_run():
        second = log_multiple(client, mlflow, 3, registered_model_name="main.default.spend", **SKOPS)
    assert (first.model_uri, second.version) == ("models:/main.default.spend/1", 2)
    assert [row["features"] for row in client.list_models()] == ["main.shop.total"] * 2
    formats = [logged.mlflow_info.flavors["sklearn"]["serialization_format"] for logged in (first, second)]
    assert formats == ["cloudpickle", "skops"]
    assert first.mlflow_info.run_id == run.info.run_id
    assert mlflow.sklearn.load_model(first.mlflow_info.model_uri).get_n_leaves() == 2

    for uri, factor in ((f"runs:/{run.info.run_id}/spend", 2), ("models:/spend/latest", 3)):
        scored = client.score_batch(model_uri=uri, df=KEYS)
        assert by_customer(scored, "prediction") == pytest.approx({"ann": 90 * factor, "bob": 5 * factor})
    with pytest.raises(tarn.InvalidError, match="no version 3"):
        client.score_batch("models:/spend/3", KEYS)
    with pytest.raises(ValueError, match="logged no 'other'"):
        client.score_batch(f"runs:/{run.info.run_id}/other", KEYS)

    shutil.rmtree(home / "mlruns")
    client.materialize_features([total], online_config=e.OnlineStoreConfig(**SHOP, table_name_prefix="m"), as_of=day(5))
    client.create_endpoint("spend-v1", model_uri=first.model_uri)
    assert client.connection.invoke("spend-v1", [{"customer": "bob"}, {"customer": "ann"}]) == pytest.approx([10, 180])
    with pytest.raises(tarn.InvalidError, match="depend on it"):
        client.delete_model("spend")
    client.delete_model("spend", cascade=True)
    assert len(client.list_models()) == len(client.list_endpoints()) == 0


def test_a_python_model_brings_its_local_features_along(client, mlflow):
    class Size(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input):
            return ["large" if total > 50 else "small" for total in model_input["total"]]

    training_set = client.create_training_set(KEYS, [TOTAL])
    options = {"model": Size(), "artifact_path": "size", "flavor": mlflow.pyfunc, "training_set": training_set}
    with pytest.raises(ValueError, match="register_feature first"):
        client.log_model(**options)
    signature = mlflow.models.infer_signature(training_set.load_df().to_pandas()[["total"]], ["small"])
    with mlflow.start_run():
        client.log_model(**options, registered_model_name="main.shop.size", signature=signature, pip_requirements=[])
    assert [feature.name for feature in client.list_features(**SHOP)] == ["total"]
    scored = client.score_batch("shop.size", {"customer": KEYS["customer"], "now": KEYS["at"]}, timeseries_column="now")
    assert by_customer(scored, "prediction") == {"ann": "large", "bob": "small"}


def test_a_model_gets_its_own_version_when_another_is_added_right_after(client, mlflow, monkeypatch):
    client.register_feature(TOTAL, **SHOP)
    run = client.connection.sql

    def with_another_version(statement, parameters=None):
        result = run(statement, parameters)
        if statement.startswith("CREATE OR REPLACE MODEL"):
            run(
                "CREATE OR REPLACE MODEL spend FEATURES (shop.total) USING k_means(k => 2) AS SELECT * FROM shop.orders"
            )
        return result

    monkeypatch.setattr(client.connection, "sql", with_another_version)
    with mlflow.start_run():
        assert log_multiple(client, mlflow, 2).model_uri == "models:/main.default.spend/1"
    assert len(client.list_models()) == 2
