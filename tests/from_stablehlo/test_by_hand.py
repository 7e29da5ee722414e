"""Ops that today's JAX does not emit, in modules that are written out."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

import graphferry
from harness.stablehlo import COVERED, case, floats, given, module_text

S, V, M, SQUARE = "tensor<f32>", "tensor<3xf32>", "tensor<2x3xf32>", "tensor<3x3xf32>"
FLAG, INDEX = "tensor<i1>", "tensor<i32>"


def main(parameters, body, results):
    """`parameters` and `results` give types by name."""
    arguments = ", ".join(f"%{name}: {type}" for name, type in parameters.items())
    names, types = ", ".join(f"%{name}" for name in results), ", ".join(results.values())
    return f"func.func @main({arguments}) -> ({types}) {{\n{body}\nreturn {names} : {types}\n}}"


@case(
    *("batch_norm_inference", "batch_norm_training", "batch_norm_grad", "broadcast", "dot", "map", "if", "logistic"),
    *("tuple", "get_tuple_element", "create_token", "after_all", "replica_id", "partition_id"),
    *("cholesky", "triangular_solve", "@Sharding", "@annotate_device_placement"),
)
def test_rest_of_the_specification():
    norm = "{epsilon = 0.01 : f32, feature_index = 1 : i64}"
    body = f"""
        %a = "stablehlo.batch_norm_inference"(%x, %v, %w, %w, %v) {norm} : ({M}, {V}, {V}, {V}, {V}) -> {M}
        %b, %mean, %var = "stablehlo.batch_norm_training"(%x, %v, %w) {norm} : ({M}, {V}, {V}) -> ({M}, {V}, {V})
        %c, %c1, %c2 = "stablehlo.batch_norm_grad"(%x, %v, %mean, %var, %a) {norm}
            : ({M}, {V}, {V}, {V}, {M}) -> ({M}, {V}, {V})
        %d = stablehlo.broadcast %v, sizes = [2] : ({V}) -> {M}
        %e = stablehlo.dot %x, %v : ({M}, {V}) -> tensor<2xf32>
        %f = "stablehlo.map"(%x, %d) ({{ ^bb0(%p: {S}, %q: {S}):
            %r = stablehlo.atan2 %p, %q : {S}
            stablehlo.return %r : {S}
        }}) {{dimensions = array<i64: 0, 1>}} : ({M}, {M}) -> {M}
        %g = "stablehlo.if"(%flag) ({{
            %r = stablehlo.logistic %x : {M}
            stablehlo.return %r : {M}
        }}, {{ stablehlo.return %d : {M} }}) : ({FLAG}) -> {M}
        %pair = stablehlo.tuple %v, %g : tuple<{V}, {M}>
        %h = stablehlo.get_tuple_element %pair[1] : (tuple<{V}, {M}>) -> {M}
        %first = stablehlo.create_token : !stablehlo.token
        %second = stablehlo.after_all %first : !stablehlo.token
        %i = stablehlo.replica_id : tensor<ui32>
        %j = stablehlo.partition_id : tensor<ui32>
        %k = stablehlo.cholesky %s, lower = false : {SQUARE}
        %l = "stablehlo.triangular_solve"(%k, %x) {{left_side = false, lower = false, unit_diagonal = false,
            transpose_a = #stablehlo<transpose TRANSPOSE>}} : ({SQUARE}, {M}) -> {M}
        %m = stablehlo.custom_call @Sharding(%x) {{mhlo.sharding = "{{replicated}}"}} : ({M}) -> {M}
        %n = stablehlo.custom_call @annotate_device_placement(%m)
            {{mhlo.frontend_attributes = {{_xla_buffer_placement = "device"}}}} : ({M}) -> {M}
    """
    results = dict.fromkeys("abcdfhln", M) | dict.fromkeys(["mean", "var", "c1", "c2"], V)
    results |= {"e": "tensor<2xf32>", "i": "tensor<ui32>", "j": "tensor<ui32>"}
    text = main({"x": M, "v": V, "w": V, "s": SQUARE, "flag": FLAG}, body, results)
    positive = given([[4, 1, 0.5], [9, 3, 1], [9, 9, 2]])
    return module_text(text, floats(2, 3), floats(3, low=0.5), floats(3), positive, given(True, "bool"))


@case("sort")
def test_any_comparator_and_total_order():
    vector, flags = "tensor<7xf32>", "tensor<7xi1>"
    body = f"""
        %a = "stablehlo.sort"(%x) ({{ ^bb0(%p: {S}, %q: {S}):
            %r = stablehlo.compare GT, %p, %q, TOTALORDER : ({S}, {S}) -> {FLAG}
            stablehlo.return %r : {FLAG}
        }}) {{dimension = 0 : i64, is_stable = true}} : ({vector}) -> {vector}
        %b = stablehlo.divide %x, %a : {vector}
        %c = stablehlo.compare LE, %x, %a, TOTALORDER : ({vector}, {vector}) -> {flags}
    """
    text = main({"x": vector}, body, {"a": vector, "b": vector, "c": flags})
    return module_text(text, given([3, -0.0, np.nan, 0.0, -np.inf, 2, np.inf]))


UNARY = {
    "atan": lax.atan,
    "bessel_i1e": special.i1e,
    "conj": jnp.conj,
    "digamma": lax.digamma,
    "erf_inv": lax.erf_inv,
    "erfc": lax.erfc,
    "lgamma": lax.lgamma,
    "square": jnp.square,
    "tan": lax.tan,
}
BINARY = {"next_after": lax.nextafter, "polygamma": lax.polygamma, "zeta": lax.zeta}
CALLS = {"mhlo.erf": lax.erf, "mhlo.tan": lax.tan, "LayoutConstraint": jnp.copy, "xla.sdy.FuncResultSharding": jnp.copy}


@case(*(f"chlo.{op}" for op in UNARY | BINARY), *(f"@{target}" for target in CALLS), "@mhlo.topk")
def test_chlo_and_the_calls_of_older_exports():
    lines = [f'%{op} = "chlo.{op}"(%x) : ({V}) -> {V}' for op in UNARY]
    lines += [f'%{op} = "chlo.{op}"(%n, %x) : ({V}, {V}) -> {V}' for op in BINARY]
    lines += [f"%{target} = stablehlo.custom_call @{target}(%x) : ({V}) -> {V}" for target in CALLS]
    tops = {"top": "tensor<2xf32>", "at": "tensor<2xi32>"}
    attributes = "{mhlo.attributes = {k = 2 : i64, largest = true}}"
    lines += [f"%top, %at = stablehlo.custom_call @mhlo.topk(%x) {attributes} : ({V}) -> ({', '.join(tops.values())})"]

    def like(x, n):
        return (
            [f(x) for f in UNARY.values()],
            [f(n, x) for f in BINARY.values()],
            [f(x) for f in CALLS.values()],
            lax.top_k(x, 2),
        )

    text = main({"x": V, "n": V}, "\n".join(lines), dict.fromkeys(UNARY | BINARY | CALLS, V) | tops)
    return module_text(text, floats(3, low=0.1, high=0.9), given([2, 3, 4]), like=like)


@case("sdy.sharding_constraint", "sdy.reshard", "sdy.manual_computation")
def test_shardings_change_nothing():
    lines = [f"%{op} = sdy.{op} %x <@mesh, [{{}}]> : {V}" for op in ("sharding_constraint", "reshard")]
    lines.append(f"""%each = sdy.manual_computation(%x) in_shardings=[<@mesh, [{{"a"}}]>]
        out_shardings=[<@mesh, [{{"a"}}]>] manual_axes={{"a"}} (%part: {V})
        {{ sdy.return %part : {V} }} : ({V}) -> {V}""")
    results = dict.fromkeys(["sharding_constraint", "reshard", "each"], V)
    text = 'sdy.mesh @mesh = <["a"=1]>\n' + main({"x": V}, "\n".join(lines), results)
    return module_text(text, floats(3), like=lambda x: (x, x, x))


COVERED.add("rng")


def test_random_draws_have_the_distributions_of_xla():
    many = "tensor<20000xf32>"
    body = "%shape = stablehlo.constant dense<20000> : tensor<1xi64>\n" + "\n".join(
        f"%{kind} = stablehlo.rng %p, %q, %shape, distribution = {kind} : ({S}, {S}, tensor<1xi64>) -> {many}"
        for kind in ("UNIFORM", "NORMAL")
    )
    program = module_text(main({"p": S, "q": S}, body, {"UNIFORM": many, "NORMAL": many}), given(2), given(3))
    results = graphferry.run(program.graph(), {"x0": np.float32(2), "x1": np.float32(3)})
    for got, want in zip(results.values(), program.expected, strict=True):
        levels = [0.05, 0.5, 0.95]
        np.testing.assert_allclose(np.quantile(got, levels), np.quantile(want, levels), atol=0.15 * want.std())


@case("set_dimension_size", "@AllocateBuffer")
def test_bounded_sizes_and_buffers():
    bounded = "tensor<?xf32, #stablehlo.bounds<3>>"
    body = f"""
        %a = stablehlo.set_dimension_size %x, %n, dim = 0 : ({V}, {INDEX}) -> {bounded}
        %c = stablehlo.custom_call @AllocateBuffer() : () -> {V}
    """
    text = main({"x": V, "n": INDEX}, body, {"a": bounded, "c": V})
    return module_text(text, floats(3), given(2, "int32"), like=lambda x, n: (x[:2], lax.empty((3,), "float32")))


@case("all_gather", "all_reduce", "all_to_all", "reduce_scatter", "collective_permute", "collective_broadcast")
def test_collectives_on_one_device():
    group = "replica_groups = dense<0> : tensor<1x1xi64>"
    add = f"({{ ^bb0(%p: {S}, %q: {S}): %r = stablehlo.add %p, %q : {S}\n stablehlo.return %r : {S} }})"
    ops = {
        "all_gather": f"{{{group}, all_gather_dim = 0}}",
        "all_reduce": f"{add} {{{group}}}",
        "all_to_all": f"{{{group}, split_dimension = 0, concat_dimension = 0, split_count = 1}}",
        "reduce_scatter": f"{add} {{{group}, scatter_dimension = 0}}",
        "collective_permute": "{source_target_pairs = dense<0> : tensor<1x2xi64>}",
        "collective_broadcast": f"{{{group}}}",
    }

    def like(x):
        def each(x):
            summed = lax.psum(x, "i"), lax.all_to_all(x, "i", 0, 0, tiled=True), lax.psum_scatter(x, "i", tiled=True)
            return lax.all_gather(x, "i", tiled=True), *summed, lax.ppermute(x, "i", [(0, 0)]), x

        return [y[0] for y in jax.vmap(each, axis_name="i")(x[None])]

    body = "\n".join(f'%{op} = "stablehlo.{op}"(%x) {rest} : ({V}) -> {V}' for op, rest in ops.items())
    return module_text(main({"x": V}, body, dict.fromkeys(ops, V)), floats(3), like=like)
