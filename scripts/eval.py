"""Score a model or saved masks on prepared data. See docs/evaluation.md."""

from modeling_dgcm.evaluation.command import main

if __name__ == "__main__":
    main()
