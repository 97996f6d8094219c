"""Push a checkpoint and its Space to the Hugging Face Hub. See docs/space.md."""

from pathlib import Path

from modeling_dgcm.publishing.command import main

if __name__ == "__main__":
    main(demo=Path(__file__).resolve().parents[1] / "spaces_demo")
