import pytest

from benchmarks.cluster import read_rounds
from byzmarina.errors import UserError
from byzmarina.settings import load_config, parse_overrides, to_toml
from byzmarina.settings.checks import check_config
from byzmarina_cli import api
from runs import config, train


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("method.stepsize=1", "did you mean 'method.step_size'"),
        ("step_size=1", "did you mean 'method.step_size'"),
        ("clustr.workers=3", "did you mean 'cluster'"),
        ("method.step_size=-1", "greater than 0 or 'auto' or 'theory'"),
        ("method.step_size=+inf", "finite"),
        ("cluster.workers=five", "valid integer"),
        ("cluster.workers=5000", "1024"),
        ("method=sgd", "method.name"),
        ("rounds", "KEY=VALUE"),
        ("method.name=marina", "byz-vr-marina"),
        ("method.name=nowhere:Thing", "cannot load"),
        ("cluster.byzantine=3", "n = 5 vectors and f = 3"),
        ("cluster.workers=20 cluster.byzantine=5 aggregator.bucket_size=2", "unsafe"),
        ("compressor.name=top-k", "error feedback"),
        ("method.name=byz-page compressor.name=rand-k", "without compression"),
        ("method.name=masked-momentum compressor.shared=false", "one mask"),
        ("method.gradient_clip=1", "would bias 'byz-vr-marina'"),
        ("method.gradient_clip=1 method.name=byz-page", "would bias"),
        ("method.gradient_clip=1 method.name=byrd-saga", "would bias"),
        ("method.name=byrd-saga task.name=mlp", "logistic"),
        ("method.step_size=theory task.name=mlp", "logistic"),
        ("method.step_size=theory method.name=sgd", "does not cover"),
        ("method.sampling=importance task.name=mlp", "logistic"),
        ("attack.name=alie attack.count=5", "below cluster.workers"),
    ],
)
def test_bad_settings_name_their_cause(setting, message):
    with pytest.raises(UserError, match=message):
        check_config(config(setting))


def test_paths_start_from_the_config_file_and_survive_being_written(tmp_path):
    path = tmp_path / "folder" / "run.toml"
    path.parent.mkdir()
    path.write_bytes(b'\xef\xbb\xbf[task]\r\ndata = "../my $data"\r\n')
    loaded = load_config(path, ["rounds=7", "aggregator.pre=['nnm']", "attack.name=ipm"])
    assert loaded.task.data == str(path.parent / "../my $data")
    assert (loaded.rounds, loaded.aggregator.pre, loaded.attack.count) == (7, ["nnm"], 1)
    (tmp_path / "copy.toml").write_text(to_toml(loaded))
    assert load_config(tmp_path / "copy.toml") == loaded


def test_a_named_rule_gets_no_hidden_defence():
    assert config().aggregator.pre == ["bucketing"]
    assert config("aggregator.name=mean").aggregator.pre == []


def test_own_data_without_a_config_leaves_the_demo_behind():
    assert load_config(None).attack.name == "alie"
    assert load_config(None, ["task.data=mine.csv"]).attack.name == "none"


def test_two_configs_in_one_process_each_get_the_module_beside_them(tmp_path):
    configs = []
    for name, body in [("zero", "0 * vectors[0]"), ("first", "vectors[0].copy()")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "own_rule.py").write_text(
            "from byzmarina.aggregators import Rule\n"
            f"class Own(Rule):\n    def aggregate(self, vectors, f): return {body}\n"
        )
        configs.append(config(f"code={tmp_path / name} aggregator.name=own_rule:Own"))
    zero, first = (
        api.run(c, tmp_path / f"run-{i}", engine="inprocess") for i, c in enumerate(configs)
    )
    assert first["objective"] < zero["objective"] == zero["initial_objective"]


@pytest.mark.parametrize(
    ("settings", "times"),
    [
        ("method.batch_size=8", 2),
        ("", 5),
        ("method.batch_size=128", 10),
        ("method.batch_size=256", 20),
        ("output.best=accuracy", 20),
    ],
)
def test_a_short_run_evaluates_less_often(settings, times, tmp_path):
    train(tmp_path, "task.name=mlp task.data=digits task.normalize=false rounds=100", settings)
    assert sum(line.get("objective") is not None for line in read_rounds(tmp_path)) == times


def test_a_number_needs_no_digit_before_its_point():
    assert parse_overrides(["a=.5", "b=-.25", "c=.5.csv"]) == {"a": 0.5, "b": -0.25, "c": ".5.csv"}
