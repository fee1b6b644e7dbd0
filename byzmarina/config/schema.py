"""A whole run's settings, and the tables that concern its cluster and its files."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, ValidationInfo, model_validator

from byzmarina.config.attack import AttackConfig
from byzmarina.config.defaults import dependent_defaults
from byzmarina.config.local import LocalConfig, local_defaults
from byzmarina.config.script import script_settings
from byzmarina.config.section import (
    MAX_SLOTS,
    Count,
    Fraction,
    NonNegative,
    Port,
    Positive,
    Section,
    Table,
    Whole,
    merge,
)
from byzmarina.config.task import TaskConfig
from byzmarina.config.training import (
    AggregatorConfig,
    CompressorConfig,
    MethodConfig,
    OptimizerConfig,
)

AS_STORED = {"dependent defaults": False}
"""The context for validating a stored run's settings, to which later defaults must not apply."""


class ClusterConfig(Section):
    """The slots, their deadlines and the server's ports."""

    workers: Annotated[int, Field(ge=1, le=MAX_SLOTS)] = 5
    byzantine: Whole = 1
    participation: Fraction = 1.0
    """The share of slots asked in a round."""
    sampling: Literal["safe", "plain"] = "safe"
    sizes: list[Positive] | None = None
    """By slot, how much each counts."""
    expel_after: Count | None = None
    """Expels a slot that has been distrusted for this many rounds in a row."""
    round_timeout: Positive = 60.0
    patience: NonNegative = 20.0
    grace: Positive = 10.0
    join_timeout: Positive = 60.0
    stall_timeout: Positive | None = None
    server_timeout: Positive = 600.0
    port: Port = 0
    metrics_port: Port = 0
    health_port: Port = 0
    tls: bool = False
    slots_per_process: Count = 1
    linger: NonNegative = 0.0


class CheckpointConfig(Section):
    """When the run saves its state."""

    enabled: bool = True
    every_seconds: Positive = 5.0
    every_rounds: Count | None = None


class OutputConfig(Section):
    """What the run measures and writes."""

    evaluate_every: Count | Literal["auto"] = "auto"
    rounds: Literal["all", "evaluated"] = "all"
    report: bool = True
    gradient_norm: bool = False
    """Measures it for a network too, at the cost of a backward pass."""
    tensorboard: bool = True
    best: str | None = None
    """The figure by which the best model is kept."""
    best_is: Literal["auto", "lowest", "highest"] = "auto"
    stop_after: Count | None = None
    """Ends the run after this many evaluations without a better model."""


class Config(Section):
    """A whole run. Keys that are left out get the defaults that suit the others."""

    seed: Whole | None = None
    rounds: Count | Literal["auto"] = "auto"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    aggregate_on_device: bool = False
    """Whether the server's rule, and what it remembers, are on `device` too."""
    threads: Annotated[int, Field(ge=1, le=1024)] = 1
    code: str | None = None
    """The folder in which import paths are also looked for: the config file's own by default."""
    start_from: str | None = None
    """A saved model, or a run's folder, that takes the place of the first model."""
    cluster: ClusterConfig = Field(default_factory=ClusterConfig)
    task: TaskConfig = Field(default_factory=TaskConfig)
    method: MethodConfig = Field(default_factory=MethodConfig)
    local: LocalConfig = Field(default_factory=LocalConfig)
    compressor: CompressorConfig = Field(default_factory=CompressorConfig)
    aggregator: AggregatorConfig = Field(default_factory=AggregatorConfig)
    optimizer: OptimizerConfig = Field(default_factory=OptimizerConfig)
    attack: AttackConfig = Field(default_factory=AttackConfig)
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)
    output: OutputConfig = Field(default_factory=OutputConfig)

    @property
    def honest(self) -> int:
        """How many slots are honest. They come first; the attackers take the last slots."""
        return self.cluster.workers - self.attack.count

    @property
    def attackers(self) -> range:
        """Slots that an operator adds later come after these, and are honest."""
        return range(self.honest, self.cluster.workers)

    @classmethod
    def sections(cls) -> dict[str, type[Section]]:
        return {
            name: field.annotation
            for name, field in cls.model_fields.items()
            if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
        }

    @model_validator(mode="wrap")
    @classmethod
    def _complete(
        cls, given: Any, validate: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        if info.context == AS_STORED or not isinstance(given, dict):
            return validate(given)
        # The other defaults read these tables, so their types are checked first.
        tables: Table = {
            name: section.model_validate(given.get(name, {})).model_dump(exclude_unset=True)
            for name, section in cls.sections().items()
        }
        chosen = merge(script_settings(given | tables), given | tables)
        table = merge(merge(dependent_defaults(chosen), local_defaults(chosen)), chosen)
        if table["attack"].get("name", "none") == "none":
            table = merge(table, {"attack": {"count": 0}})
        config = validate(table)
        # A resumed run must tell what the user chose from what was chosen for them.
        for name, own in tables.items():
            getattr(config, name).model_fields_set.intersection_update(own)
        return config

    @model_validator(mode="after")
    def _someone_is_honest(self) -> Self:
        workers = self.cluster.workers
        for key, count in [
            ("cluster.byzantine", self.cluster.byzantine),
            ("attack.count", self.attack.count),
        ]:
            if count >= workers:
                raise ValueError(f"{key} = {count} must be below cluster.workers = {workers}")
        return self
