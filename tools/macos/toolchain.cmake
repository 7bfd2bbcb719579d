# A toolchain for Apple silicon that runs on Linux, with the compiler and SDK that make_sdk.py writes
# into build/macos-sdk. Its linker is LLVM's, which takes the options of Apple's.

set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)

cmake_path(SET sdk NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../../build/macos-sdk")
set(CMAKE_OSX_SYSROOT "${sdk}")
set(CMAKE_OSX_DEPLOYMENT_TARGET 14.0)
set(CMAKE_CXX_COMPILER "${sdk}/clang++")
set(CMAKE_CXX_COMPILER_TARGET arm64-apple-macos)
set(Python_INCLUDE_DIR "${sdk}/python")

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES LLVM_ROOT)
set(CMAKE_AR "${LLVM_ROOT}/bin/llvm-ar" CACHE FILEPATH "")
set(CMAKE_RANLIB "${LLVM_ROOT}/bin/llvm-ranlib" CACHE FILEPATH "")
set(CMAKE_INSTALL_NAME_TOOL "${LLVM_ROOT}/bin/llvm-install-name-tool")
# Xcode's Clang links the equivalents of these unasked.
set(CMAKE_CXX_STANDARD_LIBRARIES "-lc++abi -lSystem -lcompiler_rt")
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -B\"${LLVM_ROOT}/bin\"")
endforeach()
