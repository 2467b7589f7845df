"""Runs the command as `python -m podyard_cli`."""

from podyard_cli.main import main

if __name__ == "__main__":
    main()
