"""Real MLflow models, held against the estimators that they were saved from."""

import os
import shutil
import signal

import mlflow.pyfunc
import mlflow.sklearn
import pandas as pd
import pyarrow as pa
import pytest
from mlflow.models import infer_signature
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier

import shoppers
from served import ARROW, arrow_stream, eventually
from shoppers import RECORDS, scored

# MLflow has advice on every model that it saves.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SETUP = shoppers.SETUP
# Predicts facts about the process that it runs in, as two columns.
PROBE = """
import os
import mlflow

class Probe(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        if (model_input["orders"] < 0).any():
            raise ValueError("orders cannot be negative")
        facts = {"pid": os.getpid(), "unreported": os.environ.get("MLFLOW_DISABLE_TELEMETRY", "")}
        return model_input.assign(**facts)[list(facts)]

mlflow.models.set_model(Probe())
"""


@pytest.fixture(scope="module")
def frame(server):
    query = "SELECT orders, usual FROM training_set(TABLE(labels), array('orders', 'usual')) ORDER BY user_id"
    return server.arrow(query).table().to_pandas()


@pytest.fixture(scope="module")
def classifier(frame):
    return DecisionTreeClassifier(random_state=0).fit(frame, ["low", "middle", "high"] * 10)


@pytest.fixture(scope="module")
def regressor(frame):
    return LinearRegression().fit(frame, 3 * frame["orders"] - frame["usual"] / 7)


@pytest.fixture(scope="module")
def probe(server, frame, tmp_path_factory):
    """The name of an endpoint for PROBE."""
    folder = tmp_path_factory.mktemp("probe")
    (folder / "probe.py").write_text(PROBE)
    signature = infer_signature(frame, pd.DataFrame({"pid": [1], "unreported": ["true"]}))
    mlflow.pyfunc.save_model(folder / "m", python_model=folder / "probe.py", signature=signature, pip_requirements=[])
    server.rows(create("probe", f"'{folder / 'm'}'"), "CREATE ENDPOINT probing FOR MODEL probe")
    return "probing"


def save(estimator, folder, signature=None):
    """Returns the folder as SQL."""
    options = {"signature": signature or False, "pip_requirements": [], "serialization_format": "cloudpickle"}
    mlflow.sklearn.save_model(estimator, folder, **options)
    return f"'{folder}'"


def create(name, origin, features="usual, orders"):
    """The features are not in the order of training."""
    return f"CREATE OR REPLACE MODEL {name} FEATURES ({features}) USING mlflow({origin})"


def upload(client, files):
    """A session with the table `files`."""
    session, body = client.session(), arrow_stream(pa.table({"path": list(files), "content": list(files.values())}))
    client.call("PUT", f"/sessions/{session}/tables/files", body, {"Content-Type": ARROW}).ok()
    return session


def test_a_signed_model_from_a_path_and_its_next_version(server, frame, classifier, regressor, tmp_path):
    classes, numbers = list(classifier.predict(frame)), list(regressor.predict(frame))
    server.rows(create("m", save(classifier, tmp_path / "1", infer_signature(frame, classifier.predict(frame)))))
    server.rows("CREATE ENDPOINT first FOR MODEL m")
    shutil.rmtree(tmp_path / "1")
    server.rows(create("m", save(regressor, tmp_path / "2")), "CREATE ENDPOINT second FOR MODEL m")
    assert [(row["version"], row["returns"]) for row in server.rows("DESCRIBE MODEL m")] == [
        (1, "STRING"),
        (2, "DOUBLE"),
    ]
    assert scored(server, "m", 1) == server.predictions("first", *RECORDS) == classes
    # The estimator's last bit depends on a row's place in its batch.
    assert [scored(server, "m"), server.predictions("second", *RECORDS)] == [pytest.approx(numbers, rel=1e-12)] * 2
    assert server.predictions("first", {"user_id": 0, "usual": 205}) == ["high"]
    assert server.predictions("first") == []


def test_an_unsigned_model_from_an_upload(server, frame, tmp_path):
    estimator = DecisionTreeClassifier(random_state=0).fit(frame.to_numpy(), [7, 8, 9] * 10)
    mlflow.sklearn.save_model(estimator, tmp_path / "m", pip_requirements=[], serialization_format="cloudpickle")
    files = {path.name: path.read_bytes() for path in (tmp_path / "m").iterdir()}
    grants = ("CREATE MODEL, READ FEATURE, SELECT ON SCHEMA default",)
    ana, statement = server.user("ana", *grants), create("anas", "TABLE(files)", "orders, usual")
    session = upload(ana, files)
    ana.sql(statement, session=session).refused(403, "LANGUAGE PYTHON")
    server.rows("GRANT USAGE ON LANGUAGE PYTHON TO ana")
    ana.sql(create("anas", f"'{tmp_path / 'm'}'")).refused(403, "path")
    ana.rows(statement, "DROP TABLE files", "CREATE ENDPOINT hers FOR MODEL anas", session=session)
    assert scored(ana, "anas") == ana.predictions("hers", *RECORDS) == [7, 8, 9] * 10


def test_a_tensor_is_an_array(server, frame, tmp_path):
    estimator = LinearRegression().fit(frame, frame.to_numpy() * 2)
    origin = save(estimator, tmp_path / "m", infer_signature(frame, estimator.predict(frame)))
    server.rows(create("doubled", origin), "CREATE ENDPOINT doubling FOR MODEL doubled")
    assert server.predictions("doubling", {"user_id": 0, "orders": 5, "usual": 1.5}) == [pytest.approx([10, 3])]


def test_models_that_are_refused_leave_nothing(server, regressor, tmp_path):
    stored = server.warehouse.folder / "warehouse/models"
    before = set(stored.glob("*"))
    server.sql(create("bad", f"'{tmp_path}'")).refused(400, "MLmodel")
    server.sql(create("bad", save(regressor, tmp_path / "m"), "orders")).refused(400, "`usual`")
    (tmp_path / "m/model.pkl").write_text("damaged")
    server.sql(create("bad", f"'{tmp_path / 'm'}'")).refused(400, "MLflow")
    for path in ("../outside", str(tmp_path / "outside")):
        session = upload(server, {"MLmodel": b"", path: b""})
        server.sql(create("bad", "TABLE(files)"), session=session).refused(400, path)
    assert not (tmp_path / "outside").exists()
    assert [row for row in server.rows("SHOW MODELS") if row["name"] == "bad"] == []
    eventually(lambda: set(stored.glob("*")) == before)


def test_a_change_of_type_that_a_model_cannot_take_is_refused(server, tmp_path):
    sizes = pd.DataFrame({"last_size": [1.0, 2.0, 3.0]})
    estimator = LinearRegression().fit(sizes, 2 * sizes["last_size"])
    server.rows(
        "CREATE TABLE boxes AS SELECT 0 AS user_id, TIMESTAMP '2024-01-10 00:00:00' AS ts, 4.0 AS size",
        "CREATE VIEW parcels AS SELECT * FROM boxes",
        "CREATE FEATURE last_size AS LATEST(size) FROM parcels ENTITY (user_id) TIMESERIES ts",
        create("sizer", save(estimator, tmp_path / "m", infer_signature(sizes, [1.0])), "last_size"),
    )
    as_text = "SELECT user_id, ts, 'large' AS size FROM boxes"
    for target in ("TABLE boxes", "VIEW parcels"):
        server.sql(f"CREATE OR REPLACE {target} AS {as_text}").refused(400, "main.default.sizer")
    first = "SELECT * FROM labels WHERE user_id = 0"
    assert scored(server, "sizer", labels=first) == [pytest.approx(8)]

    server.rows("CREATE OR REPLACE TABLE boxes AS SELECT user_id, ts, size + 1 AS size, 'new' AS note FROM boxes")
    assert scored(server, "sizer", labels=first) == [pytest.approx(10)]


def worker(client, probe):
    return client.predictions(probe, RECORDS[0])[0]["pid"]


def test_a_model_stays_loaded_for_its_user_through_errors_and_refreshes(server, probe):
    first = worker(server, probe)
    server.invoke(probe, {"user_id": 0, "orders": -1}).refused(400, "orders cannot be negative")
    server.rows("REFRESH MATERIALIZATION m AS OF DATE '2024-02-01'")
    assert worker(server.user("other", f"EXECUTE ON ENDPOINT {probe}"), probe) != first
    assert worker(server, probe) == first


def test_a_worker_that_died_is_replaced(server, probe):
    first = worker(server, probe)
    os.kill(first, signal.SIGKILL)
    eventually(lambda: server.invoke(probe, RECORDS[0]).status == 200)
    assert worker(server, probe) != first


def test_telemetry_is_off(server, probe):
    assert server.predictions(probe, RECORDS[0])[0]["unreported"] == "true"
