"""Dense and audio-class heads for a model trained on little data, and the loss that goes with them.

A query decoder that must discover its own classes needs days. With `probe_size`, query k always stands for label k.
Its mask starts from a probe that finds label k in view, sounding or not, and its class score from a probe that hears
label k. The decoder corrects both, knowing the picture and the sound together.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .configuration_dgcm import DGCMConfig, label_keys
from .dadm import aggregate, shifted
from .errors import InputError
from .image_processing_dgcm import UNLABELLED
from .layers import constants, resize, to_maps, to_tokens
from .query_decoder import Prediction
from .spectrogram import SpectrogramProbe

REMEMBERED = 512  # sound vectors that the hearing probe keeps
DICE_WEIGHT = 0.25
# These five were set on validation sounds, where they let about 2% of other classes' sounds through.
RIVALRY, SEEN_RIVAL, IN_VIEW, LENIENCE = 0.5, 1.5, 0.72, 0.25
SPECTROGRAM_LENIENCE = 1.05  # That probe is surer of the recordings that it was trained on than of new ones.
NEVER = -1e4  # A logit that is finite in every dtype.


class SightProbe(nn.Module):
    """Backbone patches to label logits, with 2 x 2 cells a patch."""

    def __init__(self, in_channels: int, width: int, num_labels: int) -> None:
        super().__init__()
        self.embed = nn.Linear(in_channels, width)
        self.neighbours = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.mix = nn.Linear(2 * width, width)
        self.labels = nn.Linear(width, 4 * num_labels)

    def forward(self, features: list[Tensor]) -> Tensor:
        size = features[-1].shape[-2:]
        patches = torch.cat([to_tokens(maps) for maps in features], -1)
        if self.training:
            patches = patches * F.dropout(torch.ones_like(patches[:, :1]), 0.1)
        hidden = F.gelu(self.embed(patches))
        # Patches that look alike mostly belong to one object, and pooling them keeps its label whole.
        looks = F.normalize(to_tokens(features[-1]), dim=-1)
        alike = (looks @ looks.mT * 8).softmax(-1) @ hidden
        local = hidden + to_tokens(self.neighbours(to_maps(hidden, size)))
        return F.pixel_shuffle(to_maps(self.labels(F.gelu(self.mix(torch.cat([local, alike], -1)))), size), 2)


class HearingProbe(nn.Module):
    """An audio encoder's vector to a narrower one, and to a logit for each label's sound. Label 0 is none of them."""

    mean: Tensor
    deviation: Tensor
    memory: Tensor
    memory_labels: Tensor

    def __init__(self, in_features: int, width: int, num_labels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(in_features))
        self.register_buffer("deviation", torch.ones(in_features))
        # Some of the vectors that it was fitted on, with their labels, to rehearse when it is fitted to new ones.
        self.register_buffer("memory", torch.zeros(REMEMBERED, in_features))
        self.register_buffer("memory_labels", torch.zeros(num_labels, REMEMBERED))
        self.embed = nn.Sequential(nn.Dropout(0.3), nn.Linear(in_features, width), nn.GELU())
        self.labels = nn.Linear(width, num_labels)

    def start(self) -> None:
        self.labels.bias.fill_(-math.log(self.labels.out_features))

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.embed((embeddings - self.mean) / self.deviation)
        return hidden, self.labels(hidden)


class EdgeSnap(nn.Module):
    """Moves outlines to the picture's edges: each cell shares its labels with the neighbours that look like it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.colour = nn.Conv2d(3, 3, 1, bias=False)
        self.features = nn.Conv2d(width, 5, 1, bias=False)

    def start(self) -> None:
        nn.init.dirac_(self.colour.weight).mul_(2)
        self.features.weight.mul_(0.1)

    def forward(self, logits: Tensor, pixels: Tensor, features: Tensor) -> Tensor:
        looks = torch.cat([self.colour(F.avg_pool2d(pixels, 4)), self.features(features)], 1).float().contiguous()
        shares = logits.float().softmax(1)
        for dilation in (3, 2, 1):
            distances = torch.stack([(other - looks).abs().sum(1) for other in shifted(looks, 3, dilation)], 1)
            shares = aggregate(shares, (-distances).softmax(1), 3, dilation)
        return (shares + 1e-8).log()


class Probes(nn.Module):
    def __init__(self, config: DGCMConfig, visual_channels: int, audio_size: int) -> None:
        super().__init__()
        self.sight = SightProbe(visual_channels, config.probe_size, config.num_labels)
        self.hearing = HearingProbe(audio_size, config.probe_size, config.num_labels)
        self.spectrogram = None
        if config.spectrogram_network:
            bands = config.whisper_config.num_mel_bins  # type: ignore[union-attr]
            self.spectrogram = SpectrogramProbe(config.spectrogram_network, bands, config.num_labels)
        # People stand by in most videos, and with all the lenience a player would be masked with the instrument.
        self.leniences = [SPECTROGRAM_LENIENCE / (2 if key == "person" else 1) for key in label_keys(config.labels)]
        self.snap = EdgeSnap(config.hidden_size)
        self.to_queries = nn.Linear(4, config.hidden_size)

    def hear(self, embeddings: Tensor | None, log_mel: Tensor | None) -> tuple[Tensor, Tensor]:
        """The sound's narrow vector, and each label's logit by all the probes that listen."""
        audio, heard = self.hearing(embeddings)
        if self.spectrogram is None:
            return audio, heard
        if log_mel is None:
            raise InputError("This model needs input_features, even beside audio_embeddings.")
        return audio, self.spectrogram(log_mel, heard)

    def hints(self, seen: Tensor, heard: Tensor) -> dict[str, Tensor]:
        """For each query: how surely and widely its label is seen, how surely it is heard, and where to look."""
        shares = seen.detach().softmax(1)
        facts = [shares.amax((2, 3)), shares.mean((2, 3)).sqrt(), heard.sigmoid(), heard / 8]
        return {"evidence": self.to_queries(torch.stack(facts, -1).detach()), "regions": shares - 0.25}

    def conclude(
        self, seen: Tensor, heard: Tensor, correction: Prediction, pixels: Tensor, features: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Logits of what is in view [N, K, h, w] and of what sounds [N, K], with the decoder's corrections.

        A label loses by what its rivals explain of the sound, and most by those that are in view too. So a sound that
        is plainly something else masks nothing, and an unclear one goes to the likeliest thing in view. Labels that
        the spectrogram probe knows are told apart without that, which would only cost them the second of two sources.
        """
        seen = self.snap(correction.masks + resize(seen, correction.masks.shape[-2:]), pixels, features)
        others = torch.eye(heard.shape[1], device=heard.device) * NEVER
        rivals = ((heard.float() + SEEN_RIVAL * in_view(seen))[:, None] + others).logsumexp(-1)
        if self.spectrogram is not None:
            rivals = rivals * (self.spectrogram.say == 0)
        # The probe only hears, so it shares its odds among all labels. One that is in view gets part of them back.
        sounding = heard - RIVALRY * rivals + IN_VIEW * math.log(heard.shape[1] - 1) + correction.classes[..., 0]
        return seen, sounding

    def lenient(self, sounding: Tensor) -> Tensor:
        """`conclude`'s logits of what sounds, which are right for the training data, raised for other recordings."""
        if self.spectrogram is None:
            return sounding + LENIENCE
        leniences = constants(self.leniences, 1, sounding.device, sounding.dtype)
        return sounding + torch.where(self.spectrogram.say > 0, leniences, LENIENCE)


def in_view(log_shares: Tensor) -> Tensor:
    """[N, K]: how surely each object label shows in `EdgeSnap`'s [N, K, h, w]. It is 0 for the background."""
    return F.pad(log_shares.detach()[:, 1:].amax((2, 3)).exp(), (1, 0))


def unlikeness(shares: Tensor, patches: Tensor) -> Tensor:
    """[N, K, h, w], from 0: how little each cell looks like the surest patches of each label in `shares`."""
    looks = F.normalize(patches.float().flatten(2), dim=1)
    surest = F.interpolate(shares, patches.shape[-2:], mode="bilinear").flatten(2).clamp_min(1e-6).log() * 16
    likeness = F.normalize(surest.softmax(-1) @ looks.mT, dim=-1) @ looks
    return (0.5 - resize(likeness.unflatten(-1, patches.shape[-2:]), shares.shape[-2:])).relu()


def as_queries(seen: Tensor, sounding: Tensor, patches: Tensor, cohesion: float) -> Prediction:
    """Mask2Former's form, in which a label wins a pixel where it is both in view and sounding.

    The background's query scores one half everywhere. With `cohesion`, a mask loses what is unlike its core in the
    backbone's `patches`, such as the branch under a bird.
    """
    count, labels = sounding.shape
    background = torch.arange(labels, device=seen.device) == 0
    # Steepened, so that doubt about a sound does not eat into the object's outline.
    own = (4 * sounding.float()).masked_fill(background, -NEVER)
    classes = torch.where(torch.eye(labels, device=seen.device) > 0, own[..., None], NEVER)

    # The sound helps to tell which object a cell shows, but not whether it shows one.
    any_object = 1 - seen.float().softmax(1)[:, :1]
    which = (seen[:, 1:] + 2 * own[:, 1:, None, None].sigmoid()).softmax(1)
    shares = any_object * which
    if cohesion:
        shares = (any_object.logit(1e-5) - cohesion * unlikeness(shares, patches)).sigmoid() * which
    # Each cell is weighed by the surest one near it, which drops lone guesses.
    shares = shares.contiguous(memory_format=torch.channels_last)  # in which pooling is several times faster
    peaks = F.max_pool2d(F.max_pool2d(shares, (1, 15), 1, (0, 7)), (15, 1), 1, (7, 0))
    masks = torch.cat([torch.zeros_like(any_object), (shares * peaks).logit(1e-4)], 1)
    return Prediction(torch.cat([classes, own.new_zeros(count, labels, 1)], -1), masks)


def labels_present(class_labels: list[Tensor], num_labels: int) -> Tensor:
    """[N, K], 1 where a frame has a mask of the label."""
    return torch.stack([F.one_hot(labels, num_labels).sum(0).clamp_max(1) for labels in class_labels]).float()


def sight_targets(
    mask_labels: list[Tensor], class_labels: list[Tensor], visible: Tensor | None, num_labels: int
) -> tuple[Tensor, Tensor]:
    """Label maps [N, H, W], and [N, K] marking the labels that a map would not show even if they were in view.

    Without `visible` the maps come from the usual targets, in which a silent object is background.
    """
    if visible is not None:
        return visible, visible.new_zeros(len(visible), num_labels, dtype=torch.bool)
    hidden = labels_present(class_labels, num_labels) == 0
    hidden[:, 0] = False
    maps = mask_labels[0].new_full((len(mask_labels), *mask_labels[0].shape[1:]), UNLABELLED, dtype=torch.long)
    for ids, masks, labels in zip(maps, mask_labels, class_labels, strict=True):
        for mask, label in zip(masks, labels, strict=True):
            ids.masked_fill_(mask > 0.5, label)
    return maps, hidden


def sight_loss(seen: Tensor, visible: Tensor, hidden: Tensor) -> Tensor:
    """Cross-entropy and Dice loss of logits [N, K, h, w] with label maps [N, H, W], summed over frames.

    `hidden` [N, K] marks labels that a frame's map would not show: where it says background, they are right too.
    """
    visible = F.interpolate(visible[:, None].float(), seen.shape[-2:], mode="nearest-exact").long()
    log_shares = seen.float().log_softmax(1)
    known = visible != UNLABELLED
    right = log_shares.gather(1, visible * known)
    if hidden.any():
        unseen = log_shares.masked_fill(~hidden[..., None, None], NEVER).logsumexp(1, keepdim=True)
        right = torch.where(visible == 0, torch.logaddexp(right, unseen), right)
    # Dice, over the labels that are there, makes a small object count as much as a large one.
    truth = (visible == torch.arange(1, seen.shape[1], device=seen.device)[:, None, None]).flatten(2)
    shares, areas = (log_shares[:, 1:].exp() * known).flatten(2), truth.sum(-1)
    dice = 1 - 2 * (shares * truth).sum(-1) / (shares.sum(-1) + areas + 1)
    return -(right * known).mean((1, 2, 3)).sum() + DICE_WEIGHT * (dice * (areas > 4)).sum()


def hearing_targets(heard: Tensor) -> Tensor:
    """[N, K] with label 0 set where no other is."""
    return torch.cat([1 - heard[:, 1:].amax(1, keepdim=True), heard[:, 1:]], 1)


def hearing_loss(logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Binary cross-entropy of [N, K], summed."""
    return F.binary_cross_entropy_with_logits(logits.float(), targets, weights, reduction="sum")


def probe_losses(
    config: DGCMConfig,
    probed: tuple[Tensor, Tensor],
    final: tuple[Tensor, Tensor],
    mask_labels: list[Tensor],
    class_labels: list[Tensor],
    visible: Tensor | None,
    heard: Tensor | None,
    num_frames: float,
) -> dict[str, Tensor]:
    """The loss of the probes alone and with the decoder's corrections; each pair is (seen, heard) logits."""
    visible, hidden = sight_targets(mask_labels, class_labels, visible, config.num_labels)
    heard = hearing_targets(labels_present(class_labels, config.num_labels) if heard is None else heard)
    terms = {
        "sight": config.mask_weight * sight_loss(probed[0], visible, hidden),
        "hearing": config.class_weight * hearing_loss(probed[1], heard) / 8,
        "mask": config.mask_weight * sight_loss(final[0], visible, hidden),
        # A query's verdict matters only as far as it has a mask, so it learns the odds of what is in view.
        "class": config.class_weight * hearing_loss(final[1], heard, in_view(final[0])) / 8,
    }
    return {name: value / num_frames for name, value in terms.items()}
