pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.c support/*.c)
add_executable(paramux-unit-tests ${unit_sources} ../worker/cli/options.c)
target_link_libraries(paramux-unit-tests PRIVATE px_api PkgConfig::CRITERION)
target_compile_definitions(paramux-unit-tests PRIVATE PX_TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
# For unit/test_steady_state.c.
foreach(allocator malloc calloc realloc reallocarray aligned_alloc strdup mmap)
  target_link_options(paramux-unit-tests PRIVATE LINKER:--wrap=${allocator})
endforeach()

add_library(paramux-test MODULE support/slow_device.c)
target_link_libraries(paramux-test PRIVATE px_actors)
set_target_properties(paramux-test PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/paramux)
# To find the modules, as the programs do.
set_target_properties(paramux-unit-tests PROPERTIES BUILD_RPATH "$ORIGIN/../lib/paramux")
target_link_options(paramux-unit-tests PRIVATE LINKER:--disable-new-dtags)
add_dependencies(paramux-unit-tests paramux-test)

add_executable(paramux-example-factorise ../examples/factorise.c)
target_link_libraries(paramux-example-factorise PRIVATE paramux)

add_executable(paramux-bench-fma-peak bench/fma_peak.c)
target_link_libraries(paramux-bench-fma-peak PRIVATE px_actors)

add_executable(paramux-bench-hop bench/hop.c)
target_link_libraries(paramux-bench-hop PRIVATE px_comm)

add_executable(paramux-bench-table bench/table.c)
target_link_libraries(paramux-bench-table PRIVATE px_server)

add_executable(paramux-bench-traffic bench/traffic.c)
target_link_libraries(paramux-bench-traffic PRIVATE paramux px_actors)

add_executable(paramux-bench-zeromq bench/peers/zeromq.c)
target_link_libraries(paramux-bench-zeromq PRIVATE px_comm)

# Without libFuzzer it is only compiled, so that the linters know it.
if(PARAMUX_SANITIZE MATCHES fuzzer)
  add_executable(paramux-fuzz fuzz/fuzz.c ../worker/cli/options.c)
  target_link_options(paramux-fuzz PRIVATE -fsanitize=fuzzer)
else()
  add_library(paramux-fuzz OBJECT fuzz/fuzz.c)
endif()
target_link_libraries(paramux-fuzz PRIVATE px_worker)
