"""Replace quantised float operators by integer layers.

    a = dequantize(x); b = nn.conv2d(a, dequantize(w)); c = nn.relu(b); y = quantize(c)

becomes `y = layer conv2d+relu(x, weights, bias, shifts)`. A float tensor that the patterns can describe is
computed only if the host turns out to need it.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from tvm_ext.errors import CompileError
from tvm_ext.ir import GRID_OPERATORS, Call, Network, Tensor
from tvm_ext.model.ops import PATTERNS
from tvm_ext.model.ops.floats import float_result
from tvm_ext.model.ops.functions import find_function, function_layer
from tvm_ext.model.ops.gating import product_layer
from tvm_ext.model.progress import Progress, track
from tvm_ext.model.tracing.schemes import Numerics
from tvm_ext.model.tracing.tracer import Tracer, read_grid
from tvm_ext.model.tracing.values import Sum


class IntegerRewrite:
    """`declined` gives, by name, the reason for each layer that must stay on the host."""

    def __init__(
        self, source: Network, numerics: Numerics, declined: Mapping[str, str], progress: Progress = None
    ) -> None:
        self._source, self._tracer = source, Tracer(source, numerics, declined)
        self._writer = self._tracer.writer
        self._written: set[Call] = set()
        self._reasons: dict[Call, str] = {}
        self._later_reasons: dict[Tensor, str] = {}
        """By result, for calls that were already written when their rounding was declined."""
        self._fused: dict[Tensor, Sum] = {}
        """Quantised tensors that are skipped, because the next operator joins the layer before them."""
        self.checkpoints: dict[Tensor, str] = {}
        """The source's 8-bit tensors that are still computed, and the name of the layer behind each."""
        for node in track(source.nodes, "Rewriting to integers", progress):
            assert isinstance(node, Call)
            self._visit(node)

    def finish(self, extra_outputs: Sequence[Tensor] = ()) -> Network:
        outputs = (*self._source.outputs, *extra_outputs)
        for tensor in outputs:
            self._need(tensor)
        renamed = tuple(self._writer.renamed.get(tensor, tensor) for tensor in outputs)
        later = self._later_reasons
        nodes = (
            replace(it, reason=later[it.output]) if isinstance(it, Call) and it.output in later else it
            for it in self._writer.nodes
        )
        network = Network(self._source.inputs, tuple(nodes), renamed).pruned()
        network.check()
        return network

    def holders(self, names: Container[str]) -> set[Tensor]:
        """The tensors that hold the checkpoints of these names."""
        held = self._tracer.quantized
        return {held[it].source for it in self.checkpoints if it in held and it.name in names}

    def checkpoints_in(self, fused: Network) -> dict[Tensor, str]:
        """Those that fusion has left. A fused group is judged as one layer."""
        runs = (run for layer in fused.layers for run in layer.alternatives)
        # A fused function gives the same bytes as the two layers, so each of those is still judged.
        gone = {run[0].output for run in runs if run[1:] and not run[-1].function}
        held = self._tracer.quantized
        return {
            it: name for it, name in self.checkpoints.items() if it not in held or held[it].source not in gone
        }

    def _visit(self, call: Call) -> None:
        try:
            is_described = self._describe(call)
        except CompileError as reason:
            self._reasons[call], is_described = str(reason), False
            if call.operator == "quantize" and call.inputs[0] in self._tracer.sums:
                self._later_reasons[call.inputs[0]] = str(reason)
        if not is_described:
            self._need(call.output)
        if call.operator == "quantize" and call.output not in self._fused:
            self.checkpoints[call.output] = self._maker(call)

    def _maker(self, quantize: Call) -> str:
        real = quantize.inputs[0]
        if (value := self._tracer.sums.get(real)) and value.operators:
            return value.name
        producer = self._source.producer(real)
        return real.name if producer and producer.operator != "dequantize" else quantize.output.name

    def _describe(self, call: Call) -> bool:
        """Tell the tracer what the call gives, or return False if only the host knows."""
        result, sums = call.output, self._tracer.sums
        if call.operator == "dequantize":
            if call.inputs[0] in self._fused:
                sums[result] = self._fused[call.inputs[0]]
            return True
        if 0 in result.shape or call.reason:
            return False
        if call.operator == "quantize":
            return self._quantize(call)
        if call.operator not in PATTERNS or not result.dtype.startswith("float"):
            return False
        sums[result] = PATTERNS[call.operator](self._tracer, call)
        return True

    def _quantize(self, call: Call) -> bool:
        tracer, real = self._tracer, call.inputs[0]
        if self._is_function(call) or self._is_product(call):
            return True
        if real not in tracer.sums and not self._source.producer(real, "dequantize"):
            return False
        if self._joins_next_operator(call):
            self._fused[call.output] = tracer.sum(real)
        else:
            tracer.quantized[call.output] = tracer.layers.quantize(tracer.sum(real), read_grid(call))
        return True

    def _is_function(self, quantize: Call) -> bool:
        """Make one layer of a function of one value, unless it is a clipped line or joins other tensors."""
        tracer, real = self._tracer, quantize.inputs[0]
        value = tracer.sums.get(real)
        if (value and len(value.addends) == 1) or self._source.producer(real, "dequantize"):
            return False
        function = find_function(tracer, quantize)
        if function is None or function.source in self._fused or (value and function.roundings):
            return False
        try:
            tracer.quantized[quantize.output] = function_layer(tracer, function)
        except CompileError as reason:
            steps = (it.output for it in function.calls if it.operator not in GRID_OPERATORS)
            self._later_reasons |= dict.fromkeys(steps, str(reason))
            return False
        tracer.sums.pop(real, None)
        for tensor in function.roundings:
            self.checkpoints.pop(tensor, None)
        return True

    def _is_product(self, quantize: Call) -> bool:
        tracer, multiply = self._tracer, self._source.producer(quantize.inputs[0], "multiply")
        if not multiply or multiply.reason or any(tracer.constant(it) is not None for it in multiply.inputs):
            return False
        try:
            tracer.quantized[quantize.output] = product_layer(tracer, multiply, read_grid(quantize))
        except CompileError as reason:
            self._later_reasons[multiply.output] = str(reason)
        return quantize.output in tracer.quantized

    def _joins_next_operator(self, quantize: Call) -> bool:
        """Whether a rounding can be left out, because only a clip to the same grid follows it."""
        grid, latest = read_grid(quantize), quantize
        for operators in (("dequantize",), ("nn.relu", "clip"), ("quantize",)):
            reader = self._source.sole_reader(latest.output, *operators)
            if reader is None or reader.reason or (len(operators) == 1 and read_grid(reader) != grid):
                return False
            latest = reader
        return True

    def _need(self, tensor: Tensor) -> None:
        """Compute a tensor of the source for the host, with its own type and shape."""
        call, writer = self._source.producer(tensor), self._writer
        if call is None or call in self._written:
            return
        self._written.add(call)
        if tensor in self._tracer.quantized:
            data = writer.int8(self._tracer.quantized[tensor])
            is_signed = tensor.dtype == "int8"
            writer.renamed[tensor] = (
                data if is_signed else writer.flip_top_bit(writer.cast(data, "uint8", tensor.name))
            )
            return
        try:
            if not call.reason and (result := float_result(self._tracer, call)):
                writer.renamed[tensor] = result
                return
        except CompileError as reason:
            self._reasons.setdefault(call, str(reason))
        for operand in call.inputs:
            self._need(operand)
        writer.keep(call, self._reasons.get(call, ""))
