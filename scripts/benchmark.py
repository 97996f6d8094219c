"""Time every interface, with peak memory. Run it on an otherwise idle machine; docs/speed.md has our figures."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers.utils import logging

from modeling_dgcm.benchmarks import files, networks
from modeling_dgcm.benchmarks.timing import peak_memory
from modeling_dgcm.inference import fastest_dtype, pick_device

SECTIONS = {run.__name__: run for run in (networks.forward, networks.depth, networks.training, files.video, files.data)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", nargs="?", choices=list(SECTIONS), help="only this one")
    section = parser.parse_args().section
    if section is None:  # a process each, so that each has its own peak
        sys.exit(max(subprocess.call([sys.executable, __file__, name]) != 0 for name in SECTIONS))
    logging.disable_progress_bar()
    print(f"\n== {section}: {pick_device()}, {torch.get_num_threads()} threads, {fastest_dtype(pick_device())}")
    with tempfile.TemporaryDirectory() as scratch:
        SECTIONS[section](Path(scratch))
    print(f"Peak memory, all contenders together: {peak_memory()}")
