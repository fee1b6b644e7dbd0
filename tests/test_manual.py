"""The manual agrees with the product."""

import json
import re
import shlex
from pathlib import Path

import pytest

from byzmarina.config import Config
from runs import command

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def test_the_documented_keys_are_those_of_the_config():
    documented = set()
    for part in (DOCS / "configuration.md").read_text().split("\n## ")[1:]:
        table = part.partition("\n")[0]
        prefix = "" if table == "Top level" else f"{table}."
        for cell in re.findall(r"^\| (`.*?) \|", part, re.MULTILINE):
            documented |= {prefix + key for key in re.findall(r"`(\w+)`", cell)}
    sections = Config.sections()
    nested = {f"{name}.{key}" for name, table in sections.items() for key in table.model_fields}
    assert documented == nested | (Config.model_fields.keys() - sections.keys())


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}

    broken = []
    for page in [*ROOT.glob("*.md"), *DOCS.glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


@pytest.mark.slow
def test_the_guide_to_your_own_script_runs_as_written(tmp_path):
    page = (DOCS / "own-loop.md").read_text()
    script, line = (
        re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("python", "sh")
    )
    (tmp_path / "train.py").write_text(script)
    result = command(*shlex.split(line)[1:], cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    summary = json.loads((tmp_path / "runs" / "mine" / "summary.json").read_text())
    assert summary["rounds"] == 200 and summary["metrics"]["loss"] < 0.2
    assert (tmp_path / "runs" / "mine" / "report.html").exists()


@pytest.mark.slow
def test_the_guide_to_fine_tuning_runs_for_two_rounds(tmp_path, monkeypatch):
    page = (DOCS / "fine-tuning.md").read_text()
    factory, loading = re.findall("```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "sites.py").write_text(factory)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for number, name in enumerate([*(f"site-{slot}" for slot in range(5)), "held-out"]):
        (tmp_path / f"{name}.txt").write_text(page[500 * number :][:1500])
    lines = re.findall("^byzmarina (.*)", page, re.MULTILINE)
    assert len(lines) == 3
    for words in map(shlex.split, lines):
        # The examples take too long to evaluate in six processes at once.
        engine = "grpc" if words[-1] == "my-run" else "inprocess"
        result = command(*words, "--set=rounds=2", f"--engine={engine}", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        assert (tmp_path / words[-1] / "model").is_dir()
    monkeypatch.chdir(tmp_path)
    exec(loading, loaded := {})
    assert loaded["model"].peft_config["default"].r == 8
    assert 0 < loaded["classify"]("Send a message.")[0]["score"] < 1
