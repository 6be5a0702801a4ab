"""Random constants and tables."""

from collections.abc import Sequence
from random import Random

from .. import datatypes as t
from ..datatypes import BIGINT, Kind, Type
from ..tree.expressions import Collection, Column, Expr, Literal
from ..tree.queries import Row
from ..tree.tables import Storage, Table

PARTITION_KINDS = (Kind.INTEGER, Kind.TEXT, Kind.BOOLEAN, Kind.DATE, Kind.TIMESTAMP)


class Dice(Random):
    """The random choices for one part of a seed: its tables, or one of its statements."""

    def __init__(self, seed: int, part: str) -> None:
        super().__init__(f"{seed}/{part}")
        self.shared_seed = seed

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def value(self, type: Type) -> str:
        """All parts of a seed favour the same few values, so that conditions often hold."""
        if len(type.values) > 3 and self.chance(0.6):
            return self.choice(Random(f"{self.shared_seed}/{type.label}").sample(type.values, 3))
        return self.choice(type.values)


def constant(dice: Dice, type: Type, nulls: float = 0.1) -> Expr:
    if dice.chance(nulls):
        return Literal(type, None)
    if type.kind is Kind.ARRAY:
        return Collection(type, tuple(constant(dice, type.parts[0], 0.2) for _ in range(dice.randrange(4))))
    if type.kind is Kind.STRUCT:
        return Collection(type, tuple(constant(dice, part, 0.3) for part in type.parts))
    if type.kind is Kind.MAP:
        key, value = type.parts
        keys = list(dict.fromkeys(key.values))[: dice.randrange(4)]
        return Collection(type, tuple(part for k in keys for part in (Literal(key, k), constant(dice, value, 0.2))))
    return Literal(type, dice.value(type))


def palette(dice: Dice) -> list[Type]:
    """The column types of one seed. They are few, so that columns of one type often meet."""
    if dice.chance(0.25):
        return [BIGINT, dice.choice([t.INT, t.TEXT])]
    common = [t.TEXT, t.TEXT, t.INT, t.DOUBLE, t.PRICE, t.DATE, t.TIMESTAMP, t.BOOLEAN]
    chosen = [BIGINT, dice.choice(common), *dice.sample(t.SCALARS, 3)]
    if dice.chance(0.5):
        chosen.append(dice.choice(t.NESTED))
    return list(dict.fromkeys(chosen))


def can_store(storage: Storage, type: Type) -> bool:
    if type.kind is Kind.INTERVAL:
        return storage is Storage.VALUES
    return storage is not Storage.CSV or not (type.parts or type.kind is Kind.BINARY)


def table(dice: Dice, name: str, types: Sequence[Type], storage: Storage, size: int) -> Table:
    columns = [Column(BIGINT, "", "k")] + [Column(type, "", type.label) for type in types if can_store(storage, type)]
    partition = None
    if storage is Storage.DELTA and dice.chance(0.4):
        # A BIGINT UNSIGNED is stored as a decimal, which cannot be a partition column.
        able = [column for column in columns if column.type.kind in PARTITION_KINDS and column.type != t.ANY_UNSIGNED]
        partition = dice.choice(able).name

    def cells(column: Column) -> list[Expr]:
        nulls = dice.choice([0, 0.2, 0.2, 0.2, 0.4, 0.4, 0.8])
        pool = [constant(dice, column.type, 0) for _ in range(dice.choice([2, 5, 10]))]
        # Delta refuses an empty partition value, and a CSV file does not tell it from NULL.
        if column.name == partition or storage is Storage.CSV:
            pool = [Literal(t.TEXT, "a") if cell == Literal(t.TEXT, "") else cell for cell in pool]
        return [Literal(column.type, None) if dice.chance(nulls) else dice.choice(pool) for _ in range(size)]

    ids: list[Expr] = [Literal(BIGINT, str(number)) for number in range(size)]
    rows = [Row(row) for row in zip(ids, *map(cells, columns), strict=True)]
    if dice.chance(0.5):
        dice.shuffle(rows)
    return Table(name, (Column(BIGINT, "", "id"), *columns), tuple(rows), storage, dice.randint(1, 4), partition)


def tables(dice: Dice, types: Sequence[Type]) -> tuple[Table, ...]:
    """The first is a Delta table, which statements can change. The last is empty or nearly so."""
    storages = [Storage.DELTA, dice.choice([Storage.PARQUET, Storage.CSV]), Storage.VALUES]
    storages += [dice.choice(list(Storage)), dice.choice(list(Storage))]
    sizes = [dice.randint(3, 10) for _ in range(4)] + [dice.choice([0, 0, 1])]
    shapes = zip("abcde", storages, sizes, strict=True)
    return tuple(table(dice, name, types, storage, size) for name, storage, size in shapes)
