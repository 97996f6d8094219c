"""Train a model: accelerate launch scripts/train.py --recipe NAME --data DATA --output-dir RUN"""

from modeling_dgcm.training.main import main

if __name__ == "__main__":
    main()
