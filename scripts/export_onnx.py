"""Export a checkpoint to ONNX. See docs/model.md."""

import argparse
import sys
from pathlib import Path

from modeling_dgcm import InputError, load_checkpoint
from modeling_dgcm.export import export_onnx

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the .onnx file to write")
    parser.add_argument("--model", help="a Hub id or checkpoint folder (the starter)")
    parser.add_argument("--frame-size", type=int, nargs=2, default=(720, 1280), metavar=("HEIGHT", "WIDTH"))
    arguments = parser.parse_args()
    try:
        export_onnx(*load_checkpoint(arguments.model, "cpu"), arguments.out, tuple(arguments.frame_size))
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
