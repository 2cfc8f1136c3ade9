# Compiles for aarch64 with what tests/arm/prepare has put into .env-arm.
cmake_path(SET DODIFF_ARM_ENV NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../.env-arm)

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_SYSROOT ${DODIFF_ARM_ENV}/sysroot)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)
set(CMAKE_CROSSCOMPILING_EMULATOR ${DODIFF_ARM_ENV}/tools/bin/qemu-execve-aarch64 -L ${CMAKE_SYSROOT})

# conda's compiler does not know Debian's folders for each architecture.
set(debian_libraries ${CMAKE_SYSROOT}/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
set(CMAKE_C_COMPILER ${DODIFF_ARM_ENV}/tools/bin/aarch64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${DODIFF_ARM_ENV}/tools/bin/aarch64-conda-linux-gnu-g++)
set(CMAKE_C_FLAGS_INIT "-B${debian_libraries} -idirafter ${CMAKE_SYSROOT}/usr/include/${CMAKE_LIBRARY_ARCHITECTURE}")
set(CMAKE_CXX_FLAGS_INIT ${CMAKE_C_FLAGS_INIT})
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link,${DODIFF_ARM_ENV}/libraries/lib:${debian_libraries})
# conda's libstdc++ is the newer one, and has to be found first.
set(CMAKE_BUILD_RPATH ${DODIFF_ARM_ENV}/libraries/lib)

# Nothing of this machine's own is found. The tools come last, for their libraries that are only headers.
set(CMAKE_FIND_ROOT_PATH ${DODIFF_ARM_ENV}/libraries ${CMAKE_SYSROOT}/usr ${DODIFF_ARM_ENV}/tools)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
