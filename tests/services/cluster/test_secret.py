"""The secret that nodes and callers share."""

import os
import stat

import pytest
from nodes import SECRET, Cluster, refusal, runs_remotely
from shops import TRAINING_SET, rows
from tarn_shell import Shell

ANOTHER = "not the secret of this cluster"
SCHEDULER = ("scheduler", "--listen", "127.0.0.1:0")


@pytest.fixture
def file(tmp_path, monkeypatch):
    """Where the secret belongs, in a new home folder and with none in the environment."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv(SECRET)
    return tmp_path / "home/.tarn/cluster-secret"


def write(file, text, mode=0o600):
    file.parent.mkdir()
    file.write_text(text)
    file.chmod(mode)


def test_the_first_node_makes_a_private_secret_that_the_others_find(local, file, tmp_path):
    with Cluster(tmp_path) as cluster, cluster.shell(local.folder) as sql:
        assert list(file.parent.iterdir()) == [file]
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert runs_remotely(sql, TRAINING_SET)
        assert rows(sql, TRAINING_SET) == rows(local, TRAINING_SET)

        # Another machine is given the file's text in the variable.
        elsewhere = os.environ | {SECRET: file.read_text(), "HOME": str(tmp_path / "elsewhere")}
        with Shell(local.folder, elsewhere, ("--cluster", cluster.url)) as visitor:
            assert rows(visitor, TRAINING_SET) == rows(local, TRAINING_SET)
        assert not (tmp_path / "elsewhere").exists()


def test_a_caller_with_another_secret_is_refused(local, remote, cluster, secret):
    with Shell(local.folder, os.environ | {SECRET: ANOTHER}, ("--cluster", cluster.url)) as stranger:
        report = stranger.error(TRAINING_SET)
    assert "another secret" in report
    assert SECRET in report
    assert secret not in report
    assert rows(remote, TRAINING_SET) == rows(local, TRAINING_SET)


def test_a_user_with_a_home_folder_of_their_own_is_refused(local, cluster, file):
    with Shell(local.folder, options=("--cluster", cluster.url)) as stranger:
        assert "another secret" in stranger.error(TRAINING_SET)


def test_an_executor_with_another_secret_cannot_join(cluster):
    report = refusal("executor", "--scheduler", cluster.url, environment=os.environ | {SECRET: ANOTHER})
    assert f"cannot work for {cluster.url}" in report
    assert "another secret" in report
    assert "Status {" not in report


@pytest.mark.parametrize("short", ["", "fifteen letters", " " * 20])
def test_a_short_secret_is_refused(cluster, short):
    for node in (SCHEDULER, ("executor", "--scheduler", cluster.url)):
        assert "at least 16 characters" in refusal(*node, environment=os.environ | {SECRET: short})


def test_a_short_secret_in_the_file_is_refused_and_kept(file):
    write(file, "short\n")
    assert "at least 16 characters" in refusal(*SCHEDULER)
    assert file.read_text() == "short\n"


def test_a_file_that_others_may_read_is_refused(file):
    write(file, ANOTHER, 0o644)
    report = refusal(*SCHEDULER)
    assert str(file) in report
    assert "chmod 600" in report
