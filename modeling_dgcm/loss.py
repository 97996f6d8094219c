"""The matching loss with deep supervision: Mask2Former's, with the paper's weights.

transformers' version divides by the number of processes twice and synchronises inside the loss. Here the caller
gives the denominators, so the losses of all ranks and micro-batches add up to that of one large batch.
"""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F
from transformers.models.mask2former.modeling_mask2former import (
    dice_loss,
    pair_wise_dice_loss,
    sample_point,
    sigmoid_cross_entropy_loss,
)

from .configuration_dgcm import DGCMConfig
from .errors import InputError
from .layers import average_pool, resize
from .query_decoder import Prediction

OVERSAMPLING = 3
UNCERTAIN_SHARE = 0.75


@torch.no_grad()
def match(
    config: DGCMConfig, predictions: list[Prediction], mask_labels: list[Tensor], class_labels: list[Tensor]
) -> Tensor:
    """[predictions, targets]: the query of each target, with the targets of all frames in a row.

    Costs are taken over every cell of the predicted masks, which is what uniform points would estimate.
    """
    costs = []
    for frame, (targets, labels) in enumerate(zip(mask_labels, class_labels, strict=True)):
        if not len(labels):
            continue
        masks = torch.cat([prediction.masks[frame] for prediction in predictions]).float()
        classes = torch.cat([prediction.classes[frame] for prediction in predictions]).float()
        targets = average_pool(targets.float(), masks.shape[1:]).flatten(1)
        masks = masks.flatten(1)
        cross_entropy = F.softplus(masks).mean(1, keepdim=True) - masks @ targets.T / masks.shape[1]
        costs.append(
            config.mask_weight * cross_entropy
            + config.dice_weight * pair_wise_dice_loss(masks, targets)
            - config.class_weight * classes.softmax(-1)[:, labels]
        )
    if not costs:
        return torch.zeros(len(predictions), 0, dtype=torch.long)
    # A NaN must reach the loss, where training notices it, and not fail here.
    table = torch.cat(costs, 1).nan_to_num().unflatten(0, (len(predictions), -1)).cpu()
    frames = table.split([len(labels) for labels in class_labels], -1)
    return torch.tensor(
        [
            [query for frame in frames for query in linear_sum_assignment(frame[layer].T)[1]]
            for layer in range(len(predictions))
        ]
    )


def supervised_points(masks: Tensor, targets: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Logits and targets [M, points] of masks [M, 1, h, w], mostly where they are unsure; all if `count` is 0."""
    if not count:
        return resize(masks, targets.shape[-2:]).flatten(1), targets.flatten(1)
    with torch.no_grad():
        unsure = int(count * UNCERTAIN_SHARE)
        candidates = torch.rand(len(masks), OVERSAMPLING * count, 2, device=masks.device)
        certainty = sample_point(masks, candidates, align_corners=False)[:, 0].abs()
        chosen = certainty.topk(unsure, largest=False, sorted=False).indices
        anywhere = torch.rand(len(masks), count - unsure, 2, device=masks.device)
        points = torch.cat([candidates.take_along_dim(chosen[..., None], 1), anywhere], 1)
    logits, truth = (sample_point(maps, points, align_corners=False)[:, 0] for maps in (masks, targets))
    return logits, truth


def matching_loss(
    config: DGCMConfig,
    predictions: list[Prediction],
    mask_labels: list[Tensor],
    class_labels: list[Tensor],
    num_frames: float,
    num_masks: float,
) -> dict[str, Tensor]:
    """The weighted class, mask and Dice terms, each summed over `predictions`."""
    count, queries, _ = predictions[0].classes.shape
    counts = torch.tensor([len(labels) for labels in class_labels])
    if counts.max() > queries:
        raise InputError(f"A frame has {int(counts.max())} masks, but num_queries is only {queries}.")
    labels, targets = torch.cat(class_labels), torch.cat(mask_labels).float()[:, None]
    frames = torch.arange(count).repeat_interleave(counts).to(labels.device)
    weights = torch.ones(config.num_labels + 1, device=labels.device)
    weights[-1] = config.no_object_weight
    total_weight = num_masks + config.no_object_weight * (num_frames * queries - num_masks)

    terms = []
    matches = match(config, predictions, mask_labels, class_labels).to(labels.device)
    for (classes, masks), matched in zip(predictions, matches, strict=True):
        wanted = labels.new_full((count, queries), config.num_labels)
        wanted[frames, matched] = labels
        class_term = F.cross_entropy(classes.float().flatten(0, 1), wanted.flatten(), weights, reduction="sum")
        logits, truth = supervised_points(masks[frames, matched].float()[:, None], targets, config.train_num_points)
        mask_terms = [term(logits, truth, max(num_masks, 1)) for term in (sigmoid_cross_entropy_loss, dice_loss)]
        terms.append(torch.stack([class_term / total_weight, *mask_terms]))
    class_sum, mask_sum, dice_sum = torch.stack(terms).sum(0)
    return {
        "class": config.class_weight * class_sum,
        "mask": config.mask_weight * mask_sum,
        "dice": config.dice_weight * dice_sum,
    }
