"""The part of the ClassAd language in which people write resource requests.

None is `undefined`. Whatever needs a machine, a clock or another function is Unsettled.
"""

import math
import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

Lookup = Callable[[str], Any]
_Node = Callable[[Lookup], Any]

_MAX_LENGTH, _MAX_NESTING = 4096, 32
_TOKEN = re.compile(
    r'"(?:[^"\\]|\\.)*+"|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[A-Za-z_][\w.]*'
    r"|=\?=|=!=|[=!<>]=|&&|\|\||\?:|\S",
    re.ASCII,
)
_CONSTANTS = {"true": True, "false": False, "undefined": None}


class UnsettledError(Exception):
    """The expression has no value that can be known from its ad alone."""


def evaluate(text: str, lookup: Lookup) -> Any:
    """`lookup` gives the value of an attribute, named in lower case."""
    try:
        if len(text) > _MAX_LENGTH or not (node := _compiled(text)):
            raise UnsettledError
        return node(lookup)
    except (ArithmeticError, TypeError, ValueError, RecursionError):
        raise UnsettledError from None


def _number(value: Any) -> Any:
    if not isinstance(value, int | float) or not abs(value) < 2**63:
        raise UnsettledError
    return value


def _numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: None if None in values else function(*map(_number, values))


def _comparing(function: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    def compare(left: Any, right: Any) -> Any:
        if isinstance(left, str) and isinstance(right, str):
            return function(left.lower(), right.lower())
        return _numeric(function)(left, right)

    return compare


def _logical(deciding: bool) -> Callable[[Any, Any], Any]:
    def combine(*values: Any) -> Any:
        truths = [_numeric(bool)(value) for value in values]
        return deciding if deciding in truths else None if None in truths else not deciding

    return combine


def _divide(left: float, right: float) -> float:
    return int(left / right) if isinstance(left + right, int) else left / right


def _is(left: Any, right: Any) -> bool:
    return type(left) is type(right) and left == right


def _is_not(left: Any, right: Any) -> bool:
    return not _is(left, right)


def _extreme(function: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    return lambda values: function((_number(v) for v in values if v is not None), default=None)


def _quantize(value: Any, steps: Any) -> Any:
    *sizes, last = map(_number, steps if isinstance(steps, list) else [steps])
    return next((size for size in sizes if size >= value), math.ceil(value / last) * last)


_LEVELS: tuple[dict[str, Callable[[Any, Any], Any]], ...] = (
    {"||": _logical(True)},
    {"&&": _logical(False)},
    {"==": _comparing(operator.eq), "!=": _comparing(operator.ne)}
    | {"=?=": _is, "is": _is, "=!=": _is_not, "isnt": _is_not},
    {"<": _comparing(operator.lt), "<=": _comparing(operator.le)}
    | {">": _comparing(operator.gt), ">=": _comparing(operator.ge)},
    {"+": _numeric(operator.add), "-": _numeric(operator.sub)},
    {"*": _numeric(operator.mul), "/": _numeric(_divide)},
    {"?:": lambda value, otherwise: otherwise if value is None else value},
)
"""The binary operators, from the loosest to the tightest."""
_UNARY = {"-": _numeric(operator.neg), "+": _numeric(operator.pos), "!": _numeric(operator.not_)}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "isundefined": lambda value: value is None,
    "int": _numeric(int),
    "real": _numeric(float),
    "floor": _numeric(math.floor),
    "ceiling": _numeric(math.ceil),
    "round": _numeric(round),
    "max": _extreme(max),
    "min": _extreme(min),
    "quantize": _quantize,
}


def _call(function: Callable[..., Any], *arguments: _Node) -> _Node:
    return lambda lookup: function(*(argument(lookup) for argument in arguments))


def _choice(condition: _Node, then: _Node, otherwise: _Node) -> _Node:
    def choose(lookup: Lookup) -> Any:
        if (holds := condition(lookup)) is None:
            return None
        return (then if _number(holds) else otherwise)(lookup)

    return choose


def _constant(value: Any) -> _Node:
    return lambda _: value


@lru_cache(maxsize=256)
def _compiled(text: str) -> _Node | None:
    try:
        return _Parser(text).whole()
    except UnsettledError:
        return None


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(text))]
        self._depth = 0

    def whole(self) -> _Node:
        node = self._expression()
        self._expect("")
        return node

    def _expression(self) -> _Node:
        self._depth += 1
        if self._depth > _MAX_NESTING:
            raise UnsettledError
        node = self._binary(0)
        if self._takes("?"):
            then = self._expression()
            self._expect(":")
            node = _choice(node, then, self._expression())
        self._depth -= 1
        return node

    def _binary(self, level: int) -> _Node:
        if level == len(_LEVELS):
            return self._operand()
        node = self._binary(level + 1)
        while function := _LEVELS[level].get(self._tokens[-1].lower()):
            self._tokens.pop()
            node = _call(function, node, self._binary(level + 1))
        return node

    def _operand(self) -> _Node:
        if not self._tokens[-1]:
            raise UnsettledError
        token = self._tokens.pop()
        if token in _UNARY:
            return _call(_UNARY[token], self._operand())
        if token == "(":
            node = self._expression()
            self._expect(")")
            return node
        if token == "{":
            return _call(lambda *values: list(values), *self._list_until("}"))
        if token[0] == '"' and len(token) > 1:
            return _constant(token[1:-1].replace('\\"', '"'))
        if token[0] in ".0123456789":
            return _constant(int(token) if token.isdigit() else float(token))
        return self._named(token.lower().removeprefix("my."))

    def _named(self, name: str) -> _Node:
        if name in _CONSTANTS:
            return _constant(_CONSTANTS[name])
        if not name.isidentifier():
            raise UnsettledError
        if not self._takes("("):
            return lambda lookup: lookup(name)
        if name == "ifthenelse":
            return _choice(*self._list_until(")"))
        if name not in _FUNCTIONS:
            raise UnsettledError
        return _call(_FUNCTIONS[name], *self._list_until(")"))

    def _list_until(self, closing: str) -> list[_Node]:
        nodes: list[_Node] = []
        while not self._takes(closing):
            if nodes:
                self._expect(",")
            nodes.append(self._expression())
        return nodes

    def _takes(self, token: str) -> bool:
        if is_next := self._tokens[-1] == token:
            self._tokens.pop()
        return is_next

    def _expect(self, token: str) -> None:
        if not self._takes(token):
            raise UnsettledError
