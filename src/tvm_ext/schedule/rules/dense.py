"""The rule for dense layers, matrix-vector products and batched matmuls."""

from tvm_ext.codegen.ir.indices import TRUE, Var
from tvm_ext.codegen.ir.values import Buffer
from tvm_ext.schedule.rules.epilogue import finish
from tvm_ext.schedule.rules.formula import Formula, Reduction, variables_of
from tvm_ext.schedule.rules.frames import IMAGE_RANK
from tvm_ext.schedule.rules.operation import Declined, Frame, Operation, Term, Window
from tvm_ext.schedule.rules.products import Factor, factors_of
from tvm_ext.schedule.rules.sources import view
from tvm_ext.schedule.rules.windows import is_plain


def recognise(formula: Formula) -> Operation:
    if not formula.reductions:
        raise Declined("it has no reduction")
    pairs = {result: factors_of(formula, reduction) for result, reduction in formula.reductions.items()}
    for data, _ in pairs.values():
        moving = (
            d for d, index in enumerate(data.read.indices) if index.variables() & set(formula.variables)
        )
        if data.inside != TRUE or not all(is_plain(data.read, dimension) for dimension in moving):
            raise Declined(f"it slides a window over {data.read.buffer.name}")
    frame = _frame(formula, *next(iter(pairs.values())))
    images = [buffer for buffer in formula.resident if len(buffer.shape) == IMAGE_RANK]
    if images or (len(formula.variables) == IMAGE_RANK and not frame.stack and len(frame.channel) < 2):
        raise Declined("it works on images")
    terms = [_term(frame, result, formula.reductions[result], *pair) for result, pair in pairs.items()]
    return finish(formula, "dense", frame, terms)


def _frame(formula: Formula, data: Factor, weights: Factor) -> Frame:
    in_data, in_weights = variables_of(data.read), variables_of(weights.read)

    def having(data_has: bool | None, weights_have: bool) -> tuple[Var, ...]:
        chosen = (var for var in formula.variables if (var in in_weights) == weights_have)
        return tuple(var for var in chosen if data_has in (None, var in in_data))

    return Frame(stack=having(True, True), batch=having(None, False), channel=having(False, True))


def _term(frame: Frame, result: Buffer, reduction: Reduction, data: Factor, weights: Factor) -> Term:
    inputs = reduction.variables
    return Term(
        result,
        reduction.operator,
        reduction.initial,
        data=view(data.read, [frame.stack, frame.batch, inputs, (), ()]),
        rows=Window(),
        columns=Window(),
        weights=view(weights.read, [frame.stack, (), frame.channel, inputs, (), ()]),
        data_offset=data.offset,
        weight_offset=weights.offset,
    )
