"""The base of our pydantic models."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class DeferredModel(BaseModel):
    """Builds its validator on first use, so that a command pays only for the models it needs."""

    model_config = ConfigDict(defer_build=True)

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """By default pydantic looks for types among the locals of whatever first uses the model.

        Reading those crashes Python 3.13.0, within a comprehension whose variable has the name of
        one that a closure uses.
        """
        options["_parent_namespace_depth"] = 0
        return super().model_rebuild(**options)
