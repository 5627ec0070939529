"""How a mapping learns. The names are configuration keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from evokm_node.errors import SettingError


@dataclass(frozen=True)
class Learning:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}

    window: int = 4000  # the most rows that are kept
    min_rows: int | None = None  # for the first model. By default 50, or fewer separate poses.
    online: bool = True  # update the serving model between jobs
    pinned: bool = False  # keep the serving model exactly as it is
    hold: float = 2.0  # seconds for which an unexplained error is not learned
    tolerance: float = 1.0  # above 1, larger errors pass as normal

    def __post_init__(self) -> None:
        if not 100 <= self.window <= 1_000_000:
            raise SettingError("window", f"must be from 100 to 1000000, not {self.window}")
        if self.min_rows is not None and not 10 <= self.min_rows <= self.window:
            raise SettingError("min_rows", f"must be from 10 to the window, not {self.min_rows}")
        if not 0 <= self.hold <= 600:
            raise SettingError("hold", f"must be from 0 to 600 seconds, not {self.hold}")
        if not self.tolerance > 0:
            raise SettingError("tolerance", f"must be above 0, not {self.tolerance}")
