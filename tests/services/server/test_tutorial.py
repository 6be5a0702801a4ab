"""docs/tutorial.md, followed from its first step to its last."""

from contract import ROOT
from manual import follow, read_page


def test_every_step_prints_what_the_page_shows(warehouse):
    # What comes before the first step installs Tarn and the Python packages. The suite's own stand in for those.
    page = read_page("tutorial.md").partition("\n## 1. ")[2]
    home = warehouse.folder
    (home / "bin").mkdir()
    (home / "bin/python3").symlink_to(warehouse.environment["TARN_PYTHON"])
    (home / "examples").symlink_to(ROOT / "examples")

    steps = follow(page, home, with_messages=True)

    # No block of the page escapes the comparison, and a step that shows no output must print none.
    assert page.count("```") == 2 * sum(1 + bool(step.shown) for step in steps)
    assert any("predictions" in step.shown for step in steps)
    for step in steps:
        assert step.printed.rstrip("\n") == step.shown.rstrip("\n"), step.script
