import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from train.model.fourier import QuickConv2d, fourier_conv2d, fourier_pays


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@given(sizes=pairs(0, 7), kernel=pairs(1, 5), padding=pairs(0, 5))
def test_it_is_conv2d_and_so_are_its_gradients(sizes, kernel, padding):
    torch.manual_seed(0)
    shape = [
        max(1, k - 2 * pad) + more for more, k, pad in zip(sizes, kernel, padding, strict=True)
    ]
    x, weight = (
        torch.randn(s).double().requires_grad_() for s in ((2, 3, *shape), (4, 3, *kernel))
    )
    outputs = fourier_conv2d(x, weight, padding), torch.conv2d(x, weight, padding=padding)
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(y.sin().sum(), (x, weight)) for y in outputs))


@pytest.mark.parametrize(
    ("x", "weight", "padding", "pays"),
    [
        ((64, 64, 14, 14), (128, 64, 5, 5), (2, 2), True),
        ((64, 64, 14, 14), (15, 64, 5, 5), (2, 2), True),
        ((64, 1, 28, 28), (64, 1, 5, 5), (2, 2), False),
        ((64, 64, 14, 14), (128, 64, 1, 1), (0, 0), False),
        ((64, 64, 1, 200), (128, 64, 1, 5), (0, 2), False),
        ((64, 512, 32, 32), (512, 512, 5, 5), (2, 2), False),  # the spectrum would take 1.3 GB
    ],
)
def test_it_is_taken_only_where_it_saves_work(x, weight, padding, pays):
    assert fourier_pays(torch.empty(x), weight, padding) == pays


def test_the_layer_answers_alike_with_and_without_gradients():
    torch.manual_seed(0)
    layer, x = QuickConv2d(48, 48, (5, 5)), torch.randn(32, 48, 8, 7, requires_grad=True)
    assert fourier_pays(x, layer.weight.shape, (2, 2))
    with torch.no_grad():
        direct = layer(x)
    assert_close(layer(x), direct, atol=1e-4, rtol=0)
