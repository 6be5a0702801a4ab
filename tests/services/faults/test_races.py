"""Whichever two statements meet on a table, the outcome is that of running the acknowledged ones in some order."""

import itertools
import random

import pytest
from races import BEGIN, SETUP, Arena, Race
from victim import SCALE, SEED, in_parallel

ROW_CHANGES = ["insert", "overwrite", "update", "delete", "merge", "truncate"]
UPKEEP = ["optimize", "vacuum", "set_properties"]
COLUMN_CHANGES = ["add_column", "rename_column", "drop_column", "widen_column"]
TABLE_CHANGES = ["replace", "rename_table", "restore", "drop", "purge"]
KINDS = [*ROW_CHANGES, *UPKEEP, *COLUMN_CHANGES, *TABLE_CHANGES]

INDIRECT_REPLACEMENTS = ["replace_through_view", "replace_through_feature", "replace_through_function"]
DEPENDANTS = ["create_view", "create_feature"]
ALL_KINDS = [*KINDS, *INDIRECT_REPLACEMENTS, "replace_blindly", *DEPENDANTS]

# How many races each statement gets, as the paused one, in each test that takes a sample.
SAMPLE = 2 * SCALE


@pytest.fixture(scope="module")
def arena(tmp_path_factory):
    return Arena(tmp_path_factory.mktemp("races"), SETUP)


def at_every_moment(arena, first, seconds):
    return [Race(first, pause, second) for pause in arena.moments(first) for second in seconds]


def with_first_killed(races):
    return [race._replace(is_first_killed=True) for race in races]


def with_second_killed(arena, races):
    """A kill before a catalog commit leaves what one at the moment before does."""
    return [
        race._replace(second_killed_at=moment)
        for race in races
        for moment in arena.moments(race.second)
        if moment.among != BEGIN
    ]


def sample(races, count=SAMPLE):
    return random.Random(f"{SEED} {races[0]}").sample(races, min(count, len(races)))


@pytest.mark.parametrize("first", KINDS)
def test_every_pair_with_one_about_to_commit(arena, first):
    in_parallel(arena.check, [Race(first, arena.decisive_moment(first), second) for second in KINDS])


@pytest.mark.parametrize("first", ALL_KINDS)
def test_pairs_at_any_moment(arena, first):
    in_parallel(arena.check, sample(at_every_moment(arena, first, ALL_KINDS)))


@pytest.mark.parametrize("first", ALL_KINDS)
def test_pairs_of_which_either_is_killed(arena, first):
    races = at_every_moment(arena, first, ALL_KINDS)
    in_parallel(arena.check, sample(with_first_killed(races)) + sample(with_second_killed(arena, races)))


@pytest.mark.parametrize("first", INDIRECT_REPLACEMENTS)
def test_a_replacement_keeps_what_is_committed_to_a_table_that_it_reads_indirectly(arena, first):
    races = at_every_moment(arena, first, ["insert", "delete"])
    in_parallel(arena.check, [race for race in races if race.pause.name.startswith("before")])


@pytest.mark.parametrize(("first", "second"), [("restore", "vacuum"), ("vacuum", "restore")])
def test_restore_never_names_a_file_that_vacuum_deletes(arena, first, second):
    races = at_every_moment(arena, first, [second])
    in_parallel(arena.check, races + with_first_killed(races))


@pytest.mark.parametrize("dependant", DEPENDANTS)
def test_a_new_dependant_never_loses_its_column(arena, dependant):
    removals = ["drop_column", "rename_column", "replace_blindly"]
    creating = at_every_moment(arena, dependant, removals)
    dropping = at_every_moment(arena, "drop_column", [dependant])
    others = [Race(first, arena.decisive_moment(first), dependant) for first in removals[1:]]
    in_parallel(arena.check, creating + dropping + with_first_killed(dropping) + others)


@pytest.fixture(scope="module")
def dropped_arena(tmp_path_factory):
    return Arena(tmp_path_factory.mktemp("dropped"), [*SETUP, "DROP TABLE t CASCADE"])


@pytest.mark.parametrize("first", ["undrop", "purge", "create"])
def test_statements_on_the_name_of_a_dropped_table(dropped_arena, first):
    races = at_every_moment(dropped_arena, first, ["undrop", "purge", "create"])
    before = [race for race in races if race.pause.name.startswith("before")]
    kills = itertools.chain(sample(with_first_killed(races)), sample(with_second_killed(dropped_arena, races)))
    in_parallel(dropped_arena.check, [*before, *kills])
