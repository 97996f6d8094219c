"""Compose training clips from labelled photos and sounds. See docs/starter.md."""

from datasets_scripts.compose.main import main

if __name__ == "__main__":
    main()
