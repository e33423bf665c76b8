import copy
from functools import partial

import torch

from train import Recipe, fit, load_dataset
from train.fitting.checkpoint import _read
from train.fitting.optimiser import Adam


def test_adam_gives_the_bits_of_torchs_also_after_it_resumes():
    torch.manual_seed(0)
    ours = [torch.randn(shape, requires_grad=True) for shape in [(7, 33), (5,), (3, 2, 3, 3)]]
    theirs, peaks = copy.deepcopy(ours), (0.01, 0.2, 0.01)
    groups = [([weight], peak) for weight, peak in zip(ours, peaks, strict=True)]
    adam = Adam(*groups, decay=0.1)
    reference = torch.optim.AdamW(
        [{"params": [weight]} for weight in theirs], betas=(0.9, 0.99), weight_decay=0.1, fused=True
    )
    for step in range(9):
        for weights in (ours, theirs):  # the first goes without a gradient now and then
            sum(weight.sin().sum() for weight in weights[step % 3 == 0 :]).backward()
        for group, peak in zip(reference.param_groups, peaks, strict=True):
            group["lr"] = peak * (1 - step / 9)
        reference.step()
        reference.zero_grad()
        adam.step(1 - step / 9)
        if step in (0, 4):
            state, adam = adam.state_dict(), Adam(*groups, decay=0.1)
            adam.load_state_dict(state)
    assert all(map(torch.equal, ours, theirs))


def test_a_long_fit_resumes_exactly_though_muon_adds_up_its_gradients(tmp_path, monkeypatch):
    monkeypatch.setattr("train.fitting.optimiser._LONG_STEPS", 1)
    run = partial(fit, load_dataset(), 4, recipe=Recipe(classifier="small"), epochs=8)
    whole = run(checkpoint=tmp_path / "state")  # its last checkpoint is between two of Muon's steps
    done = max(_read(tmp_path / "state")["states"])
    assert done % 4 and run(checkpoint=tmp_path / "state").classifier_id == whole.classifier_id
