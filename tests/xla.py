"""XLA's own parser and CPU compiler, as jaxlib 0.10 exposes them."""

import pytest

import hlodiff


def parse_hlo(text):
    return pytest.importorskip("jaxlib._hlo").hlo_module_from_text(text)


def compile_hlo(text):
    """The compiled module's HLO.

    jaxlib compiles only MLIR, which cannot hold a fusion's layouts or configuration. So this compiles a stub
    with the same signature, and swaps the module in before scheduling and code generation.
    """
    jax, xla, _jax = map(pytest.importorskip, ("jax", "jax.extend.xla", "jaxlib._jax"))

    entry = hlodiff.parse(text).entry
    lines = [f"p{n} = {p.shape.logical} parameter({n})" for n, p in enumerate(entry.parameters)]
    lines.append(f'r = {entry.root.shape.logical} custom-call(), custom_call_target="stub"')
    stub = parse_hlo("HloModule stub\nENTRY stub {\n" + "\n".join(lines) + "\n}")
    proto = parse_hlo(text).as_serialized_hlo_module_proto()
    device = jax.devices("cpu")[0]
    xla.register_hlo_module_transformation(lambda _: proto, name="swap", platforms="cpu")
    try:
        code = _jax.mlir.hlo_to_stablehlo(stub.as_serialized_hlo_module_proto())
        return device.client.compile_and_load(code, [device]).hlo_modules()[0].to_string()
    finally:
        xla.clear_hlo_module_transformation("swap", platforms="cpu")
