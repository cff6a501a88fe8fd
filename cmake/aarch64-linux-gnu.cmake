# Builds for 64-bit Arm on Debian or Ubuntu, and runs the tests under qemu-user:
#
#   dpkg --add-architecture arm64 && apt-get update
#   apt-get install gcc-aarch64-linux-gnu qemu-user libcmocka-dev:arm64
#   cmake -B build/arm64 --toolchain cmake/aarch64-linux-gnu.cmake -DVOISIN_TESTS=ON -DVOISIN_CUDA=OFF
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)

# No -L: cmocka brings arm64's own C library, and the cross compiler's loader may not match it.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64)
