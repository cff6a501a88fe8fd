foreach(part bound kernels levels scan)
    voisin_test_program(test_cpu_${part} voisin_objects test_${part}.c data.c)
endforeach()

foreach(part bound levels scan)
    voisin_test(cpu.${part} test_cpu_${part})
endforeach()

# Every architecture's levels are listed, so that a run shows which ones it did not check.
foreach(level reference avx2 avx512vnni neon neondot)
    voisin_test(cpu.kernels.${level} test_cpu_kernels VOISIN_SIMD=${level})
endforeach()
