"""Photos and sounds to prepared data."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from datasets_scripts.compose.clips import compose_clips, learnable_labels
from datasets_scripts.compose.corpus import SPLITS, Corpus, read_corpus
from datasets_scripts.compose.extras import SHARE, read_extras
from datasets_scripts.compose.foley import foley
from datasets_scripts.compose.labelling import with_masks
from datasets_scripts.compose.music import played_music
from datasets_scripts.compose.public import read_coco, read_esc50
from datasets_scripts.compose.scenes import Painter
from datasets_scripts.compose.soundtracks import Mixer
from datasets_scripts.depth_maps import with_depth
from datasets_scripts.schema import DataInfo
from datasets_scripts.store import write_split
from modeling_dgcm.depth import DEFAULT_DEPTH_MODEL, DepthEstimator
from modeling_dgcm.errors import InputError
from modeling_dgcm.starter import VISUAL_ENCODER

IMAGE_SIZE, PATCH_SIZE = 280, 14  # the starter's
VALIDATION_SHARE = 0.01


def with_made_sounds(corpus: Corpus, work: Path, extras: bool = True) -> Corpus:
    """Add synthesised sounds and, with `extras`, played music and what else Debian's packages offer."""
    corpus += Corpus(sounds=foley())
    return corpus + read_extras() + Corpus(sounds=played_music(SHARE, work)) if extras else corpus


def compose(
    corpus: Corpus, out: Path, clips: int, work: Path, depth_model: str | None = None, seed: int = 0
) -> list[str]:
    """Write `clips` training clips, and some for validation if the corpus has that split. Returns the labels."""
    labels = learnable_labels(corpus)
    estimate = DepthEstimator(depth_model, IMAGE_SIZE) if depth_model else None
    info = DataInfo(labels, "composed", depth_model, IMAGE_SIZE if depth_model else None)
    corpus = Corpus(with_masks(corpus.photos, labels, VISUAL_ENCODER, work), corpus.sounds)
    for split, count in zip(SPLITS, (clips, max(1, round(clips * VALIDATION_SHARE))), strict=True):
        part = corpus.split(split)
        if part.photos and part.sounds:
            painter, mixer = Painter(part.photos, labels, IMAGE_SIZE, PATCH_SIZE), Mixer(part.sounds, labels)
            made = compose_clips(painter, mixer, split, range(count), seed)
            made = with_depth(made, estimate) if estimate else made
            write_split(out, split, tqdm(made, f"Composing {split}", count, unit="clip"), info, jpeg_quality=92)
    return labels


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Compose training clips from photos and sounds (docs/starter.md).")
    parser.add_argument("corpus", nargs="*", type=Path, help="folders with photos.csv and sounds.csv")
    parser.add_argument("--coco", type=Path, help="COCO 2017 as downloaded")
    parser.add_argument("--esc50", type=Path, help="ESC-50 as downloaded")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the prepared data")
    parser.add_argument("--clips", type=int, default=6000, help="training clips, of 6 frames each (%(default)s)")
    parser.add_argument("--depth-model", nargs="?", const=DEFAULT_DEPTH_MODEL, help="add depth, by default %(const)s")
    parser.add_argument("--no-extras", action="store_true", help="use nothing from Debian's packages")
    parser.add_argument("--work", type=Path, help="keeps model-labelled masks and music for later runs (OUT/.work)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.clips < 1 or options.seed < 0 or not (options.corpus or options.coco):
        parser.error("give a corpus folder or --coco, at least one clip, and a seed of 0 or more")
    work = options.work or options.out / ".work"
    try:
        if options.out.exists() and (not options.out.is_dir() or any(options.out.glob("[!.]*"))):
            raise InputError(f"{options.out} is not empty. Choose a new folder for --out.")
        parts = [read_corpus(folder) for folder in options.corpus]
        parts += [read(root) for read, root in ((read_coco, options.coco), (read_esc50, options.esc50)) if root]
        corpus = with_made_sounds(sum(parts, Corpus()), work, not options.no_extras)
        labels = compose(corpus, options.out, options.clips, work, options.depth_model, options.seed)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"Composed {options.out} with {len(labels) - 1} labels: {', '.join(labels[1:])}")
