"""Compiles modules with this Python's jax: one JSON request a line in, one answer a line out.

XLA reads its flags once, and aborts on much that it dislikes. So jax is imported here but never started,
and each request runs in a fork: it gets flags of its own, and its crash costs only that request.
"""

from __future__ import annotations

import json
import os
import platform
import re
import signal
import sys
import time
from contextlib import suppress
from functools import cache
from importlib import import_module, metadata
from typing import Any

Request = dict[str, Any]

_HOMES = ("jaxlib._hlo", "jaxlib._jax", "jaxlib.xla_extension")  # newest first
_FEWEST_CALLS = 3  # one to warm up, and two to take the faster of
_MOST_CALLS = 100  # the least time hardly falls after that
_SAMPLE = 1 << 20  # elements of each output that are kept for comparing


def _entry_point(*names: str) -> Any:
    """jaxlib moves and renames these between releases."""
    for home in _HOMES:
        for name in names:
            try:
                found = import_module(home)
                for part in name.split("."):
                    found = getattr(found, part)
                return found
            except (ImportError, AttributeError):
                continue
    raise RuntimeError(f"this jaxlib has no {names[0]}")


def _stablehlo(request: Request) -> Any:
    """The request's input as an MLIR module, with what the conversion from HLO drops put back."""
    ir = import_module("jaxlib.mlir.ir")
    with open(request["input"], "rb") as file:
        code = file.read()
    if request["dialect"] == "stablehlo":
        module = ir.Module.parse(code)
        request["build_options"].update(_free_shardings(_main(module)))
        return module
    proto = _entry_point("hlo_module_from_text")(code.decode()).as_serialized_hlo_module_proto()
    convert = _entry_point("mlir.hlo_to_stablehlo", "mlir.xla_computation_to_mlir_module")
    if convert.__name__ != "hlo_to_stablehlo":
        proto = _entry_point("XlaComputation")(proto)
    module = ir.Module.parse(convert(proto))
    if b" ragged-dot(" in code:
        module = ir.Module.parse(_with_chlo_ragged_dots(module.operation.get_asm(enable_debug_info=True)))
    main = _main(module)
    signature = ir.FunctionType(ir.TypeAttr(main.attributes["function_type"]).value)
    _annotate(main, "arg_attrs", len(signature.inputs), request["arguments"])
    _annotate(main, "res_attrs", len(signature.results), request["results"])
    _unpin_results(main, request["build_options"]["allow_spmd_sharding_propagation_to_output"])
    return module


def _with_chlo_ragged_dots(text: str) -> str:
    """The conversion writes an `mhlo` op, which the compile then refuses."""

    def renamed(line: re.Match[str]) -> str:
        unwrapped = re.sub(r"dot_dimension_numbers = #mhlo\.dot<([^>]*)>", r"\1", line[0])
        return unwrapped.replace("mhlo.ragged_dot", "chlo.ragged_dot").replace("#mhlo<prec", "#chlo<prec")

    return re.sub(r'"mhlo\.ragged_dot".*', renamed, text)


def _main(module: Any) -> Any:
    operations = (op.operation for op in module.body.operations)
    return next(
        op for op in operations if op.name == "func.func" and str(op.attributes["sym_name"]) == '"main"'
    )


def _free_shardings(main: Any) -> Request:
    """jax lets the compiler shard the arguments and results whose sharding the program leaves open."""
    ir = import_module("jaxlib.mlir.ir")
    signature = ir.FunctionType(ir.TypeAttr(main.attributes["function_type"]).value)
    free = {}
    for key, types, side in (
        ("arg_attrs", signature.inputs, "parameters"),
        ("res_attrs", signature.results, "output"),
    ):
        written = list(ir.ArrayAttr(main.attributes[key])) if key in main.attributes else [""] * len(types)
        is_open = [".sharding" not in str(attributes) for attributes in written]
        free[f"allow_spmd_sharding_propagation_to_{side}"] = is_open or [False]
    return free


def _annotate(function: Any, key: str, count: int, wanted: list[dict[str, Any]]) -> None:
    if not any(wanted) or len(wanted) != count:
        return
    ir = import_module("jaxlib.mlir.ir")
    present = list(ir.ArrayAttr(function.attributes[key])) if key in function.attributes else []
    merged = []
    for number, extra in enumerate(wanted):
        attributes = _as_dict(present[number]) if present else {}
        for name, value in extra.items():
            attributes[name] = ir.BoolAttr.get(value) if value is True else ir.StringAttr.get(value)
        merged.append(ir.DictAttr.get(attributes))
    function.attributes[key] = ir.ArrayAttr.get(merged)


def _described(*names: str, **options: str) -> Any:
    return import_module("jax.experimental.topologies").get_topology_desc(*names, **options).devices


def _described_gpus(descriptions: list[str], topology: str) -> Any:
    """By the first description that this release reads."""
    if not any(name.replace("_", "-").startswith("jax-cuda") for name in _versions()["packages"]):
        raise RuntimeError("this Python has no CUDA plugin (jax-cuda12-plugin)")
    for description in descriptions[:-1]:
        with suppress(Exception):
            return _described("gpu", "cuda", target_config=description, topology=topology)
    return _described("gpu", "cuda", target_config=descriptions[-1], topology=topology)


def _unpin_results(main: Any, free: list[bool]) -> None:
    """In HLO a result without a sharding is written as replicated. Left so, it makes XLA give up Shardy."""
    ir = import_module("jaxlib.mlir.ir")
    results = list(ir.ArrayAttr(main.attributes["res_attrs"])) if "res_attrs" in main.attributes else []
    for number, result in enumerate(results):
        attributes = _as_dict(result)
        if free[number % len(free)] and str(attributes.get("mhlo.sharding")) == '"{replicated}"':
            del attributes["mhlo.sharding"]
            results[number] = ir.DictAttr.get(attributes)
    if results:
        main.attributes["res_attrs"] = ir.ArrayAttr.get(results)


def _as_dict(attribute: Any) -> dict[str, Any]:
    entries = import_module("jaxlib.mlir.ir").DictAttr(attribute)
    return {entries[n].name: entries[n].attr for n in range(len(entries))}


def _devices(request: Request) -> list[Any]:
    count, device = request["replicas"] * request["partitions"], request["device"]
    if device["backend"] == "cpu":
        devices = import_module("jax").devices("cpu")
    elif device["backend"] == "tpu":
        devices = _described(device["topology"], "tpu")
    else:
        devices = _described_gpus(device["descriptions"], device["topology"])
    if len(devices) < count:
        raise RuntimeError(f"the program needs {count} devices, and the target has {len(devices)}")
    return list(devices[:count])


def _options(request: Request, devices: list[Any]) -> Any:
    """As jax sets them, since its choices change between releases too."""
    grid = (
        import_module("numpy")
        .array([d.id for d in devices])
        .reshape(request["replicas"], request["partitions"])
    )
    options = import_module("jax._src.compiler").get_compile_options(
        request["replicas"], request["partitions"], grid
    )
    build = options.executable_build_options
    build.use_spmd_partitioning = request["replicas"] == 1 or request["partitions"] > 1
    for name, value in request["build_options"].items():
        if hasattr(build, name):
            setattr(build, name, value)
        elif value is True:
            raise RuntimeError(f"the program needs {name}, which this release lacks")
    return options


def _compile(request: Request) -> Request:
    jax = import_module("jax")
    if request["lapack"]:  # jax loads it when it lowers a call of it, which does not happen here
        import_module("jaxlib.lapack")._lapack.initialize()
    devices = _devices(request)
    client, on_cpu = devices[0].client, request["device"]["backend"] == "cpu"
    with import_module("jax._src.interpreters.mlir").make_ir_context() as context:
        context.allow_unregistered_dialects = True
        with import_module("jaxlib.mlir.ir").Location.unknown():
            module = _stablehlo(request)
            options = _options(request, devices)
            code = import_module("jax._src.interpreters.mlir").module_to_bytecode(module)
            if not hasattr(client, "compile_and_load"):
                executable = client.compile(code, options)
            else:
                listed = _entry_point("DeviceList")(tuple(devices))
                takes_module = jax.__version_info__ >= (0, 8, 0)
                compile_it = client.compile_and_load if on_cpu else client.compile
                executable = compile_it(module if takes_module else code, listed, options)
    return _run(request, executable, devices) if request.get("run") else {}


def _arguments(request: Request) -> list[Any]:
    numpy = import_module("numpy")
    random, made = numpy.random.default_rng(0), []
    for argument in request["run"]["arguments"]:
        dtype = numpy.dtype(getattr(import_module("jax.numpy"), argument["dtype"]))
        if argument["below"]:
            made.append(random.integers(0, argument["below"], argument["shape"]).astype(dtype))
        else:
            # Small and positive, so that logarithms and long products stay finite.
            made.append(
                numpy.asarray(0.01 + 0.1 * random.random(argument["shape"], numpy.float32)).astype(dtype)
            )
    return made


def _run(request: Request, executable: Any, devices: list[Any]) -> Request:
    """Runs on generated inputs. Returns the least time of a call, and saves the outputs."""
    jax, numpy = import_module("jax"), import_module("numpy")
    jax.config.update("jax_enable_x64", True)
    values = _arguments(request)
    places = [devices[0]] * len(values)
    if len(devices) > 1:
        sharded = import_module("jax._src.sharding_impls").GSPMDSharding
        places = [sharded(devices, sharding) for sharding in executable.get_parameter_shardings() or ()]
    times: list[float] = []
    deadline = time.perf_counter() + request["run"]["seconds"]
    # The first call warms up and is not counted.
    while len(times) < _FEWEST_CALLS or (len(times) < _MOST_CALLS and time.perf_counter() < deadline):
        arguments = [jax.device_put(value, place).copy() for value, place in zip(values, places)]
        jax.block_until_ready(arguments)
        start = time.perf_counter()
        outputs = executable.execute_sharded(arguments).disassemble_into_single_device_arrays()
        jax.block_until_ready(outputs)
        times.append(time.perf_counter() - start)
    flat = [numpy.asarray(shard).ravel() for output in outputs for shard in output]
    # An odd stride does not stay in one column of an array whose rows are a power of two long.
    samples = [values[:: max(1, values.size // _SAMPLE) | 1] for values in flat]
    numpy.savez(
        request["run"]["outputs"], *[s if s.dtype.kind in "biufc" else s.astype("float32") for s in samples]
    )
    return {"run_ns": min(times[1:]) * 1e9}


def _defaults(_: Request) -> Request:
    """The default options, and the library whose descriptors give them names."""
    folder = os.path.dirname(import_module("jaxlib").__file__ or "")
    files = [os.path.join(folder, name) for name in os.listdir(folder)]
    library = max((file for file in files if file.endswith((".so", ".dylib"))), key=os.path.getsize)
    return {"library": library, "options": _entry_point("CompileOptions")().SerializeAsString().hex()}


def _work(request: Request) -> None:
    signal.alarm(request["seconds"])  # also ends a request whose parents are gone
    log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update(request["environment"])
    try:
        answer = {"compile": _compile, "defaults": _defaults}[request["task"]](request)
    except Exception as error:  # jaxlib's error types move too
        answer = {"error": str(error) or type(error).__name__}
    with open(request["answer"], "w", encoding="utf-8") as file:
        json.dump(answer, file)


@cache
def _versions() -> Request:
    installed = {d.metadata["Name"] or "": d.version for d in metadata.distributions()}
    return {
        "jax": import_module("jax").__version__,
        "jaxlib": import_module("jaxlib.version").__version__,
        "python": platform.python_version(),
        "packages": {n: v for n, v in sorted(installed.items()) if re.match(r"jax[-_]cuda|libtpu", n)},
    }


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # some releases print notices
    versions = _versions()
    for name in ("jax.experimental.topologies", "jax._src.compiler"):
        import_module(name)
    answers.write(json.dumps(versions) + "\n")
    for line in sys.stdin:
        worker = os.fork()
        if not worker:
            try:
                _work(json.loads(line))
            finally:
                os._exit(0)
        answers.write(json.dumps({"status": os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])}) + "\n")


if __name__ == "__main__":
    main()
