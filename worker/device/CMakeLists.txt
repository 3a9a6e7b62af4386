# libparamux-cuda.so, where nvcc is found. nvcc is called by hand: as a language of the project it
# would get the C compiler's flags, and slow down every configuration.
if(PARAMUX_SANITIZE OR SKBUILD)
  set(wanted OFF)
else()
  set(wanted ON)
endif()
option(PARAMUX_CUDA "Build the module for --device cuda, if nvcc is found" ${wanted})
set(PARAMUX_CUDA_ARCHITECTURES 80 90 CACHE STRING "GPUs to compile for; others use PTX")
find_program(NVCC nvcc PATHS /usr/local/cuda/bin)
if(NOT PARAMUX_CUDA OR NOT NVCC)
  return()
endif()

set(architectures -gencode=arch=compute_75,code=compute_75)
foreach(number ${PARAMUX_CUDA_ARCHITECTURES})
  list(APPEND architectures -gencode=arch=compute_${number},code=sm_${number})
endforeach()
get_filename_component(toolkit ${NVCC} REALPATH)
get_filename_component(toolkit ${toolkit}/../.. ABSOLUTE)
set(module ${PROJECT_BINARY_DIR}/lib/paramux/libparamux-cuda.so)
file(GLOB headers ${PROJECT_SOURCE_DIR}/actors/base/*.h ${PROJECT_SOURCE_DIR}/actors/runtime/device.h
     ${PROJECT_SOURCE_DIR}/server/optim/rules.h ${PROJECT_SOURCE_DIR}/worker/spec/*.h
     ${PROJECT_SOURCE_DIR}/worker/ops/link.h ${PROJECT_SOURCE_DIR}/worker/ops/sweep.h *.h)
# As on the CPU, no multiply is fused with an add, and denormals are flushed. cuBLAS is large, so it
# is linked dynamically.
add_custom_command(
  OUTPUT ${module}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/lib/paramux
  COMMAND ${NVCC} -std=c++17 -O2 -shared ${architectures} -fmad=false -ftz=true
          -I${PROJECT_SOURCE_DIR} "-DPX_VERSION=\"${PROJECT_VERSION}\""
          -Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra
          "$<$<BOOL:${PARAMUX_WERROR}>:-Werror=all-warnings>" -Xlinker=-rpath=${toolkit}/lib64
          ${CMAKE_CURRENT_SOURCE_DIR}/cuda.cu -lcublas -o ${module}
  DEPENDS cuda.cu ${headers}
  VERBATIM COMMAND_EXPAND_LISTS)
add_custom_target(paramux-cuda ALL DEPENDS ${module})
install(PROGRAMS ${module} DESTINATION ${module_destination})
