"""The one exception for anything a user can mend."""


class InputError(ValueError):
    """Bad input. Each problem is one line that says where, what and how to mend it."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)
