"""Copies the example job into a folder, and overwrites nothing."""

import argparse
import shlex
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m derail.example", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="default: this one")
    folder: Path = parser.parse_args().folder
    target = folder / "train.py"
    source = Path(__file__).with_name("train.py").read_bytes()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as copy:
            copy.write(source)
    except OSError as error:
        parser.exit(2, f"cannot write {target}: {error.strerror}. Name another folder.\n")
    print(f"Wrote {target}. To find its fault:")
    print(f"  derail run --nproc 2 -- python {shlex.quote(str(target))}")


if __name__ == "__main__":
    main()
