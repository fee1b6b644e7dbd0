"""The package in fresh environments: with its oldest dependencies, or beside Flower."""

import shutil
import sys
import tomllib

import pytest
from engines import ROOT, assert_converged_under_attack, call, summary

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LOWEST = [each.split(",")[0].replace(">=", "==") for each in PROJECT["dependencies"]]
FLOWER = "flwr==1.42.0"
SWEEP = """
seeds = [0]
rounds = 20
task.data = "iris"
grid.attack.name = ["none", "alie"]
"""


@pytest.fixture
def environment(tmp_path):
    def make(*installs):
        """Runs `pip install` once for each list of arguments."""
        call(sys.executable, "-m", "venv", tmp_path / "env")
        pip = tmp_path / "env/bin/pip"
        for arguments in installs:
            call(pip, "install", "--no-compile", *arguments)
        call(pip, "check")
        return tmp_path / "env/bin"

    yield make
    shutil.rmtree(tmp_path / "env")


def assert_the_demo_works(programs, folder):
    call(programs / "byzmarina", "run", "--out=demo", cwd=folder)
    assert_converged_under_attack(folder / "demo")
    assert "<html" in (folder / "demo/report.html").read_text()


def assert_every_dependency_works(programs, folder):
    def byzmarina(*arguments):
        return call(programs / "byzmarina", *arguments, cwd=folder)

    assert_the_demo_works(programs, folder)
    rows = (f"{n % 50},{'ab'[n % 2]},{'yes' if n % 50 > 24 else 'no'}\n" for n in range(400))
    (folder / "table.csv").write_text("size,kind,label\n" + "".join(rows))
    settings = ["task.name=mlp", "task.data=table.csv", "attack.name=alie", "rounds=300", "seed=0"]
    byzmarina("run", "--engine=inprocess", "--out=net", *(f"--set={each}" for each in settings))
    assert summary(folder / "net")["accuracy"] > 0.8
    byzmarina("predict", "net", "table.csv", "--out=predicted.csv")
    assert len((folder / "predicted.csv").read_text().splitlines()) == 401
    (folder / "sweep.toml").write_text(SWEEP)
    byzmarina("sweep", "sweep.toml", "--out=swept", "--jobs=1")
    assert (folder / "swept/results.csv").read_text().count("completed") == 2
    byzmarina("credentials", "--out=credentials")
    assert "attacker-4" in byzmarina("compose")


@pytest.mark.slow
def test_with_the_lowest_versions(environment, tmp_path):
    assert_every_dependency_works(environment([ROOT, *LOWEST]), tmp_path)


@pytest.mark.peers
@pytest.mark.parametrize("order", [(ROOT, FLOWER), (FLOWER, ROOT)], ids=["after", "before"])
def test_in_one_environment_with_flower(environment, order, tmp_path):
    programs = environment(*([package] for package in order))
    call(programs / "python", "-c", "import byzmarina.flower, flwr.serverapp")
    assert_the_demo_works(programs, tmp_path)
