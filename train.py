"""Train and score a learner: `python train.py learner=y transfer=mlrw dgp=mnist`. See `python train.py --help`."""

from catebench.cli.main import main

if __name__ == "__main__":
    main()
