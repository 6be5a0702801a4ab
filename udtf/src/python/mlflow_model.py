"""The handler that `worker.py` runs for an MLflow model.

It takes a batch of features, and returns a prediction for each row.
"""

import contextlib
import logging
import os
from typing import Any

import pyarrow as pa


def plain_type(dtype: Any) -> Any:
    kinds = {"b": pa.bool_(), "i": pa.int64(), "u": pa.int64(), "f": pa.float64(), "M": pa.timestamp("us")}
    return kinds.get(dtype.kind, pa.string())


def result_type(model: Any, estimator: Any) -> Any:
    """What the signature declares; without one, the type of a classifier's classes, or else a number."""
    outputs = model.metadata.get_output_schema()
    if outputs is None:
        classes = getattr(estimator, "classes_", None)
        return plain_type(classes.dtype) if classes is not None and hasattr(classes, "dtype") else pa.float64()
    types = [plain_type(dtype) for dtype in outputs.numpy_types()]
    if len(types) > 1:
        return pa.struct(list(zip(map(str, outputs.input_names()), types)))
    shape = outputs.inputs[0].shape if outputs.is_tensor_spec() else (-1,)
    return types[0] if shape[1:] in ((), (1,)) else pa.list_(types[0])


class Model:
    model: Any = None

    def eval(self) -> None:
        """Unused: the worker hands whole batches to `__batch__`."""

    def load(self, folder: str) -> None:
        # Always opt out: the worker's environment is scrubbed, so a user's own opt-out would not
        # arrive.
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        try:
            import mlflow.pyfunc
        except ImportError as error:
            raise ValueError(f"it needs the mlflow package in the Python that TARN_PYTHON names ({error})") from None
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        model, estimator = mlflow.pyfunc.load_model(folder), None
        with contextlib.suppress(NotImplementedError):
            estimator = model.get_raw_model()
        inputs = model.metadata.get_input_schema()
        named = inputs is not None and inputs.has_input_names()
        self.names = list(inputs.input_names() if named else getattr(estimator, "feature_names_in_", []))
        self.types = dict(zip(self.names, inputs.numpy_types())) if named else {}
        self.kind, self.model = result_type(model, estimator), model

    def frame(self, batch: Any) -> Any:
        """The features under the names, in the order and in the types that the model was trained on."""
        given = {name.lower(): column for name, column in zip(batch.schema.names, batch.columns)}
        columns = {}
        for name in self.names or batch.schema.names:
            if name.lower() not in given:
                raise ValueError(f"it takes `{name}`, which is not among its features")
            column, dtype = given[name.lower()], self.types.get(name)
            if pa.types.is_decimal(column.type):
                column = column.cast(pa.float64())
            if dtype is not None and dtype.kind in "iuf":
                column = column.cast(pa.from_numpy_dtype(dtype), safe=dtype.kind != "f")
            columns[name] = column
        return pa.table(columns).to_pandas()

    def predict(self, batch: Any) -> Any:
        frame = self.frame(batch)
        if not batch.num_rows:
            return pa.array([], self.kind)
        result = self.model.predict(frame)
        if pa.types.is_struct(self.kind):
            return pa.array(result.rename(columns=str).to_dict("records"), self.kind)
        result = result.to_numpy() if hasattr(result, "to_numpy") else result
        if not pa.types.is_list(self.kind) and getattr(result, "shape", ())[1:] == (1,):
            result = result[:, 0]
        return pa.array(result.tolist() if hasattr(result, "tolist") else result).cast(self.kind)

    def __batch__(self, folder: str, batch: Any) -> Any:
        try:
            if self.model is None:
                self.load(folder)
            return self.predict(batch)
        except Exception as error:
            # Tarn takes a large_string column for a failure, and keeps the process and its model.
            return pa.array([f"the MLflow model failed: {error}"], pa.large_string())
