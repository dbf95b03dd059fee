"""The errors of tables that callers tell apart."""

from collections.abc import Iterable, Mapping

from herdlab.core.errors import InputError
from herdlab.core.messages import Message, Option, join_messages


class AmbiguousTableError(InputError):
    """The table does not determine how to read it, and options do.

    Attributes:
        choices: Each item holds the keyword arguments that select one interpretation.
    """

    def __init__(self, message: str, choices: Iterable[Mapping[str, object]] = ()) -> None:
        self.choices = [dict(choice) for choice in choices]
        super().__init__(message, hint=Message("pass ", format_choices(self.choices)))


class MissingColumnError(AmbiguousTableError):
    """No column has `role`. `choices` name the columns whose values would fit it, if any do."""

    def __init__(
        self, message: str, role: str = "", choices: Iterable[Mapping[str, object]] = ()
    ) -> None:
        super().__init__(message, choices)
        self.role = role
        if not self.choices:
            self.hint = Message("add one, or name it with ", Option(to_option_name(role)))


class LimitError(InputError):
    """The input exceeds a limit of `herdlab.tables.limits`."""


def to_option_name(role: str) -> str:
    return f"{role.replace(' ', '_')}_column"


def format_choices(choices: Iterable[Mapping[str, object]]) -> Message:
    options = ([Option(name, value) for name, value in choice.items()] for choice in choices)
    return join_messages(" or ", (join_messages(" ", each) for each in options))
