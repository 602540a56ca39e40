"""The compiled kernels: one module for each instruction set. All else is in setup.cfg.

Each is optional, so the package installs with an old compiler, or with none.
"""

import copy
import platform
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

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
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
# 128-bit vectors, which are NEON on ARM.
SETS = {"portable": []} | (X86 if IS_X86 else {})
FLAGS = ["-O2", "-g0", "-std=gnu11", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden"]
# This overrules a -march=native in $CFLAGS, which would put this CPU's instructions in every set.
FLAGS += ["-march=x86-64"] if IS_X86 else []
# Free-threaded Python has no stable ABI.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")


class BuildApart(build_ext):
    """The sets share their sources, so in a parallel build they would share object files."""

    def build_extension(self, ext: Extension) -> None:
        own = copy.copy(self)
        own.build_temp = str(Path(self.build_temp, ext.name))
        build_ext.build_extension(own, ext)


setup(
    ext_modules=[
        Extension(
            ".".join([*FOLDER.parts, f"_{name}"]),
            sources=sorted(path.as_posix() for path in FOLDER.glob("*.c")),
            depends=sorted(path.as_posix() for path in FOLDER.glob("*.h")),
            define_macros=[("MODULE", f"_{name}")]
            + [("Py_LIMITED_API", "0x030B0000")] * STABLE_ABI,
            extra_compile_args=FLAGS + flags,
            py_limited_api=STABLE_ABI,
            optional=True,
        )
        for name, flags in SETS.items()
    ],
    cmdclass={"build_ext": BuildApart},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {},
)
