"""Run a script as on a CPU with AVX2 alone: `python benchmarks/avx2.py SCRIPT ARGUMENTS...`.

ONNX Runtime has no setting for that, so the other instructions are hidden from the whole process.
This needs Linux, a C compiler, and `cpuid_fault` among the flags in /proc/cpuinfo.
"""

import ctypes
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), Path(folder, "avx2.so")
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
        if ctypes.CDLL(library).hide():
            sys.exit("This machine cannot trap CPUID; run the script on a CPU with AVX2 alone.")
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
