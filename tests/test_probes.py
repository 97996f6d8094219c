"""How the probes decide what sounds."""

import pytest
import torch
from tiny import starter_like, tiny_model

from modeling_dgcm import DGCMProcessor
from modeling_dgcm.modeling_dgcm import DGCMOutput
from modeling_dgcm.probes import HearingProbe, as_queries
from modeling_dgcm.query_decoder import Prediction
from modeling_dgcm.training.probes import fit_hearing

LABELS = 26
DOG, CAT, LION = 1, 2, 3


@pytest.mark.parametrize(
    ("shown", "heard", "masked"),
    [
        ([DOG, CAT], {DOG: 2}, {DOG}),
        ([DOG, CAT], {DOG: 0, CAT: 0}, {DOG, CAT}),
        ([DOG, CAT], {0: 3}, set()),
        ([DOG, CAT], {LION: 3}, set()),
        # One unclear sound, which may be a dog's or a lion's, goes to what is there.
        ([DOG, CAT], {DOG: -1.7, LION: 0.3}, {DOG}),
        ([DOG, LION], {DOG: -1.7, LION: 0.3}, {LION}),
    ],
)
def test_what_is_in_view_settles_an_unclear_sound(shown, heard, masked):
    probes = tiny_model(**starter_like(), num_labels=LABELS).probes
    seen, logits = torch.zeros(1, LABELS, 16, 32), torch.full((1, LABELS), -6.0)
    seen[0, shown[0], :, :16] = seen[0, shown[1], :, 16:] = 12
    logits[0, list(heard)] = torch.tensor(list(heard.values())).float()
    unchanged = Prediction(torch.zeros(1, LABELS, 1), torch.zeros_like(seen))
    pixels, features = torch.zeros(1, 3, 64, 128), torch.zeros(1, 32, 16, 32)
    classes, masks = as_queries(*probes.conclude(seen, logits, unchanged, pixels, features))
    winners = DGCMProcessor.label_scores(DGCMOutput(class_queries_logits=classes, masks_queries_logits=masks)).argmax(1)
    assert set(winners.unique().tolist()) - {0} == masked


def test_a_label_gains_nothing_from_being_common_in_training():
    torch.manual_seed(0)
    probe, heard = HearingProbe(8, 16, 4), torch.zeros(1000, 4)
    heard[:300, DOG] = heard[300:330, CAT] = heard[330:400, LION] = 1
    fit_hearing(probe, torch.zeros(1000, 8), heard, 2500)
    logits = probe.eval()(torch.zeros(1, 8))[1][0]
    assert abs(logits[DOG] - logits[CAT]) < 1  # their odds in training differ by 2.5
