"""The `[cluster]` settings."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from cheatcode_fairseq.core.settings import Section


class ClusterConfig(Section):
    """Where jobs run. The resources are per worker: a training job gets `workers` times them."""

    executor: Literal["none", "slurm", "local"] = "none"
    partition: str | None = None
    gpus: bool = True
    cpus: PositiveInt = 4
    memory_gb: PositiveInt = 32
    minutes: PositiveInt = 1440
    decode_jobs: PositiveInt = 4
    setup: list[str] = Field(default=[])  # shell lines that run before each job
    sbatch: dict[str, bool | int | str] = Field(default={})  # further options, such as account

    @model_validator(mode="after")
    def _check_executor(self) -> Self:
        if self.model_fields_set and "executor" not in self.model_fields_set:
            raise ValueError('add executor = "slurm", or "none" to run on this machine')
        return self
