"""Generated shoppers: their purchases for Tarn, and the features of those, computed with NumPy, for Feast."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

AS_OF = "2024-02-01T00:00:00"
AGGREGATES = {"count": np.ma.count, "sum": np.ma.sum, "avg": np.ma.mean, "max": np.ma.max}
FEATURES = {f"{aggregate}_{days}d": (aggregate, days) for days in (1, 7, 30) for aggregate in AGGREGATES}
KEY = "user_%09d"
DAY = 24 * 60 * 60


@dataclass(frozen=True)
class Shoppers:
    count: int
    seed: int

    def tables(self) -> tuple[pa.Table, pa.Table]:
        """Three purchases for each shopper, and a row of features. One purchase is recent, so no feature is NULL."""
        random, end = np.random.default_rng(self.seed), np.datetime64(AS_OF, "us")
        ages = random.integers(1, [DAY, 10 * DAY, 40 * DAY], (self.count, 3))
        amounts = random.lognormal(3, 1, ages.shape).round(2)
        keys = pa.array([KEY % number for number in range(self.count)])
        purchases = {
            "user_id": keys.take(np.arange(self.count).repeat(3)),
            "ts": end - ages.ravel().astype("timedelta64[s]"),
            "amount": amounts.ravel(),
        }
        features = {
            name: np.asarray(AGGREGATES[aggregate](np.ma.masked_where(ages > days * DAY, amounts), axis=1))
            for name, (aggregate, days) in FEATURES.items()
        }
        return pa.table(purchases), pa.table({"user_id": keys, "ts": np.full(self.count, end), **features})
