"""Will this flight be late? Features, a model and an endpoint, from Python.

    pip install "./python[mlflow]" scikit-learn
    python examples/late_flights.py

The warehouse and MLflow's files are in a temporary folder.
"""

import contextlib
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import mlflow.sklearn
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tarn
from tarn.feature_engineering import FeatureEngineeringClient
from tarn.feature_engineering.entities import (
    AggregationFunction,
    Avg,
    ColumnSelection,
    Count,
    DeltaTableSource,
    Feature,
    FieldDefinition,
    OfflineStoreConfig,
    OnlineStoreConfig,
    RequestSource,
    ScalarDataType,
    SlidingWindow,
)

FLIGHTS = Path(__file__).resolve().parent / "data" / "flights.csv"
MARCH = datetime(2013, 3, 1, tzinfo=UTC)


def define() -> list[Feature]:
    """Two features of the aircraft's past, and one that is known only when the flight leaves."""
    flights = DeltaTableSource("main", "air", "flights", filter_condition="arr_delay IS NOT NULL")
    fortnight = SlidingWindow(window_duration=timedelta(days=14), slide_duration=timedelta(days=1))
    past = [
        Feature(source=flights, entity=["tailnum"], timeseries_column="time_hour", function=function, name=name)
        for name, function in {
            "recent_flights": AggregationFunction(Count(), fortnight),
            "usual_delay": AggregationFunction(Avg("arr_delay"), fortnight),
        }.items()
    ]
    departure = RequestSource([FieldDefinition("dep_delay", ScalarDataType.DOUBLE)])
    return [*past, Feature(source=departure, function=ColumnSelection("dep_delay"))]


def main(connection: tarn.Connection) -> None:
    connection.sql("CREATE SCHEMA air")
    connection.sql(f"CREATE TABLE air.flights AS SELECT * FROM {tarn.quote_text(str(FLIGHTS))}")
    client, features = FeatureEngineeringClient(connection), define()

    print("Explore: nothing is stored yet.")
    client.compute_features(features[:2], as_of=MARCH).display(max_rows=5)

    print("\nTrain on January and February, and log the model with its features.")
    labels = "SELECT tailnum, time_hour, dep_delay, arr_delay > 15 AS late FROM air.flights WHERE arr_delay IS NOT NULL"
    features = [client.register_feature(feature, catalog_name="main", schema_name="air") for feature in features]
    training_set = client.create_training_set(
        df=connection.sql(f"{labels} AND time_hour < ?", [MARCH]),
        features=features,
        label="late",
        exclude_columns=["tailnum", "time_hour"],
    )
    rows = training_set.load_df().to_pandas()
    model = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression())
    model.fit(rows.drop(columns="late"), rows["late"])
    with mlflow.start_run():
        logged = client.log_model(
            model=model,
            artifact_path="late",
            flavor=mlflow.sklearn,
            training_set=training_set,
            registered_model_name="main.air.late",
            pip_requirements=["scikit-learn"],
        )
    print(f"{logged.model_uri} learned from {len(rows):,} flights")

    print("\nMaterialize the aircraft's features as they were on 1 March.")
    stored = client.materialize_features(
        features[:2],
        offline_config=OfflineStoreConfig("main", "air", table_name_prefix="aircraft"),
        online_config=OnlineStoreConfig("main", "air", table_name_prefix="aircraft"),
        as_of=MARCH,
    )
    connection.table(stored.offline_tables[0]).display(max_rows=5)

    print("\nScore March: the model fetches its own features.")
    scored = client.score_batch(logged.model_uri, connection.sql(f"{labels} AND time_hour >= ?", [MARCH])).to_pandas()
    right, on_time = (scored["prediction"] == scored["late"]).mean(), 1 - scored["late"].mean()
    print(f"right about {right:.1%} of {len(scored):,} flights; always saying 'on time' gets {on_time:.1%}")

    print("\nServe: an aircraft and its delay at departure are all that a request needs.")
    client.create_endpoint("air.will_be_late", model_uri=logged.model_uri)
    requests = [{"tailnum": "N326NB", "dep_delay": minutes} for minutes in (-5, 90)]
    for request, late in zip(requests, connection.invoke("air.will_be_late", requests), strict=True):
        print(request, "->", "late" if late else "on time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), tarn.connect("warehouse") as connection:
        main(connection)
