"""The operator's settings for `source`. No request can name or change them."""

from pydantic import PositiveFloat, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


class SourceSettings(BaseSettings):
    """The server settings for `source`. Workers read them from the environment again."""

    model_config = SettingsConfigDict(
        env_prefix="BREGMA_", env_ignore_empty=True, hide_input_in_errors=True, allow_inf_nan=False
    )

    source_root: SecretStr | None = None
    dask_scheduler: str | None = None
    dask_patience_seconds: PositiveFloat = 30

    @field_validator("dask_scheduler")
    @classmethod
    def _require_dask(cls, address: str | None) -> str | None:
        from importlib.util import find_spec

        if address and not find_spec("distributed"):
            raise ValueError("it needs Dask; install bregma[distributed]")
        return address
