import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import unfold
from torch.testing import assert_close

from fewbytes.errors import UserError
from train.model.rp_layers import RPLayer
from train.rp_layers import RPConv1d, RPConv2d, RPLinear, convert, to_plain

FORMS = ("factored", "folded", "auto")
sizes = st.integers(1, 3)
pairs = st.tuples(sizes, sizes)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def with_bias(layer):
    nn.init.normal_(layer.bias)
    return layer.double()


def by_the_paper(layer, patches, channels):
    """Equations 4.5 and 4.6, on patches [batch, channels · kernel, positions]."""
    fixed, trained = layer.A.flatten(1), layer.U
    if layer.approach == 1:
        return trained @ fixed @ patches + layer.bias[:, None]
    terms = zip(trained.chunk(channels, 1), patches.chunk(channels, 1), strict=True)
    return sum(u @ fixed @ patch for u, patch in terms) + layer.bias[:, None]


def assert_every_form_gives(expected, layer, x):
    (gradient,) = torch.autograd.grad(expected.square().sum(), layer.U)
    for layer.form in FORMS:
        output = layer(x).reshape(expected.shape)
        assert_close(output, expected)
        assert_close(torch.autograd.grad(output.square().sum(), layer.U)[0], gradient)
        assert_close(layer.plain()(x).reshape(expected.shape), expected)


def test_the_dense_layer_is_u_times_a():
    layer, x = with_bias(RPLinear(11, 7, 4)), torch.randn(2, 3, 11).double()
    assert_every_form_gives(x @ layer.A.T @ layer.U.T + layer.bias, layer, x)


@pytest.mark.parametrize("approach", [1, 2])
@given(channels=sizes, kernel=pairs, stride=pairs, dilation=pairs, padding=st.integers(0, 2))
def test_conv2d_is_the_formula_on_unfolded_patches(
    approach, channels, kernel, stride, dilation, padding
):
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    layer = with_bias(RPConv2d(channels, 5, kernel, 4, approach=approach, **window))
    x = torch.randn(2, channels, 9, 12).double()
    assert_every_form_gives(by_the_paper(layer, unfold(x, kernel, **window), channels), layer, x)


@pytest.mark.parametrize("approach", [1, 2])
@given(channels=sizes, kernel=sizes, stride=sizes, dilation=sizes, padding=st.integers(0, 2))
def test_conv1d_is_the_formula_on_unfolded_patches(
    approach, channels, kernel, stride, dilation, padding
):
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    layer = with_bias(RPConv1d(channels, 5, kernel, 2, approach=approach, **window))
    x = torch.randn(2, channels, 13).double()
    patches = unfold(x[:, :, None], (1, kernel), (1, dilation), (0, padding), (1, stride))
    assert_every_form_gives(by_the_paper(layer, patches, channels), layer, x)


def test_auto_folds_only_where_that_saves_work():
    assert not RPConv2d(64, 128, 5, 15).folds()
    assert len(RPConv2d(1, 64, 5, 15).plain()) == 1
    assert len(RPConv2d(64, 128, 5, 10, approach=2).plain()) == 2
    wide = RPLinear(128, 128, 100)
    assert wide.folds(10_000)
    assert not wide.folds(1)


def users_model():
    return nn.Sequential(
        nn.Conv2d(3, 4, (3, 2), stride=2, padding=1, dilation=(1, 2)),
        nn.Flatten(2),
        nn.Sequential(nn.Conv1d(4, 6, 3, padding="same", bias=False), nn.ReLU()),
        nn.Flatten(),
        nn.Linear(96, 2),
    ).double()


@pytest.mark.parametrize("approach", [1, 2])
def test_convert_changes_the_named_layers_of_a_copy(approach):
    model, x = users_model().eval(), torch.randn(5, 3, 8, 8).double()
    converted = convert(model, ["0", "2.0"], 3, approach=approach)
    kinds = [type(layer) for layer in (converted[0], converted[2][0], converted[4])]
    assert kinds == [RPConv2d, RPConv1d, nn.Linear]
    assert converted[4].weight is not model[4].weight
    assert not any(isinstance(layer, RPLayer) for layer in model.modules())
    assert not any(layer.training for layer in converted.modules())
    assert_close(to_plain(converted)(x), converted(x))
    # With as many rows as inputs, A loses nothing.
    assert_close(convert(model, ["0", "2.0", "4"], 96, approach=approach)(x), model(x))


def test_a_transformer_that_reads_weights_directly_converts():
    model, x = nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True), torch.randn(2, 5, 8)
    converted = convert(model, ["self_attn.out_proj", "linear1", "linear2"], 32)
    converted(x).square().sum().backward()
    assert converted.self_attn.out_proj.U.grad.any()
    with torch.no_grad():  # which takes torch's fused path
        for copied in converted, to_plain(converted):
            assert_close(copied.eval()(x), model.eval()(x))


def test_a_layer_that_is_used_twice_stays_shared():
    shared = nn.Linear(4, 4)
    converted = convert(nn.Sequential(shared, nn.ReLU(), shared), "2", 2)
    assert isinstance(converted[0], RPLinear)
    assert converted[0] is converted[2]


def test_a_is_saved_and_never_trained():
    model, x = convert(users_model(), ["0", "2.0", "4"], 3), torch.randn(5, 3, 8, 8).double()
    before = copy.deepcopy(model.state_dict())
    optimiser = torch.optim.AdamW(model.parameters())
    model(x).sum().backward()
    optimiser.step()
    same = {name for name, value in model.state_dict().items() if value.equal(before[name])}
    assert same == {"0.A", "2.0.A", "4.A"}
    other = convert(users_model(), ["0", "2.0", "4"], 3)
    other.load_state_dict(model.state_dict())
    assert_close(other(x), model(x))


@pytest.mark.parametrize(
    ("layer", "name", "options", "message"),
    [
        (nn.Linear(2, 2), "1", {}, "no layer '1'"),
        (nn.ReLU(), "0", {}, "is a ReLU"),
        (nn.Conv2d(2, 2, 1, groups=2), "0", {}, "has groups"),
        (nn.Conv1d(2, 2, 3, padding_mode="reflect"), "0", {}, "padded with zeros"),
        (nn.Linear(2, 2), "0", {"n": 0}, "at least one row"),
        (nn.Conv2d(2, 2, 1), "0", {"approach": 3}, "give 1 or 2"),
    ],
)
def test_convert_says_what_it_cannot_do(layer, name, options, message):
    with pytest.raises(UserError, match=message):
        convert(nn.Sequential(layer), [name], **{"n": 2} | options)
