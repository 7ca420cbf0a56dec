"""Installs the programs in DIR/bin, with all that they need in DIR/{lib,share}/muster."""

import argparse
import sys

from deploy.package.tree import user_folder, write_tree


def main() -> None:
    parser = argparse.ArgumentParser("./bazelw run //:install --", description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=user_folder)
    folder = parser.parse_args().folder
    try:
        unlicensed = write_tree(folder)
    except OSError as error:
        sys.exit(f"cannot install: {error}")
    if unlicensed:
        print(f"Conda's cache no longer has the licence texts of {len(unlicensed)} packages.")
    print(f"Installed muster, muster-coordinator and muster-worker in {folder / 'bin'}")


if __name__ == "__main__":
    main()
