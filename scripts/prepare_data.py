"""Turn AVSBench or your own clips into a dataset. See docs/data.md."""

from datasets_scripts.prepare import main

if __name__ == "__main__":
    main()
