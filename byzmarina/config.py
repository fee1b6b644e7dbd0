"""Every setting of a run, with its type, range and default."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_SLOTS = 1024
MAX_DIMENSION = 2**31 - 1

Count = Annotated[int, Field(ge=1, le=10**12)]
Whole = Annotated[int, Field(ge=0, le=2**63 - 1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Bits = Annotated[int, Field(ge=2, le=8)]
Port = Annotated[int, Field(ge=0, le=65535)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True
    )


class Pluggable(Section):
    options: dict[str, Any] = {}
    """Free-form settings for a user's own class or factory."""


class ClusterConfig(Section):
    workers: Annotated[int, Field(ge=1, le=MAX_SLOTS)] = 5
    byzantine: Whole = 1
    round_timeout: Positive = 60.0
    patience: NonNegative = 20.0
    grace: Positive = 10.0
    join_timeout: Positive = 60.0
    stall_timeout: Positive | None = None
    port: Port = 0
    metrics_port: Port = 0
    health_port: Port = 0
    tls: bool = False
    slots_per_process: Count = 1
    linger: NonNegative = 0.0


class TaskConfig(Pluggable):
    name: str = "logistic"
    data: str | None = None
    test_data: str | None = None
    worker_data: str | list[str] | None = None
    """One private file per slot: a list, or a path with `{slot}` in it."""
    label_column: str | None = None
    columns: Annotated[list[str], Field(min_length=1)] | None = None
    """The CSV columns to use as features, in order."""
    features: Annotated[int, Field(ge=1, le=MAX_DIMENSION)] | None = None
    labels: list[int | float | str] | None = None
    partition: Literal["full", "iid", "dirichlet", "by-label"] = "full"
    alpha: Positive = 1.0
    normalize: bool = False
    intercept: bool = False
    l2: NonNegative = 0.01
    nonconvex: NonNegative = 0.0
    dtype: Literal["float32", "float64"] = "float64"
    hidden: list[Count] = [64]


class MethodConfig(Pluggable):
    name: str = "byz-vr-marina"
    step_size: Positive | Literal["auto", "theory"] = "auto"
    schedule: Literal["constant", "cosine", "linear", "inverse-sqrt"] = "constant"
    warmup: Whole = 0
    weight_decay: NonNegative = 0.0
    batch_size: Annotated[int, Field(ge=1, le=10**7)] = 32
    large_batch: Annotated[int, Field(ge=1, le=10**8)] | None = None
    p: Fraction | Literal["auto", "paper"] = "auto"
    beta: Annotated[float, Field(ge=0, lt=1)] = 0.9
    gradient_clip: NonNegative = 0.0
    sampling: Literal["uniform", "importance"] = "uniform"
    rule_constant: Positive = 256 / 15


class CompressorConfig(Pluggable):
    name: str = "none"
    ratio: Fraction = 0.1
    shared: bool = True
    bits: Bits | None = None
    downlink: bool | None = None


class AggregatorConfig(Pluggable):
    name: str = "median"
    pre: list[str] = []
    bucket_size: Count | Literal["auto"] = "auto"
    iterations: Annotated[int, Field(ge=1, le=10**4)] | None = None
    """Steps of `geometric-median` and `centered-clipping`; each has its own default."""
    tau: Positive | Literal["auto"] = "auto"
    clip_norm: Positive | None = None
    trusted: Whole | None = None


class AttackConfig(Pluggable):
    name: str = "none"
    count: Whole = 0
    z: float | Literal["optimal", "paper"] = 1.5
    epsilon: float | Literal["optimal"] = 0.1
    scale: Positive = 1.0
    warmup: Count = 20


class CheckpointConfig(Section):
    enabled: bool = True
    every_seconds: Positive = 5.0
    every_rounds: Count | None = None


class OutputConfig(Section):
    evaluate_every: Count | Literal["auto"] = "auto"
    rounds: Literal["all", "evaluated"] = "all"
    report: bool = True


class Config(Section):
    """A whole run. Build one with `byzmarina.settings`, which fills in the dependent defaults."""

    seed: Whole | None = None
    rounds: Count | Literal["auto"] = "auto"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    threads: Annotated[int, Field(ge=1, le=1024)] = 1
    code: str | None = None
    """The folder in which import paths are also looked for: the config file's own by default."""
    cluster: ClusterConfig = Field(default_factory=ClusterConfig)
    task: TaskConfig = Field(default_factory=TaskConfig)
    method: MethodConfig = Field(default_factory=MethodConfig)
    compressor: CompressorConfig = Field(default_factory=CompressorConfig)
    aggregator: AggregatorConfig = Field(default_factory=AggregatorConfig)
    attack: AttackConfig = Field(default_factory=AttackConfig)
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)
    output: OutputConfig = Field(default_factory=OutputConfig)

    @property
    def honest(self) -> int:
        """How many slots are honest. They come first; the attackers take the last slots."""
        return self.cluster.workers - self.attack.count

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
