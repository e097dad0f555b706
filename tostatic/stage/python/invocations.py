"""One call of a converted function, and its arguments by the names of their parameters."""

from __future__ import annotations

import inspect
import types
from typing import Any, NamedTuple

from tostatic.stage.core import callees, exceptions, provenance, records
from tostatic.stage.core.callees import Args, Keywords


class Call(NamedTuple):
    """converted: the function's body. consumer: what a generator hands its items to."""

    function: types.FunctionType
    converted: Any
    args: Args
    kwargs: Keywords
    consumer: object = None

    @property
    def values(self) -> Args:
        return *self.args, *self.kwargs.values()

    def inlined(self) -> object:
        try:
            return self.converted(*self.args, **self.kwargs)
        except TypeError as error:
            if error.__traceback__ and not error.__traceback__.tb_next:  # The arguments do not fit.
                if provenance.is_ours(self.function):
                    raise callees.unfitting(error) from None
                exceptions.mark_genuine(error)
            raise

    def _signature(self) -> inspect.Signature:
        """That of the body itself, whatever a decorator has said."""
        body = self.converted
        bare = types.FunctionType(body.__code__, {}, None, body.__defaults__, body.__closure__)
        bare.__kwdefaults__ = body.__kwdefaults__
        return inspect.signature(bare)

    def by_name(self) -> Keywords | None:
        """A value for each parameter, with `**kwargs` as pairs. None if they do not fit."""
        try:
            bound = self._signature().bind(*self.args, **self.kwargs)
        except TypeError:
            return None
        bound.apply_defaults()
        kinds = {name: x.kind for name, x in bound.signature.parameters.items()}
        return {
            name: tuple(x.items()) if kinds[name] is inspect.Parameter.VAR_KEYWORD else x
            for name, x in bound.arguments.items()
        }

    def having(self, values: Keywords) -> Call:
        """The call for which `by_name` would give these."""
        bound = self._signature().bind_partial()
        for name, parameter in bound.signature.parameters.items():
            value: Any = values[name]
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if is_variadic and type(value) is not tuple:
                raise records.needs_constant(value, "is the number of a recursive call's arguments")
            is_pairs = parameter.kind is parameter.VAR_KEYWORD
            bound.arguments[name] = dict(value) if is_pairs else value
        return self._replace(args=bound.args, kwargs=bound.kwargs)
