"""The key under which a function's tuning records are stored."""

import hashlib
from collections.abc import Iterable
from functools import cache, lru_cache

from tvm_ext.bridge import PrimFunc, read_function, structural_hash
from tvm_ext.ir import Assign, ForLoop, Function, Operation, Refusal
from tvm_ext.ir import indices as ix
from tvm_ext.ir import values as vx


def fingerprint(source: Operation | PrimFunc) -> str:
    """Equal for functions that differ only in names, and from one release of TVM to the next."""
    if isinstance(source, Operation):
        resident = [number for number, buffer in enumerate(source.parameters) if buffer in source.resident]
        return digest(f"{_spell(source.definition)} {resident}")
    try:
        return digest(f"{_spell(read_function(source))} []")
    except Refusal:
        # Stages that only the host can run have no form but TVM's.
        return digest(f"{structural_hash(source)} []")


def layer_key(operation: Operation) -> str:
    """The fingerprint of a model's layer, whose schedule also depends on which of its biases are small."""
    small = [number for number, buffer in enumerate(operation.parameters) if buffer in operation.small]
    return digest(f"{fingerprint(operation)} {small}") if small else fingerprint(operation)


@lru_cache(maxsize=256)  # Layers of one shape and scheme share their definition.
def _spell(function: Function) -> str:
    return _Speller().spell((function.parameters, function.body))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


class _Speller:
    """Writes the loop language with numbers for names. A change to this text orphans stored records."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}
        self._spell_once = cache(self._spell)

    def spell(self, node: object) -> str:
        return (self._spell_once if isinstance(node, ix.Index | vx.Buffer) else self._spell)(node)

    def _spell(self, node: object) -> str:
        match node:
            case int() | str() | None | vx.IntType():
                return str(node)
            case tuple():
                return self._form("", *node)
            case ix.Var(_, extent):
                return self._form("var", self._number(node), extent)
            case vx.Buffer(_, shape, dtype, memory, bounds):
                return self._form("buffer", self._number(node), shape, dtype, memory and memory.name, bounds)
            case ForLoop(var, body):
                return self._form("for", var, body)
            case Assign():
                return self._form("set", node.target, node.value, node.condition, node.initial, node.starts)
            case vx.Constant(value, dtype) | vx.Position(value, dtype) | vx.Cast(value, dtype):
                return self._form("as", dtype, value)
            case vx.Read(buffer, indices):
                return self._form("read", buffer, indices)
            case vx.Binary(operator, left, right, dtype):
                return self._form(operator.value, dtype, left, right)
            case vx.Where(condition, then, otherwise) | ix.Choice(condition, then, otherwise):
                return self._form("if", condition, then, otherwise)
            case ix.Index():
                return self._unordered("sum", (node.constant, *node.terms.items()))
            case ix.Quotient(numerator, divisor):
                return self._form("quotient", numerator, divisor)
            case ix.IndexProduct(left, right):
                return self._unordered("product", (left, right))
            case ix.NonNegative(index):
                return self._form("non-negative", index)
            case ix.AllOf(parts):
                return self._unordered("all", parts)
            case ix.AnyOf(parts):
                return self._unordered("any", parts)
        raise AssertionError(f"no spelling for {node!r}")

    def _number(self, named: object) -> int:
        return self._numbers.setdefault(named, len(self._numbers))

    def _form(self, head: str, *parts: object) -> str:
        return f"{head}({' '.join(map(self.spell, parts))})"

    def _unordered(self, head: str, parts: Iterable[object]) -> str:
        return self._form(head, *sorted(map(self.spell, parts)))
