"""`RobustStrategy`, in an environment that holds both Flower and this package."""

import json
import subprocess
from pathlib import Path

import pytest

from benchmarks.peers import flower_beside_this_package
from benchmarks.superlink import run_app

pytestmark = pytest.mark.peers

HERE = Path(__file__).parent


def test_round_by_round():
    command = [flower_beside_this_package(), "-m", "pytest", "-q", HERE / "flower_rounds.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_real_deployment_outlasts_a_liar_and_a_broken_node(tmp_path):
    out = tmp_path / "outcome.json"
    run_app(flower_beside_this_package(), HERE / "flower_app", tmp_path, f"out='{out}'")

    outcome = json.loads(out.read_text())
    assert outcome["weight"] == [pytest.approx([1, -2, 3], abs=0.3), "float32"]
    assert outcome["steps"] == [10, "int64"]
    assert outcome["rejected"] == {"wrong-length": 1, "non-finite": 1}
    assert outcome["metrics"] == {"loss": pytest.approx(0, abs=0.1), "dropped-replies": 1}
