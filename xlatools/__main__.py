"""`python -m xlatools`."""

from importlib import import_module

if __name__ == "__main__":
    # By name, because the package is called `commands` in the source tree.
    import_module("xlatools.commands").main()
