"""Write one function in LLVM IR, and compile it for this processor."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, TypeAlias

from llvmlite import binding, ir

from ...store import stored

BIT, INT32, INT, REAL = ir.IntType(1), ir.IntType(32), ir.IntType(64), ir.DoubleType()
INTS, REALS = INT.as_pointer(), REAL.as_pointer()

Integer: TypeAlias = ir.Value | int


@cache
def _features() -> str:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on every system
        return ""


@cache
def host_lanes() -> int:
    """How many float64 fit in a vector register."""
    features = _features().split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


def host_registers() -> int:
    """How many vector registers there are."""
    return 16 if binding.get_process_triple().startswith("x86") and host_lanes() < 8 else 32


def vector(lanes: int, element: ir.Type = REAL) -> ir.VectorType:
    """A vector type. One wider than the processor's is split over several registers, which interleaves the work."""
    return ir.VectorType(element, lanes)


def like(kind: ir.Type, element: ir.Type) -> ir.Type:
    """The type with the shape of `kind`, scalar or vector, and these elements."""
    return vector(kind.count, element) if isinstance(kind, ir.VectorType) else element


def constant(kind: ir.Type, number: float) -> ir.Constant:
    """A number, in every lane if the type is a vector."""
    if isinstance(kind, ir.VectorType):
        return ir.Constant(kind, [ir.Constant(kind.element, number)] * kind.count)
    return ir.Constant(kind, number)


def integer(value: Integer) -> ir.Value:
    """A 64-bit integer."""
    return ir.Constant(INT, value) if isinstance(value, int) else value


class Builder(ir.IRBuilder):
    """Writes a function whose arguments are `INT`s, `REAL`s and pointers, and which returns an `INT`."""

    def __init__(self, *argument_types: ir.Type) -> None:
        function = ir.Function(ir.Module(), ir.FunctionType(INT, argument_types), "kernel")
        function.attributes.add("nounwind")
        self._variables = ir.IRBuilder(function.append_basic_block())
        super().__init__(function.append_basic_block())
        self._variables.position_before(self._variables.branch(self.block))
        self.arguments = function.args

    def variable(self, initial: ir.Value) -> ir.Value:
        """A place to `load` and `store`, set to `initial` here. The optimiser keeps it in a register."""
        place = self._variables.alloca(initial.type)
        self.store(initial, place)
        return place

    @contextmanager
    def loop(self, start: Integer, stop: Integer, step: int = 1) -> Iterator[ir.Value]:
        """`for counter in range(start, stop, step)`, around what is written inside."""
        start, stop, before = integer(start), integer(stop), self.block
        relation = "<" if step > 0 else ">"
        body, after = self.append_basic_block(), self.append_basic_block()
        self.cbranch(self.icmp_signed(relation, start, stop), body, after)
        self.position_at_end(body)
        counter = self.phi(INT)
        counter.add_incoming(start, before)
        yield counter
        following = self.add(counter, integer(step), flags=["nsw"])
        counter.add_incoming(following, self.block)
        self.cbranch(self.icmp_signed(relation, following, stop), body, after)
        self.position_at_end(after)

    def offset(self, *products: tuple[Integer, Integer]) -> Integer:
        """Σ position × stride, worked out now as far as it is known."""
        known, terms = 0, []
        for position, stride in products:
            if isinstance(position, int) and isinstance(stride, int):
                known += position * stride
            elif position != 0 and stride != 0:
                terms.append(position if stride == 1 else self.mul(integer(position), integer(stride), flags=["nsw"]))
        if not terms:
            return known
        total, *rest = terms
        for term in [*rest, integer(known)] if known else rest:
            total = self.add(total, term, flags=["nsw"])
        return total

    def least(self, a: Integer, b: Integer) -> ir.Value:
        """The smaller of two integers."""
        a, b = integer(a), integer(b)
        return self.select(self.icmp_signed("<", a, b), a, b)

    def at(self, pointer: ir.Value, offset: Integer) -> ir.Value:
        """The pointer, moved by a number of elements."""
        return pointer if offset == 0 else self.gep(pointer, [integer(offset)], inbounds=True)

    def read(self, pointer: ir.Value, offset: Integer = 0, lanes: int | None = None) -> ir.Value:
        """One element, or a vector of neighbouring ones."""
        place = self.at(pointer, offset)
        if lanes is not None:
            place = self.bitcast(place, vector(lanes, pointer.type.pointee).as_pointer())
        return self.load(place, align=8)

    def write(self, value: ir.Value, pointer: ir.Value, offset: Integer = 0) -> None:
        """Store a scalar or a vector."""
        self.store(value, self.bitcast(self.at(pointer, offset), value.type.as_pointer()), align=8)

    def splat(self, scalar: ir.Value, lanes: int) -> ir.Value:
        """A vector with the scalar in every lane."""
        blank = ir.Constant(vector(lanes, scalar.type), ir.Undefined)
        first = self.insert_element(blank, scalar, INT32(0))
        return self.shuffle_vector(first, blank, ir.Constant(vector(lanes, INT32), None))

    def lanes_of(self, value: ir.Value) -> list[ir.Value]:
        """The scalars in a vector."""
        return [self.extract_element(value, INT32(lane)) for lane in range(value.type.count)]

    def joined(self, scalars: Sequence[ir.Value]) -> ir.Value:
        """The vector of these scalars."""
        value = ir.Constant(vector(len(scalars), scalars[0].type), ir.Undefined)
        for lane, scalar in enumerate(scalars):
            value = self.insert_element(value, scalar, INT32(lane))
        return value

    def external(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Call a function of LLVM or of the C library by its full name."""
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), arguments)

    def kernel_at(self, address: ir.Value, words: ir.Value) -> ir.Value:
        """Call the kernel at an address, with the words at another."""
        return self.call(
            self.inttoptr(address, ir.FunctionType(INT, [INTS]).as_pointer()), [self.inttoptr(words, INTS)]
        )

    def intrinsic(self, name: str, *arguments: ir.Value) -> ir.Value:
        """`llvm.<name>` (fabs, sqrt, floor, fmuladd, …) of float64 scalars or vectors."""
        kind = arguments[0].type
        suffix = f"v{kind.count}f64" if isinstance(kind, ir.VectorType) else "f64"
        return self.external(f"llvm.{name}.{suffix}", kind, *arguments)

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        """a × b + c, rounded once where the processor can."""
        return self.intrinsic("fmuladd", a, b, c)


def vectors_then_scalars(builder: Builder, start: ir.Value, stop: ir.Value) -> Iterator[tuple[ir.Value, int | None]]:
    """Two loops that cover a range between them, each as its counter and its lanes."""
    lanes = 2 * host_lanes()
    split = builder.sub(stop, builder.srem(builder.sub(stop, start), INT(lanes)))
    with builder.loop(start, split, lanes) as at:
        yield at, lanes
    with builder.loop(split, stop) as at:
        yield at, None


class MachineCode:
    """A function from its object code, which releases the GIL while it runs. Pass a pointer as its address."""

    def __init__(self, code: bytes, types: tuple[Any, ...]) -> None:
        self._parts = code, types
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())  # it owns the memory
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.address = self._engine.get_function_address("kernel")
        self._function = ctypes.CFUNCTYPE(ctypes.c_int64, *types)(self.address)

    def __call__(self, *arguments: Any) -> int:
        return self._function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _loaded, self._parts


@lru_cache(maxsize=64)
def _loaded(code: bytes, types: tuple[Any, ...]) -> MachineCode:
    """A model that is parsed again, as in cross-validation, shares the code that this process has."""
    return MachineCode(code, types)


def compile_function(builder: Builder) -> MachineCode:
    """The finished function. It must hold no address of this process, as it may be kept for another."""
    machine, module = _machine(), binding.parse_assembly(str(builder.module))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    _optimise(module, machine)
    scalars: dict[ir.Type, Any] = {INT: ctypes.c_int64, REAL: ctypes.c_double}
    types = tuple(scalars.get(argument.type, ctypes.c_void_p) for argument in builder.arguments)
    return MachineCode(machine.emit_object(module), types)


def processor() -> tuple[str, str, str]:
    """What machine code is compiled for."""
    features = _features()
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


def stored_function(key: object, write: Callable[[], Builder]) -> MachineCode:
    """A function that depends only on the key, from the user's cache if it is there."""
    return stored((key, processor(), host_lanes()), lambda: compile_function(write()))


def _machine() -> binding.TargetMachine:
    triple, name, features = processor()
    return binding.Target.from_triple(triple).create_target_machine(name, features, opt=2, jit=True)


def _optimise(module: binding.ModuleRef, machine: binding.TargetMachine) -> None:
    """Tidy up and hoist. The writer of a function chooses its vectors and its unrolling."""
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)


@cache
def native_available() -> bool:
    """Whether this process can compile machine code and run it."""
    try:
        binding.check_jit_execution()
        builder = Builder()
        builder.ret(integer(1))
        return compile_function(builder)() == 1
    except (OSError, RuntimeError):
        return False
