# Compiles SOURCE to one plain cubin or PTX image, and writes its size beside it. Run by Cuda.cmake.
cmake_minimum_required(VERSION 3.22)

string(REPLACE sm_ compute_ virtual ${IMAGE})
if(IMAGE STREQUAL virtual)
    set(flags -ptx)
else()
    set(flags -cubin -Xptxas -v)
endif()
if(WERROR)
    list(APPEND flags -Werror all-warnings)
endif()
list(FILTER INCLUDES INCLUDE REGEX .)
list(TRANSFORM INCLUDES PREPEND -I)
execute_process(
    COMMAND ${NVCC} -std=c++17 ${flags} -Wno-deprecated-gpu-targets
            -gencode arch=${virtual},code=${IMAGE} ${INCLUDES}
            -MD -MF ${OUTPUT}.d -o ${OUTPUT} ${SOURCE}
    RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log)
if(failed)
    message(FATAL_ERROR "${log}")
endif()
file(WRITE ${OUTPUT}.log "${log}")
if(log MATCHES "warning")
    message(NOTICE "${log}")
endif()

# Launching a kernel with a larger frame raises the stack limit of the host's context for good.
string(REGEX MATCHALL "properties for [^\n]+\n +[0-9]+ bytes stack frame" frames "${log}")
foreach(frame IN LISTS frames)
    string(REGEX MATCH "properties for ([^\n]+)\n +([0-9]+)" matched "${frame}")
    if(CMAKE_MATCH_2 GREATER 1024)
        file(REMOVE ${OUTPUT})
        message(FATAL_ERROR "${SOURCE}: ${CMAKE_MATCH_1} has a stack frame of ${CMAKE_MATCH_2} "
                            "bytes on ${IMAGE}; the most is 1024")
    endif()
endforeach()

file(SIZE ${OUTPUT} size)
file(WRITE ${OUTPUT}.size "${size}\n")
