"""Which routine of a LAPACK is called, where the library has it under several names."""

import os
import subprocess
import sys

import pytest

# Each "decomposition" of a 1 x 1 matrix says which of them ran.
SOURCE = """
#define ROUTINE(function, name, result)                                         \\
  extern "C" void function(char*, int*, float*, int*, int*) asm(PREFIX name);   \\
  void function(char*, int*, float* a, int*, int* status) { *a = result, *status = 0; }

ROUTINE(old_potrf, "spotrf_", 1)
ROUTINE(old_getrf, "sgetrf_", 1)
#ifdef LIKE_ACCELERATE
ROUTINE(new_potrf, "spotrf$NEWLAPACK", 2)
ROUTINE(new_getrf, "sgetrf$NEWLAPACK", 2)
#endif
"""


@pytest.mark.parametrize(("options", "result"), [([], 1), (["-DLIKE_ACCELERATE"], 2)])
def test_the_current_interface_is_preferred(tmp_path, run_python, options, result):
    package = tmp_path / "scipy_openblas32"
    (package / "lib").mkdir(parents=True)
    (package / "__init__.py").touch()
    (tmp_path / "lapack.cpp").write_text(SOURCE)
    prefix = '-DPREFIX="_"' if sys.platform == "darwin" else '-DPREFIX=""'
    command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", prefix, *options, "lapack.cpp"]
    subprocess.run([*command, "-o", package / "lib/libscipy_openblas.so"], cwd=tmp_path, check=True)
    process = run_python(f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import plait.core as mx
        print(mx.linalg.cholesky(mx.array([[9.0]])).item())
    """)
    assert float(process.stdout) == result
