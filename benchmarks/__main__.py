"""Measures whole processes, each beside its peer, and says which targets hold."""

import argparse
import compileall
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import Bench, CannotRun
from benchmarks.rows import ROWS


def main() -> int:
    listing = "\n".join(f"  {name:<18}{row.__doc__}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"rows:\n{listing}\n\nThe MiniLM rows need the folder of full-size models in ONNX_PLUGIN_FULL_MODELS,\n"
        "and the SmolLM2 rows that of the language models in ONNX_PLUGIN_LANGUAGE_MODELS.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="the rows to run (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="size of the generated models; targets are for 1")
    parser.add_argument("--repeat", type=int, default=3, help="runs of each process, of which the median counts")
    parser.add_argument("--folder", help="where to put up to 9 GB of temporary files (default: the system's)")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"no row is named {unknown[0]!r}; choose from {', '.join(ROWS)}")
    if options.scale <= 0 or options.repeat < 1:
        parser.error("--scale and --repeat must be positive")

    # An installed package has its bytecode, as the peers do; a checkout may not.
    for package in ("converters", "custom_op", "onnx_plugin"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=2)
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(f"scale {options.scale:g}, median of {options.repeat}")
    failed = False
    for name in options.rows or ROWS:
        print(f"\n{name}: {ROWS[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory(prefix="onnx-plugin-benchmark-", dir=options.folder) as folder:
            bench = Bench(Path(folder).resolve(), options.scale, options.repeat)
            try:
                ROWS[name](bench)
            except CannotRun as error:
                print(f"  not measured: {error}")
                failed = True
            failed |= bench.missed and options.scale == 1
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
