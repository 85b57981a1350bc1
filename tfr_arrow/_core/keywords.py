"""Give a function that takes `**options` a signature that lists them, and a helpful error for a misspelt one."""

import difflib
import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar, get_args

from tfr_arrow._core.options import declared_in

P = ParamSpec("P")
R = TypeVar("R")


def public(function: Callable[P, R]) -> Callable[P, R]:
    """The function's last parameter must be `**options: Unpack[a group of keywords]`."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    [keywords] = get_args(rest.annotation)
    options = [
        inspect.Parameter(name, rest.KEYWORD_ONLY, default=option.default, annotation=hint.__origin__)
        for (name, option), hint in zip(declared_in(keywords).items(), keywords.__annotations__.values(), strict=True)
    ]
    names = {parameter.name for parameter in (*own, *options)}

    @wraps(function)
    def call(*arguments: P.args, **given: P.kwargs) -> R:
        for name in given.keys() - names:
            nearest = difflib.get_close_matches(name, names, 1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"it takes {', '.join(sorted(names))}"
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument {name!r}; {hint}")
        return function(*arguments, **given)

    call.__signature__ = signature.replace(parameters=[*own, *options])  # type: ignore[attr-defined]
    return call
