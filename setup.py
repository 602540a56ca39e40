"""The compiled kernels: one module for each instruction set. All else is in setup.cfg.

Each is optional, so the package installs with an old compiler, or with none.
"""

import platform
from pathlib import Path

from setuptools import Extension, setup

FOLDER = Path("embedcache/encoders/transformer/kernels")
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
X86 = {
    "avx2": AVX2,
    "avx2_vnni": [*AVX2, "-mavxvnni"],
    "avx512": AVX512,
    "avx512_vnni": [*AVX512, "-mavx512vnni"],
    "avx512_bf16": [*AVX512, "-mavx512vnni", "-mavx512bf16"],
}
# 128-bit vectors, which are NEON on ARM.
SETS = {"portable": []} | (X86 if platform.machine().lower() in ("x86_64", "amd64") else {})
FLAGS = ["-O2", "-g0", "-std=gnu11", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden"]

setup(
    ext_modules=[
        Extension(
            ".".join([*FOLDER.parts, f"_{name}"]),
            sources=sorted(path.as_posix() for path in FOLDER.glob("*.c")),
            depends=sorted(path.as_posix() for path in FOLDER.glob("*.h")),
            define_macros=[("MODULE", f"_{name}"), ("Py_LIMITED_API", "0x030B0000")],
            extra_compile_args=FLAGS + flags,
            py_limited_api=True,
            optional=True,
        )
        for name, flags in SETS.items()
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
