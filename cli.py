"""Run embedcache from a checkout: `python cli.py --help`."""

from embedcache.commands.main import main

if __name__ == "__main__":
    main()
