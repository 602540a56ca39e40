"""Each compiled kernel, in each instruction set that this CPU has, against the torch path."""

import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from embedcache.encoders.transformer import attention, fused, int8, kernels, linear
from embedcache.encoders.transformer.batch import Batch, View
from embedcache.encoders.transformer.packed import Packed, torch_norm
from embedcache.encoders.transformer.weights import CAUSAL, EVERYWHERE, Affine, Layer, Weights
from embedcache.encoders.transformer.whole_layers import WholeLayers

CPU = torch.device("cpu")
MODULES = {name: module for name in kernels.NEEDS if (module := kernels.load(name))}
pytestmark = pytest.mark.parametrize("module", MODULES.values(), ids=MODULES)

# Most sizes are a few tiles, and some pass a block of rows or a slice of the depth.
ROWS = st.integers(0, 40) | st.sampled_from([97, 241, 500])
DEPTHS = st.integers(1, 70) | st.sampled_from([769, 1541, 3075])
SHAPES = st.tuples(ROWS, DEPTHS, st.integers(1, 140))
FEW = settings(max_examples=int(os.environ.get("KERNEL_EXAMPLES", 15)))
ENDINGS = st.sampled_from(["plain", "gelu", "add"])
THREADS = st.sampled_from([1, 1, 2, 3])


@pytest.fixture(autouse=True)
def torch_state_is_kept():
    threads = torch.get_num_threads()
    with torch.random.fork_rng([]):
        yield
    torch.set_num_threads(threads)


def random_layer(shape):
    rows, depth, width = shape
    torch.manual_seed(sum(shape))
    part = Affine(torch.randn(width, depth) / depth**0.5, torch.randn(width) if rows % 3 else None)
    return part, 2 * torch.randn(rows, depth), torch.randn(rows, width)


def run(layer, ending, inputs, residual, threads=1):
    torch.set_num_threads(threads)
    if ending == "add":
        return layer.add_to(residual.clone(), inputs.clone())
    return layer(inputs, gelu=ending == "gelu")


def float_types(module):
    return [torch.float32, torch.bfloat16][: 1 + module.HAS_BF16]


@FEW
@given(SHAPES, ENDINGS, THREADS)
def test_a_float_layer_equals_torchs(module, shape, ending, threads):
    part, inputs, residual = random_layer(shape)
    for dtype in float_types(module):
        rounded, inputs = part._replace(weight=part.weight.to(dtype)), inputs.to(dtype).float()
        true = run(linear.Plain(rounded, CPU, torch.float32), ending, inputs, residual)
        ours = run(fused.OwnProduct(module, rounded), ending, inputs, residual, threads)
        tolerance = 2e-5 if dtype == torch.float32 else 3e-4  # bf16 has a rougher GELU.
        torch.testing.assert_close(ours, true, atol=tolerance, rtol=1e-5)


@pytest.mark.skipif(not int8.is_available(), reason="torch has no int8 kernels for this CPU")
@FEW
@given(SHAPES.filter(lambda shape: shape[0]), ENDINGS, THREADS)
def test_an_int8_layer_equals_torchs(module, shape, ending, threads):
    part, inputs, residual = random_layer(shape)
    levels = min(module.WEIGHT_LEVELS, int8.weight_levels())
    layer = int8.quantise(part, 2 * torch.randn(9, shape[1]) + 1, levels, module.INT8_WORDS == 2)
    true = run(int8.Int8(layer), ending, inputs, residual)
    for kind in (fused.OwnProduct, fused.AroundOneDnn):
        errors = (run(kind(module, layer), ending, inputs, residual, threads) - true).abs()
        # A value that lies half way between two bytes may be rounded to either.
        assert errors.max() < 0.05 and (errors.amax(dim=1) > 1e-3).sum() <= 1 + len(errors) // 10


def test_the_largest_bytes_and_weights_do_not_saturate(module):
    torch.manual_seed(0)
    weight = torch.cat([torch.ones(1, 512), -torch.ones(1, 512), torch.randn(60, 512)])
    sample, ones = torch.tensor([[1.0], [-1.0]]).expand(2, 512), torch.ones(512)
    layer = int8.quantise(
        Affine(weight, None), sample, module.WEIGHT_LEVELS, module.INT8_WORDS == 2
    )
    whole = int8.Quantised(ones, 0 * ones, layer.weight, ones[:62], torch.zeros(2, 62))
    inputs = 255.0 * torch.cat([layer.weight > 0, layer.weight < 0])  # The worst for each row.
    inputs[:, 0], inputs[:, 1] = 0, 255
    true = inputs.double() @ layer.weight.double().T
    torch.testing.assert_close(fused.OwnProduct(module, whole)(inputs), true.float())


def test_gelu_is_exact_over_the_whole_range(module):
    inputs = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([-1e9, -1e4, 1e4, 1e30])])
    ours = fused.OwnProduct(module, Affine(torch.ones(1, 1), None))(inputs[:, None], gelu=True)
    true = torch.nn.functional.gelu(inputs.double()).float()
    torch.testing.assert_close(ours[:, 0], true, atol=1e-6, rtol=2e-7)


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_row_that_is_not_finite_shows_and_spoils_no_other(module, fault):
    part, inputs, _ = random_layer((8, 37, 21))
    layers = [part._replace(weight=part.weight.to(dtype)) for dtype in float_types(module)]
    layers.append(int8.quantise(part, inputs, module.WEIGHT_LEVELS, module.INT8_WORDS == 2))
    inputs[3, 5] = fault
    for layer in layers:
        outputs = fused.OwnProduct(module, layer)(inputs, gelu=True)
        assert outputs.isfinite().all(dim=1).tolist() == [row != 3 for row in range(8)]
    heads, batch = inputs[:, None], Batch.of([[0] * 3, [0] * 2, [0] * 3])
    for dtype in float_types(module):
        mixed = fused.attention(module, dtype)(batch, CPU, None)(heads, heads, heads, EVERYWHERE)
        assert mixed[:, 0].isfinite().all(dim=1).tolist() == [row not in (3, 4) for row in range(8)]


@FEW
@given(ROWS, st.integers(1, 140), st.booleans(), THREADS)
def test_a_norm_equals_torchs(module, rows, width, rms, threads):
    torch.manual_seed(rows + width)
    hidden = 3 * torch.randn(rows, width) + 5
    part = Affine(torch.randn(width), None if rms or rows % 2 else torch.randn(width))
    true = torch_norm(hidden, part, 1e-2, rms)
    torch.set_num_threads(threads)
    ours = fused.norm(module, hidden, part, 1e-2, rms)
    torch.testing.assert_close(ours, true, atol=1e-4, rtol=1e-5)


@FEW
@given(
    st.lists(st.integers(0, 40) | st.integers(60, 200), min_size=1, max_size=4).filter(any),
    st.tuples(st.integers(1, 3), st.integers(1, 140)),
    st.sampled_from([EVERYWHERE, "bias", CAUSAL, (0, 0), (3, 3), (70, 5)]),
    THREADS,
)
def test_attention_equals_torchs(module, lengths, shape, reach, threads):
    torch.manual_seed(sum(lengths))
    batch, bias = Batch.of([[0] * length for length in lengths]), None
    if reach == "bias":
        reach, bias = EVERYWHERE, torch.randn(shape[0], max(lengths), max(lengths))
    q, k, v = torch.randn(sum(lengths), 3, *shape).unbind(1)
    true = attention.by_length(batch, CPU, bias)(q, k, v, reach)
    torch.set_num_threads(threads)
    for dtype in float_types(module):
        offset = 100 * (dtype == torch.bfloat16)  # It changes no weight, and must cost no bits.
        ours = fused.attention(module, dtype)(batch, CPU, bias)(q, k + offset, v, reach)
        torch.testing.assert_close(
            ours, true, atol=1e-5 if dtype == torch.float32 else 0.04, rtol=0
        )


@FEW
@given(
    st.lists(st.integers(0, 30) | st.integers(90, 260), min_size=1, max_size=4).filter(any),
    st.tuples(st.integers(1, 3), st.integers(2, 40), st.integers(1, 150)),
    THREADS,
)
def test_whole_layers_equal_torchs(module, lengths, sizes, threads):
    (heads, width, wide), longest = sizes, max(lengths)
    width *= heads
    torch.manual_seed(sum(lengths))

    def affine(*shape):
        return Affine(torch.randn(shape) / shape[-1] ** 0.5, torch.randn(shape[0]))

    shapes = (3 * width, width), (width, width), (wide, width), (width, wide), (width,), (width,)
    layers = [Layer(*(affine(*shape) for shape in shapes)) for _ in range(2)]
    tables = {"positions": torch.randn(longest, width), "embedding_norm": affine(width)}
    tables["relative_bias"] = torch.randn(heads, longest, longest) if wide % 2 else None
    weights = Weights(torch.randn(50, width), layers, heads, heads, 1e-2, **tables)
    batch = Batch.of([torch.randint(50, [length]).tolist() for length in lengths])
    picks = np.array([[number, n // 3, n - n // 4] for number, n in enumerate(lengths)])
    views = {View("model", 2): picks, View("span", 1): picks}
    true = Packed(weights, [None], CPU, torch.float32)(batch, views)
    torch.set_num_threads(threads)
    linears = [[fused.OwnProduct(module, part) for part in layer.linears] for layer in layers]
    ours = WholeLayers(weights, [None], linears, module, torch.float32)(batch, views)
    torch.testing.assert_close(ours, true, atol=1e-4, rtol=1e-4)


def test_a_norms_weights_may_start_at_any_byte_as_in_a_checkpoint(module):
    weight, hidden = torch.randn(9), torch.randn(3, 9)
    mapped = torch.frombuffer(bytearray(1) + weight.numpy().tobytes(), dtype=weight.dtype, offset=1)
    ours = fused.norm(module, hidden, Affine(mapped, mapped), 1e-5, False)
    torch.testing.assert_close(ours, torch_norm(hidden, Affine(weight, weight), 1e-5, False))


def test_arrays_that_do_not_fit_are_refused(module):
    part, inputs, residual = random_layer((5, 20, 7))
    layer, heads = fused.OwnProduct(module, part), torch.zeros(5, 2, 4)

    def attend(bounds, bias=None, keys=heads):
        batch = Batch(np.zeros(5), np.array(bounds))
        fused.attention(module, torch.float32)(batch, CPU, bias)(heads, keys, heads, EVERYWHERE)

    def average(*pick):
        outputs = np.empty((1, 20), np.float32)
        module.average(inputs.numpy(), np.array([0, 5]), np.array([pick]), outputs, 1)

    for call in (
        lambda: layer(inputs[:, :16].contiguous()),
        lambda: layer(inputs.T.contiguous().T),
        lambda: layer.add_to(residual[:4], inputs),
        lambda: layer.add_to(residual.double(), inputs),
        lambda: fused.norm(module, inputs, Affine(torch.ones(19), None), 1e-5, False),
        lambda: average(0, 0, 6),
        lambda: average(1, 0, 1),
        lambda: attend([0, 6]),
        lambda: attend([0, 9, 5]),
        lambda: attend([0, 5], keys=heads[:4]),
        lambda: attend([0, 5], bias=torch.zeros(2, 4, 4)),
    ):
        with pytest.raises(ValueError):
            call()
