"""Refuses work whose body would run only after its call has returned, and so with no lock."""

import asyncio
import inspect
from typing import TypeVar

T = TypeVar("T")

_ASYNC = "await it in the work, which then needs a client of `redlatch.asyncio`"
_GENERATOR = "consume it in the work, or use a `with` block in the generator"


def refuse_generator(function: object) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"a generator would run with no lock: {_GENERATOR}")


def finished(value: T, *, may_be_a_future: bool = False) -> T:
    """Passes on the value of work that has really been done."""
    if inspect.isasyncgen(value) or (
        inspect.isgenerator(value) and inspect.getgeneratorstate(value) == inspect.GEN_CREATED
    ):
        raise TypeError(f"the work gave a generator, which would run with no lock: {_GENERATOR}")
    is_excused = asyncio.isfuture(value) and (may_be_a_future or value.done())
    if inspect.isawaitable(value) and not is_excused:
        if inspect.iscoroutine(value):
            value.close()
        raise TypeError(f"the work gave a coroutine, which would run with no lock: {_ASYNC}")
    return value
