"""`python -m jaxtpc` is the command line."""

from jaxtpc.cli import main

if __name__ == "__main__":
    main()
